"""Runs the commands that write a new checkpoint: convert, strip, average, remap and extend."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import VocabConfig, Vocabulary
from seqsmith.model_fns.decoding.config import MAX_LENGTH, DecodeConfig
from seqsmith.model_fns.networks.layout import PER_TOKEN_WEIGHTS, position_tables
from seqsmith.model_fns.networks.transformer import START_IDS
from seqsmith.model_fns.warm_start import checkpoint_shapes
from seqsmith.pipeline.checkpoints.companions import CONFIG_FILES
from seqsmith.pipeline.checkpoints.families.detect import extra_files, names_a_source, open_source
from seqsmith.pipeline.checkpoints.model_dir import Manifest, ModelDir
from seqsmith.pipeline.checkpoints.onnx_export import refuse_export
from seqsmith.pipeline.checkpoints.remapping import match_tokens, remap_rows
from seqsmith.pipeline.checkpoints.tensors import list_checkpoints, read_tensors, write_tensors
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.jobs.agreement import require_agreement
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model, open_model
from seqsmith.pipeline.jobs.resolve import resolve_job

_Weights = Mapping[str, np.ndarray]


def _open(arguments: Arguments, name: str | None = None) -> Model:
    name = name or arguments.options["checkpoint"]
    refuse_export(name)
    return open_model(name, arguments.options.get("task"), arguments.settings)


def _write(output: str, job: Job, step: int | None, weights: _Weights) -> dict[str, Any]:
    """Writes a model directory without optimizer state, and returns the result to print."""
    folder, step = ModelDir(output), step or 0
    storage.make_folder(output)
    folder.write_manifest(job.manifest(), job.vocabulary.model if job.vocabulary else None)
    folder.save(step, {**weights, "global_step": np.asarray(step, np.int64)})
    return {"output": output, "step": step, "parameters": sum(x.size for x in weights.values())}


def _resize(job: Job, **sizes: Any) -> Job:
    return job.with_sections(model=dataclasses.replace(job.config.model, **sizes))


def convert(arguments: Arguments) -> Results:
    output, model = arguments.new_output(), _open(arguments)
    yield _write(output, model.job, model.step, dict(model.weights()))


def strip(arguments: Arguments) -> Results:
    """Copies a checkpoint without its optimizer slots. It keeps the format, so any model works."""
    output, source = arguments.new_output(), open_source(arguments.options["checkpoint"], None)
    if source.format == "huggingface":
        raise InputError("A Hugging Face folder holds no optimizer slots to drop.")
    prefix, folder = source.location, ModelDir(os.path.dirname(source.location))
    stored = [name for name, _ in tf.train.list_variables(prefix)]
    wanted = {*checkpoint_shapes(prefix), "global_step"}
    # Only these small slots tell which target space a tensor2tensor model uses.
    kept = [name for name in stored if name in wanted or "/target_space_embedding/" in name]
    tensors = dict(read_tensors(prefix, kept))
    dropped = len(stored) - len(kept)
    if source.adapted:
        tensors = {"global_step": tensors["global_step"]} | dict(source.adapted.read(source.shapes))

    storage.make_folder(output)
    vocabulary = source.settings.get("vocab.file")
    if source.task:
        manifest = Manifest(source.task, source.settings, folder.manifest().fingerprints)
        content = files.read_bytes(vocabulary) if vocabulary else None
        ModelDir(output).write_manifest(manifest, content)
    else:
        paths = files.matching_paths(folder.path, [*CONFIG_FILES, *extra_files()])
        for path in filter(None, [*paths, vocabulary]):
            tf.io.gfile.copy(path, os.path.join(output, os.path.basename(path)), overwrite=True)
    write_tensors(os.path.join(output, os.path.basename(prefix)), tensors)
    yield {"output": output, "kept": len(tensors), "dropped": dropped}


def average(arguments: Arguments) -> Results:
    output, names = arguments.new_output(), arguments.options["checkpoint"]
    if len(names) == 1:
        refuse_export(names[0])
        found = [prefix for _, prefix in list_checkpoints(files.absolute(names[0]))]
        if len(found) < 2:
            raise InputError(
                f"{names[0]} holds {len(found)} checkpoint(s). Give a folder with two or more, or "
                "repeat --checkpoint."
            )
        names = found[-arguments.count("last", 2, len(found), len(found)) :]
    elif "last" in arguments.options:
        raise InputError("--last chooses among one folder's checkpoints. Give --checkpoint once.")
    models = [_open(arguments, name) for name in names]
    newest = max(models[::-1], key=lambda model: model.step or 0)
    for model in models:
        require_agreement(model, newest)
    sums: dict[str, np.ndarray] = {}
    for model in models:
        for name, value in model.weights():
            sums[name] = sums.get(name, 0) + value.astype(np.float64)
    means = {name: (sums.pop(name) / len(models)).astype(np.float32) for name in list(sums)}
    yield _write(output, newest.job, newest.step, means) | {"averaged": [m.name for m in models]}


def remap(arguments: Arguments) -> Results:
    output, model = arguments.new_output(), _open(arguments)
    if model.job.vocabulary is None:
        raise InputError("Only a built-in task's model has a vocabulary to remap.")
    config, new, size = _new_vocabulary(arguments.options["new_vocab"], model.job.config.vocab)
    old_tokens = model.job.vocabulary.tokens()
    weights = dict(model.weights())
    rows = match_tokens(old_tokens, new.tokens())
    rows += [[]] * (size - new.size)
    # The decoder always starts from this id, so its row stays, whichever token gets the id.
    start = START_IDS[model.job.config.model.decoder_start]
    if model.job.config.model.num_decoder_layers:
        rows[start] = [start]
    weights |= {
        name: remap_rows(weights[name], rows) for name in PER_TOKEN_WEIGHTS if name in weights
    }
    job = _resize(model.job, vocab_size=size)
    decode = _remap_forced_ids(job.config.decode, old_tokens, new.tokens())
    job = job.with_sections(vocab=config, decode=decode)
    job = dataclasses.replace(job, vocabulary=new)
    copied = len(set(old_tokens) & set(new.tokens()))
    counts = {"tokens_copied": copied, "tokens_new": new.size - copied}
    yield _write(output, job, model.step, weights) | counts


def _remap_forced_ids(decode: DecodeConfig, old: list[str], new: list[str]) -> DecodeConfig:
    """Returns the settings with each forced token's new id, or none if that token is gone."""
    new_ids = {token: number for number, token in enumerate(new)}
    moved = {number: new_ids.get(token) for number, token in enumerate(old)}
    first, last = (
        None if number is None else moved.get(number)
        for number in (decode.forced_first_id, decode.forced_last_id)
    )
    return dataclasses.replace(decode, forced_first_id=first, forced_last_id=last)


