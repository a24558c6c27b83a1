"""Opens the safetensors files of a Hugging Face folder."""

import functools
import hashlib
import os

import numpy as np
import safetensors

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.pipeline.checkpoints.conversion import Store

INDEX = "model.safetensors.index.json"
_FLOATS = ("F64", "F32", "F16", "BF16")


def weight_files(folder: str, named: str | None = None) -> list[str]:
    """Returns the paths of the model's weights. `named` is a file that the user has chosen."""
    names = [name for name in files.list_names(folder) if name.endswith(".safetensors")]
    if "model.safetensors" in names:
        names = ["model.safetensors"]
    elif storage.exists(os.path.join(folder, INDEX)):
        index = files.read_json_object(os.path.join(folder, INDEX))
        names = sorted({os.path.basename(name) for name in index.get("weight_map", {}).values()})
    # The name of one shard stands for all the shards.
    if named and not (named in names and "-of-" in named):
        names = [named]
    return [os.path.join(folder, name) for name in names if name.endswith(".safetensors")]


def open_weights(folder: str, named: str | None = None) -> Store:
    paths = [_local_copy(path) for path in weight_files(folder, named)]
    if not paths:
        raise InputError(
            f"{folder} has no .safetensors file. Pickled weights can run code, so they are not "
            "read: save the model again with transformers' save_pretrained."
        )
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
            if name in shapes:
                raise InputError(
                    f"{folder} has several .safetensors files that hold {name}. Give the path of "
                    "the one to use."
                )
            stored = file.get_slice(name)
            if stored.get_dtype() not in _FLOATS:
                raise InputError(
                    f"{path}: {name} is {stored.get_dtype()}. Use unquantised weights."
                )
            file_of[name] = file
            shapes[name] = stored.get_shape()

    def read(name: str) -> np.ndarray:
        if file_of[name].get_slice(name).get_dtype() == "BF16":
            import ml_dtypes  # noqa: F401  It comes with TensorFlow, and gives NumPy that type.
        return file_of[name].get_tensor(name).astype(np.float32, copy=False)

    fingerprints = functools.cache(lambda: [files.remembered_digest(path) for path in paths])
    return Store(folder, shapes, read, fingerprints)


def _local_copy(path: str) -> str:
    """Returns the path of the file on this machine, since safetensors maps it into memory."""
    if storage.is_local(path) or not storage.exists(path):
        return path
    stat = tf.io.gfile.stat(path)
    cache = os.path.join(files.cache_root(), "fetched")
    name = hashlib.sha256(f"{path} {stat.length} {stat.mtime_nsec}".encode()).hexdigest()[:32]
    if not storage.exists(os.path.join(cache, name)):
        with files.scratch_folder(cache) as scratch:
            tf.io.gfile.copy(path, os.path.join(scratch, name))
            files.publish(scratch, cache, last=name)
    return os.path.join(cache, name)
