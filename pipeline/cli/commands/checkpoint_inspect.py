"""Runs `seqsmith checkpoint inspect`, which needs neither the weights' values nor a vocabulary."""

import contextlib
import dataclasses
import math
import os
from typing import Any

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.networks.heads import all_head_weights
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.warm_start import checkpoint_shapes
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.checkpoints.tensors import DamagedCheckpoint, stored_step
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.config.catalog import DEFAULT_TASK
from seqsmith.pipeline.config.parsing import build_config, section_of
from seqsmith.pipeline.config.sections import TASKS, WarmStartConfig
from seqsmith.pipeline.jobs import shrinking
from seqsmith.pipeline.jobs.job import match_weights
from seqsmith.pipeline.jobs.precedence import Layer
from seqsmith.pipeline.jobs.resolve import resolve_job
from seqsmith.pipeline.jobs.vocabulary_choice import embedding_rows


def inspect(arguments: Arguments) -> Results:
    given, options = arguments.settings, arguments.options
    source = open_source(
        options["checkpoint"], given.get("warm_start.model_config"), given.get("lora.base")
    )
    found: dict[str, Any] = {"format": source.format, "location": source.location}
    found |= {"task": source.task, **_training_state(source), "tensors": len(source.shapes)}
    found["parameters"] = sum(map(math.prod, source.shapes.values()))
    found |= dict.fromkeys(("architecture", "vocabulary", "warm_start"))
    start = section_of(WarmStartConfig, given)
    weights = config = vocabulary = None
    new_heads: tuple[str, ...] = ()
    if options.get("task", DEFAULT_TASK) not in TASKS:
        weights = resolve_job(given, options["task"], source).task.weights()
    elif source.settings:
        settings = given.add(Layer.CHECKPOINT, source.settings)
        settings = settings.add(Layer.COMPUTED, shrinking.shrunk_depths(start, source))
        # If the checkpoint does not give the number of heads, no weight's shape depends on it.
        unknown = settings.get("model.num_heads", 0) is None
        if unknown:
            settings = settings.add(Layer.COMPUTED, {"model.num_heads": 1})
        config = build_config(settings)
        model, weights = config.model, transformer_weights(config.model)
        heads = all_head_weights(model, len(config.heads.labels))
        weights |= {name: weight for name, weight in heads.items() if name in source.shapes}
        found["architecture"] = dataclasses.asdict(model) | ({"num_heads": None} if unknown else {})
        if config.vocab.file:
            vocabulary = Vocabulary(files.read_bytes(config.vocab.file), config.vocab)
            found["vocabulary"] = {"file": config.vocab.file, "layout": config.vocab.layout}
            found["vocabulary"] |= {"ids": vocabulary.size, "fingerprint": vocabulary.fingerprint}
            # The task knows its heads, but cannot be made for every checkpoint, as without labels.
            with contextlib.suppress(InputError):
                name = options.get("task", source.task)
                if name and (task := resolve_job(given, name, source).built_in):
                    weights, new_heads = weights | dict(task.weights()), task.head_scopes
    if weights:
        try:
            plan = match_weights(weights, source, start, new_heads)
            found["warm_start"] = {"loaded": len(plan.assignment_map), "new": plan.new}
            found["warm_start"] |= {"unused": plan.unused, "share_of_parameters_loaded": plan.share}
        except InputError as error:
            found["warm_start"] = {"refused": str(error).splitlines()}
    if config and vocabulary:
        try:
            embedding_rows(config, vocabulary, source, given)
        except InputError as error:
            found["warm_start"].setdefault("refused", []).append(str(error))
    if options.get("tensors"):
        found["shapes"] = source.shapes
    if options.get("settings"):
        found["settings"] = _settings_with_origins(source)
    yield found


def _settings_with_origins(source: Source) -> dict[str, dict[str, Any]]:
    settings, origins = source.settings, dict.fromkeys(source.settings, Layer.CHECKPOINT.value)
    if source.task:
        manifest = ModelDir(os.path.dirname(source.location)).manifest()
        settings, origins = manifest.settings, manifest.origins
    return {key: {"value": value, "origin": origins.get(key)} for key, value in settings.items()}


def _training_state(source: Source) -> dict[str, int | None]:
    state: dict[str, int | None] = {"step": None, "slots": 0}
    if source.format != "huggingface":
        names = {name for name, _ in tf.train.list_variables(source.location)}
        state["slots"] = len(names - set(checkpoint_shapes(source.location)) - {"global_step"})
        with contextlib.suppress(DamagedCheckpoint):
            state["step"] = stored_step(source.location)
    return state