def _new_vocabulary(name: str, old: VocabConfig) -> tuple[VocabConfig, Vocabulary, int]:
    """Returns the config, vocabulary and embedding rows of a checkpoint or a vocabulary file."""
    path = files.absolute(name)
    if names_a_source(name):
        job = resolve_job({}, None, open_source(name, None))
        assert job.vocabulary is not None and job.config.model.vocab_size is not None
        return job.config.vocab, job.vocabulary, job.config.model.vocab_size
    # A file takes the old layout. Line breaks stay <n> only if the file has that piece.
    config = dataclasses.replace(old, file=path, newline=False if old.newline is False else None)
    vocabulary = Vocabulary(files.read_bytes(path), config)
    return config, vocabulary, vocabulary.size


def extend(arguments: Arguments) -> Results:
    output, model = arguments.new_output(), _open(arguments)
    network = model.job.config.model
    if model.job.vocabulary is None or network.positions != "learned":
        raise InputError("This model has no learned positions. Just raise --max_input_len.")
    length = arguments.count("max_positions", network.max_positions + 1, MAX_LENGTH)
    weights = dict(model.weights())
    # Repeating the table keeps what it has learned about neighbours (Longformer, section 5).
    offset = network.position_offset
    rows = np.concatenate([np.arange(offset), offset + np.arange(length) % network.max_positions])
    weights |= {name: weights[name][rows] for name in position_tables(network).values()}
    yield _write(output, _resize(model.job, max_positions=length), model.step, weights)
