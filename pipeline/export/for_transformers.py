"""Writing a model as a folder that transformers loads."""

import os
import shutil
import tempfile
from typing import Any

import safetensors.numpy
import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.pipeline.checkpoints.families.detect import formats
from seqsmith.pipeline.checkpoints.protocol import Export, Format
from seqsmith.pipeline.checkpoints.transforms import Tensors
from seqsmith.pipeline.config.parsing import settings_of
from seqsmith.pipeline.config.sections import Config
from seqsmith.pipeline.jobs.loading import Model

_WEIGHTS = "model.safetensors"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_COPY_BYTES = 1 << 24


def write(model: Model, output: str) -> None:
    write_export(convert(model, dict(model.weights())), model, output)


def convert(model: Model, weights: Tensors) -> Export:
    """Returns the folder of a model with these weights, if transformers can compute it."""
    config, vocabulary = model.job.config, model.job.vocabulary
    format = _choose_format(config, vocabulary)
    assert vocabulary and model.job.built_in
    if others := set(model.job.built_in.head_scopes) - set(format.heads):
        raise InputError(
            f"transformers' {format.name} has no place for the head {min(others)!r}. "
            "Export a SavedModel instead."
        )
    return format.export(config, vocabulary, dict(weights))


def write_export(export: Export, model: Model, output: str) -> None:
    config, vocabulary = model.job.config, model.job.vocabulary
    assert vocabulary is not None
    contents: dict[str, Any] = {**export.json_files, **export.files}
    if export.vocabulary_name:
        contents[export.vocabulary_name] = vocabulary.model
    length = {"model_max_length": config.data.max_input_len}
    contents[_TOKENIZER_CONFIG] = contents.get(_TOKENIZER_CONFIG, {}) | length
    write_folder(output, contents, _WEIGHTS, export.tensors)


def write_folder(
    output: str, contents: dict[str, Any], weights_name: str, tensors: Tensors
) -> None:
    """Writes files of bytes or JSON, by name, and then the tensors, which complete the folder."""
    with files.scratch_folder(output) as scratch, tempfile.TemporaryDirectory() as local:
        for name, content in contents.items():
            # Publishing moves no subfolders. The weights come later.
            path = os.path.join(output if "/" in name else scratch, name)
            tf.io.gfile.makedirs(os.path.dirname(path))
            write_file = files.write_atomically if isinstance(content, bytes) else files.write_json
            write_file(path, content)
        # safetensors writes to this machine only, and makes a file that only its owner can read.
        private, weights = os.path.join(local, "private"), os.path.join(scratch, weights_name)
        safetensors.numpy.save_file(tensors, private, {"format": "pt"})
        with open(private, "rb") as source, tf.io.gfile.GFile(weights, "wb") as copy:
            shutil.copyfileobj(source, copy, _COPY_BYTES)
        files.publish(scratch, output, last=weights_name)


def _choose_format(config: Config, vocabulary: Vocabulary | None) -> Format:
    """Returns the first format that can compute the model, or says why the closest cannot."""
    settings = settings_of(config)
    conflicts = {}
    for format in formats():
        required = format.requirements(config, vocabulary) if vocabulary else None
        if required is None:
            continue
        unmet = [key for key, value in required.items() if settings[key] != value]
        if not unmet:
            return format
        conflicts[format.name] = [f"{key} is {settings[key]}" for key in unmet]
    if not conflicts:
        supported = "; ".join(format.exports for format in formats() if format.exports)
        raise InputError(
            f"--format huggingface is for {supported}. "
            "Train with such a --vocab, or export a SavedModel instead."
        )
    closest = min(conflicts, key=lambda name: len(conflicts[name]))
    raise InputError(
        f"transformers' {closest} cannot compute this model: {', '.join(conflicts[closest])}. "
        "Export a SavedModel instead."
    )
