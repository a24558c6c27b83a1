"""Runs `seqsmith train` and `evaluate`."""

import os
from typing import Any

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.pipeline.cli import pegasus_flags
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.inference.follow import follow
from seqsmith.pipeline.inference.pegasus_outputs import evaluate_and_write
from seqsmith.pipeline.inference.session import Session
from seqsmith.pipeline.jobs.imports import import_object


def train(arguments: Arguments) -> Results:
    from seqsmith.pipeline.training import prepare  # It imports TensorFlow.

    options, reward = arguments.options, None
    if name := options.get("reward_function"):
        reward = import_object("--reward_function", name)
        if reward is None:
            raise InputError(f"--reward_function {name}: that module has no such function.")
    yield prepare.train(task=options.get("task"), reward=reward, settings=arguments.settings)


def evaluate(arguments: Arguments) -> Results:
    options, settings = arguments.options, arguments.settings
    split = "test" if options.get("evaluate_test") else "dev"
    patterns = pegasus_flags.parse_overrides(options.get("param_overrides", ""))
    if not (data := options.get("data") or patterns.get(f"{split}_pattern")):
        raise InputError(f"This command needs --data, or {split}_pattern in --param_overrides.")
    if "/" in (tag := f"{options.get('eval_tag', '')}.{split}"):
        raise InputError("--eval_tag becomes part of a file's name, so it cannot hold a slash.")
    name = options.get("checkpoint") or options["model_dir"]
    folder = options.get("output_dir")
    if not folder and (named := options.get("model_dir")):
        folder = named if storage.is_folder(named) else os.path.dirname(files.absolute(named))

    def evaluate_one(checkpoint: str) -> dict[str, Any]:
        session = Session.open(checkpoint, data, options.get("task"), settings)
        if folder:
            return evaluate_and_write(session, data, files.absolute(folder), tag)
        return session.evaluate(data)

    yield from follow(name, settings, evaluate_one) if options.get("wait") else [evaluate_one(name)]
