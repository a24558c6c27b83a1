"""What each command does with its flags. Each yields the JSON objects to print."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.pipeline import inference, pegasus_flags, training
from seqsmith.pipeline.flags import Command
from seqsmith.pipeline.imports import imported
from seqsmith.pipeline.pegasus_outputs import evaluate_and_write
from seqsmith.pipeline.settings import Settings, parse_assignments, read_settings_file, typed

Results = Iterator[Mapping[str, Any]]


@dataclass(frozen=True)
class Arguments:
    """The settings that a command line gives, and its flags that are no settings."""

    settings: Settings
    options: Mapping[str, Any]

    @classmethod
    def of(cls, command: Command, values: Mapping[str, Any]) -> "Arguments":
        """A config file is overridden by flags, and those by `--set`."""
        keys = {name: flag.key for name, flag in command.flags.items() if flag.key}
        training = "train_data" in command.flags
        line = pegasus_flags.overridden(values, training=training)
        line |= typed({keys[name]: value for name, value in values.items() if name in keys})
        line |= parse_assignments(values.get("set", ()))
        settings = read_settings_file(values["config"]) if "config" in values else {}
        if line.keys() & {"train.steps", "train.epochs"}:
            settings |= {"train.steps": None, "train.epochs": None}
        settings |= line
        if training:
            settings = pegasus_flags.implied(values, settings) | settings
        return cls(settings, {name: x for name, x in values.items() if name not in keys})

    def count(self, flag: str, least: int, most: int, default: int = 0) -> int:
        """The value of a flag that is a whole number, and no setting."""
        text = self.options.get(flag, str(default))
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise InputError(
                f"--{flag} is {text!r}, but must be a whole number, {least} to {most:,}."
            )
        return int(text)

    def new_output(self) -> str:
        """`--output`, which must not hold anything yet."""
        path = files.absolute(self.options["output"])
        if tf.io.gfile.exists(path) and (files.list_names(path) or not tf.io.gfile.isdir(path)):
            raise InputError(f"{path} exists, and is never overwritten. Choose another --output.")
        return path

    def new_file(self) -> str:
        if tf.io.gfile.isdir(path := self.new_output()):
            raise InputError(f"{path} is a folder. Name a new file as --output.")
        return path

    def for_inference(self) -> tuple[tuple[str, str], dict[str, Any]]:
        keywords = {"task": self.options.get("task"), "settings": self.settings}
        return (self.options["checkpoint"], self.options["data"]), keywords


def train(arguments: Arguments) -> Results:
    options, reward = arguments.options, None
    if name := options.get("reward_function"):
        reward = imported("--reward_function", name)
        if reward is None:
            raise InputError(f"--reward_function {name}: that module has no such function.")
    yield training.train(task=options.get("task"), reward=reward, settings=arguments.settings)


def evaluate(arguments: Arguments) -> Results:
    options, settings = arguments.options, arguments.settings
    split = "test" if options.get("evaluate_test") else "dev"
    patterns = pegasus_flags.parse_overrides(options.get("param_overrides", ""))
    if not (data := options.get("data") or patterns.get(f"{split}_pattern")):
        raise InputError(f"This command needs --data, or {split}_pattern in --param_overrides.")
    if "/" in (tag := f"{options.get('eval_tag', '')}.{split}"):
        raise InputError("--eval_tag becomes part of a file's name, so it cannot hold a slash.")
    name, folder = options.get("checkpoint") or options["model_dir"], options.get("output_dir")
    if not folder and (named := options.get("model_dir")):
        folder = named if tf.io.gfile.isdir(named) else os.path.dirname(files.absolute(named))

    def one(checkpoint: str) -> dict[str, Any]:
        task = options.get("task")
        with inference.opened(checkpoint, data, task, settings, purpose="evaluate") as session:
            if folder:
                return evaluate_and_write(session, files.absolute(folder), tag)
            return session.evaluate()

    yield from inference.follow(name, settings, one) if options.get("wait") else [one(name)]


def predict(arguments: Arguments) -> Results:
    paths, keywords = arguments.for_inference()
    return inference.predict(*paths, **keywords)


def score(arguments: Arguments) -> Results:
    paths, keywords = arguments.for_inference()
    return inference.score(*paths, **keywords)
