"""Telling what kind of checkpoint a user named."""

import os
import re

import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.model_fns.warm_start import checkpoint_shapes
from seqsmith.pipeline.checkpoints.conversion import Store
from seqsmith.pipeline.checkpoints.families import bert, bigbird, mesh, pegasus, tensor2tensor
from seqsmith.pipeline.checkpoints.huggingface.folder import (
    HUB_PREFIX,
    download,
    is_model_folder,
    open_folder,
)
from seqsmith.pipeline.checkpoints.model_dir import MANIFEST, Manifest, ModelDir
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.checkpoints.tensors import list_checkpoints, require_readable_path
from seqsmith.pipeline.config.parsing import only
from seqsmith.pipeline.config.sections import TASK_SECTIONS

_PART_OF_CHECKPOINT = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


def canonical_name(name: str) -> str:
    """The same for every spelling of one source, from any working directory."""
    if name.startswith(HUB_PREFIX):
        return name
    return _PART_OF_CHECKPOINT.sub("", files.absolute(name))


def names_a_source(name: str) -> bool:
    """Whether it is a checkpoint of any kind, and not some other file."""
    path = canonical_name(name)
    is_hubs = name.startswith(HUB_PREFIX) or path.endswith(".safetensors")
    return is_hubs or tf.io.gfile.isdir(path) or tf.io.gfile.exists(f"{path}.index")


def open_source(name: str, model_config: str | None) -> Source:
    """Opens a model directory, a checkpoint prefix, a Hugging Face folder or `hf:OWNER/NAME`."""
    if name.startswith(HUB_PREFIX):
        return open_folder(download(name), model_config)
    path = canonical_name(name)
    if path.endswith(".safetensors") and tf.io.gfile.exists(path):
        path = os.path.dirname(path)
    if tf.io.gfile.isdir(path) and not tf.io.gfile.exists(f"{path}.index"):
        if ModelDir(path).has_manifest():
            path = ModelDir(path).checkpoint(ModelDir(path).preferred_step())
        elif found := list_checkpoints(path):
            path = found[-1][1]
        elif is_model_folder(path):
            return open_folder(path, model_config)
        else:
            raise InputError(f"{path} has no checkpoint: no .index and no .safetensors file.")
    if not tf.io.gfile.exists(f"{path}.index"):
        near = [prefix for _, prefix in list_checkpoints(os.path.dirname(path))]
        hint = (
            f"Beside it is {near[-1]}." if near else "For a model on the hub, write hf:OWNER/NAME."
        )
        raise InputError(f"There is no checkpoint at {path}. {hint}")
    return _open_prefix(path, model_config)


def _open_prefix(prefix: str, model_config: str | None) -> Source:
    require_readable_path(prefix)
    shapes = checkpoint_shapes(prefix)
    folder = ModelDir(os.path.dirname(prefix))
    if folder.has_manifest():
        if model_config:
            raise InputError(
                f"{folder.path} has its own {MANIFEST}: use --set, not --model_config."
            )
        return own_source(prefix, folder.manifest())
    for format in (pegasus, bigbird, bert, tensor2tensor, mesh):
        if format.recognises(shapes):
            return format.open_checkpoint(Store.of_checkpoint(prefix, shapes), model_config)
    return Source(format="tensorflow", location=prefix, shapes=shapes)


def own_source(prefix: str, manifest: Manifest) -> Source:
    return Source(
        format="seqsmith",
        location=prefix,
        shapes=checkpoint_shapes(prefix),
        settings=only(manifest.settings, TASK_SECTIONS),
        task=manifest.task,
        owns_vocabulary=True,
        fingerprint=manifest.fingerprints.get("vocab.file"),
    )
