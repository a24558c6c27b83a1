"""A Hugging Face folder: downloading it, and opening its config and its safetensors files."""

import hashlib
import os
from collections.abc import Iterable

import numpy as np
import safetensors
import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Store

HUB_PREFIX = "hf:"
FOLDER_FILES = (
    "config.json",
    "model.safetensors.index.json",
    "spiece.model",
    "vocab.txt",
    "tokenizer.json",
    "tokenizer_config.json",
)
"""The files that are read besides the weights, and so are downloaded and staged for a TPU."""
ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu_exact",
    "gelu_pytorch_tanh": "gelu",
    "gelu_new": "gelu",
    "swish": "silu",
    "silu": "silu",
}
"""Our name for each of transformers' activations."""
_FLOATS = ("F64", "F32", "F16", "BF16")


class HubUnreachable(InputError):
    """A model could not be fetched, and is not in the cache."""


def download(name: str, extra_files: Iterable[str] = ()) -> str:
    """Returns the local folder of `hf:OWNER/NAME`. `extra_files` are patterns to fetch as well."""
    import huggingface_hub  # Slow to import, and local checkpoints do not need it.

    patterns = ["model*.safetensors", *FOLDER_FILES, *extra_files]
    try:
        return huggingface_hub.snapshot_download(
            name.removeprefix(HUB_PREFIX), allow_patterns=patterns
        )
    except Exception as error:  # Its errors come from several HTTP libraries, by version.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise HubUnreachable(
            f"Cannot fetch {name}: {reason}\nCheck the name and network, or give a folder."
        ) from None


def is_model_folder(folder: str) -> bool:
    weights = (".safetensors", "pytorch_model.bin", "tf_model.h5", ".msgpack")
    return any(name.endswith(weights) for name in files.list_names(folder))


def read_config(folder: str, model_config: str | None) -> Companions:
    path = model_config or os.path.join(folder, "config.json")
    if not tf.io.gfile.exists(path):
        raise InputError(f"{path} does not exist. Name the model's with --model_config.")
    return Companions(folder, path, files.read_json_object(path))


def _weight_files(folder: str) -> list[str]:
    names = files.list_names(folder)
    if "model.safetensors" in names:
        names = ["model.safetensors"]
    elif "model.safetensors.index.json" in names:
        index = files.read_json_object(os.path.join(folder, "model.safetensors.index.json"))
        names = sorted({os.path.basename(name) for name in index.get("weight_map", {}).values()})
    paths = [os.path.join(folder, name) for name in names if name.endswith(".safetensors")]
    if not paths:
        raise InputError(
            f"{folder} has no .safetensors file. Pickled weights can run code, so they are not "
            "read: save the model again with transformers' save_pretrained."
        )
    return paths


def open_weights(folder: str) -> Store:
    paths = [_local_copy(path) for path in _weight_files(folder)]
    file_of, shapes = {}, {}
    for path in paths:
        try:
            file = safetensors.safe_open(path, "numpy")
        except (safetensors.SafetensorError, OSError) as error:
            raise InputError(
                f"{path} is not a whole safetensors file ({error}). Fetch it again."
            ) from None
        for name in sorted(file.keys()):
            if name.endswith(".position_ids"):  # Not a weight, but 0, 1, 2 and so on.
                continue
            stored = file.get_slice(name)
            if stored.get_dtype() not in _FLOATS:
                raise InputError(
                    f"{path}: {name} is {stored.get_dtype()}. Use unquantised weights."
                )
            file_of[name] = file
            shapes[name] = stored.get_shape()
    return Store(
        folder,
        shapes,
        read=lambda name: file_of[name].get_tensor(name).astype(np.float32, copy=False),
        fingerprints=lambda: [files.remembered_digest(path) for path in paths],
    )


def _local_copy(path: str) -> str:
    """Returns the path of the file on this machine, since safetensors maps it into memory."""
    if files.is_local(path) or not tf.io.gfile.exists(path):
        return path
    stat = tf.io.gfile.stat(path)
    cache = os.path.join(files.cache_root(), "fetched")
    name = hashlib.sha256(f"{path} {stat.length} {stat.mtime_nsec}".encode()).hexdigest()[:32]
    if not tf.io.gfile.exists(os.path.join(cache, name)):
        with files.scratch_folder(cache) as scratch:
            tf.io.gfile.copy(path, os.path.join(scratch, name))
            files.publish(scratch, cache, last=name)
    return os.path.join(cache, name)
