"""Name-based TensorFlow checkpoints as dicts of arrays.

What TensorFlow says about a local checkpoint is noted under the digests of its files, so that
opening the checkpoint again does not need TensorFlow.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np

from seqsmith.data import disk, files, notes, storage
from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.warm_start import all_shapes, without_training_state

Answer = TypeVar("Answer")
_INDEX = re.compile(r"(?P<prefix>.+?(?:-(?P<step>\d+))?)\.index")
_SHARD_BYTES = 1 << 25


class DamagedCheckpoint(InputError):
    """A checkpoint's files are missing, cut short or fail their checksums."""


def require_readable_path(path: str) -> None:
    """Refuses a path that TensorFlow would take for a pattern, since it cannot be escaped."""
    if found := re.search(r"\[.*\]|\\", path):
        raise InputError(
            f"TensorFlow cannot read checkpoints from a path that holds {found[0]}: rename {path}."
        )


def list_checkpoints(folder: str) -> list[tuple[int, str]]:
    """Returns (step in the name, prefix) for each checkpoint in a folder, oldest first."""
    matches = filter(None, map(_INDEX.fullmatch, files.list_names(folder)))
    return sorted((int(m["step"] or 0), os.path.join(folder, m["prefix"])) for m in matches)


def checkpoint_files(prefix: str) -> list[str]:
    """Returns a checkpoint's paths, the index first: without it the others are no checkpoint."""
    folder, name = os.path.split(prefix)
    parts = [n for n in files.list_names(folder) if n.startswith(f"{name}.")]
    return [os.path.join(folder, n) for n in sorted(parts, key=lambda n: not n.endswith(".index"))]


def read_tensors(
    prefix: str, names: Iterable[str] | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the named tensors, or all, one at a time. Each is checked against its checksum."""
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        for name in sorted(reader.get_variable_to_shape_map()) if names is None else names:
            yield name, reader.get_tensor(name)
    except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
        reason = str(getattr(error, "message", error)).splitlines()[0]
        raise DamagedCheckpoint(f"The checkpoint {prefix} is damaged: {reason}") from None


def verify_checkpoint(prefix: str) -> None:
    """Reads every tensor, and raises `DamagedCheckpoint` if one fails or there is none."""
    if not sum(1 for _ in read_tensors(prefix)):
        raise DamagedCheckpoint(f"The checkpoint {prefix} is damaged: it holds no tensor.")


def require_intact(prefix: str) -> None:
    """Does what `verify_checkpoint` does, unless files with the same content have passed before."""
    _remembered("verified", prefix, checkpoint_files, lambda: verify_checkpoint(prefix))


def weight_shapes(prefix: str) -> dict[str, list[int]]:
    """Returns the shape of each tensor except the global step and the optimizer's slots."""
    return without_training_state(_remembered("shapes", prefix, _index, lambda: all_shapes(prefix)))


def checkpoint_fingerprint(prefix: str) -> str:
    """Returns a digest of the checkpoint's index, which holds each tensor's checksum."""
    return files.digest(f"{prefix}.index")[:16]


def stored_step(prefix: str) -> int | None:
    """Returns the checkpoint's `global_step`, if it has one."""
    return _remembered("step", prefix, _index, lambda: _read_step(prefix))


def _read_step(prefix: str) -> int | None:
    if not tf.compat.v1.train.NewCheckpointReader(prefix).has_tensor("global_step"):
        return None
    return int(dict(read_tensors(prefix, ["global_step"]))["global_step"])


def _index(prefix: str) -> list[str]:
    return [f"{prefix}.index"]


def _remembered(
    question: str, prefix: str, paths_of: Callable[[str], list[str]], ask: Callable[[], Answer]
) -> Answer:
    """Returns the answer of `ask`, which depends only on the files in `paths_of(prefix)`."""
    if not storage.is_local(prefix):
        return ask()
    try:
        digests = {x.removeprefix(prefix): files.remembered_digest(x) for x in paths_of(prefix)}
    except (OSError, InputError):
        return ask()  # TensorFlow says what is wrong with the files.
    return notes.remembered([question, digests], ask)


def write_tensors(prefix: str, tensors: Mapping[str, np.ndarray]) -> None:
    """Writes a checkpoint. Its index appears last, so it is complete or invisible."""
    folder, name = os.path.split(prefix)
    with disk.plain_errors(folder), files.scratch_folder(folder) as scratch:
        _save(os.path.join(scratch, name), tensors)
        files.publish(scratch, folder, last=f"{name}.index")


def stream_weights(prefix: str, weights: Iterable[tuple[str, np.ndarray]], step: int) -> None:
    """Writes weights and a step as `write_tensors` does, but holds only some of them at a time."""
    folder, name = os.path.split(prefix)
    with disk.plain_errors(folder), files.scratch_folder(folder) as scratch:
        parts: list[str] = []
        for shard in _shards(weights, step):
            parts.append(os.path.join(scratch, f"part-{len(parts)}"))
            _save(parts[-1], shard)
        with tf.Graph().as_default(), tf.device("/CPU:0"), tf.compat.v1.Session() as session:
            whole = os.path.join(scratch, name)
            session.run(
                tf.raw_ops.MergeV2Checkpoints(
                    checkpoint_prefixes=parts, destination_prefix=whole, delete_old_dirs=False
                )
            )
        files.publish(scratch, folder, last=f"{name}.index")


def _shards(
    weights: Iterable[tuple[str, np.ndarray]], step: int
) -> Iterator[dict[str, np.ndarray]]:
    shard = {"global_step": np.asarray(step, np.int64)}
    for name, value in weights:
        if sum(x.nbytes for x in shard.values()) >= _SHARD_BYTES:
            yield shard
            shard = {}
        shard[name] = value
    yield shard


def _save(prefix: str, tensors: Mapping[str, np.ndarray]) -> None:
    tensors = dict(sorted(tensors.items()))  # So that equal tensors give equal files.
    # It needs its own graph, because it is also called while Estimator's is the default.
    with tf.Graph().as_default(), tf.device("/CPU:0"):
        placeholders = [tf.compat.v1.placeholder(np.asarray(t).dtype) for t in tensors.values()]
        save = tf.raw_ops.SaveV2(
            prefix=prefix,
            tensor_names=list(tensors),
            shape_and_slices=[""] * len(tensors),
            tensors=placeholders,
        )
        with tf.compat.v1.Session() as session:
            session.run(save, dict(zip(placeholders, tensors.values(), strict=True)))
