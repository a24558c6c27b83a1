"""Declares the features of a task's examples, and serializes and parses them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.example_proto import Example
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.rounding import round_up
from seqsmith.data.row import Row

Batch = Mapping[str, "tf.Tensor"]

EXAMPLE_WEIGHT = "example_weight"
"""float32 [batch]: 0 for the filler rows that complete a last batch, else 1."""
EXAMPLE_INDEX = "example_index"
"""int32 [batch]: the row's index in the file, outside training."""

_LENGTH_MULTIPLE = 8
_LENGTHS_PER_DOUBLING = 8


@dataclass(frozen=True)
class Feature:
    """One array of an example.

    Attributes:
        dtype: "int32" or "float32".
        shape: Without the batch axis.
        padded: A sequence of at most `shape[0]` ids, padded with 0. Unless shapes must be
            static, a batch is only about as long as its longest row.
        target: Needed to train, evaluate and score, but not to predict.
    """

    dtype: str
    shape: tuple[int, ...] = ()
    _: KW_ONLY
    padded: bool = False
    target: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in ("int32", "float32"):
            raise InputError(
                f'A feature\'s dtype must be "int32" or "float32", not {self.dtype!r}.'
            )
        if self.padded and len(self.shape) != 1:
            raise InputError(f"A padded feature has the shape (max length,), not {self.shape}.")


class RowEncoder(Protocol):
    """The methods of a task that the data layer calls."""

    def features(self) -> Mapping[str, Feature]: ...

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]: ...


def segments_of(name: str) -> str:
    """Returns the name of the segment ids of a packed feature. They count from 1; padding is 0."""
    return f"{name}/segments"


def needed_features(task: RowEncoder, *, targets: bool) -> dict[str, Feature]:
    return {name: f for name, f in task.features().items() if targets or not f.target}


def serialize(values: Mapping[str, Any], features: Mapping[str, Feature], row: Row) -> bytes:
    """Checks an encoded row against its features, and stores each as raw bytes."""
    arrays = {}
    for name, feature in features.items():
        if name not in values:
            raise row.error(f"the task's encode() gave no {name!r}, which features() declares.")
        try:
            exact = np.asarray(values[name], np.float64)
        except (TypeError, ValueError):
            raise row.error(f"{name!r} must hold numbers: {values[name]!r:.60}.") from None
        is_sequence = feature.padded and exact.ndim == 1
        if is_sequence and len(exact) > feature.shape[0]:
            raise row.error(
                f"{name!r} has {len(exact):,} ids, and the limit is {feature.shape[0]:,}. Shorten "
                "the row, or raise the limit, as with --max_input_len."
            )
        if exact.shape != tuple(feature.shape) and not is_sequence:
            raise row.error(f"{name!r} has the shape {exact.shape}, not {feature.shape}.")
        with np.errstate(invalid="ignore", over="ignore"):
            array = exact.astype(feature.dtype)
        if not (np.isfinite(array) if feature.dtype == "float32" else array == exact).all():
            raise row.error(f"{name!r} holds a value that is not a finite {feature.dtype}.")
        arrays[name] = array
    return to_record(arrays)


def to_record(arrays: Mapping[str, np.ndarray]) -> bytes:
    example = Example()
    for name, array in arrays.items():
        example.features.feature[name].bytes_list.value.append(array.tobytes())
    return example.SerializeToString(deterministic=True)


def deserialize(record: bytes, features: Mapping[str, Feature]) -> dict[str, np.ndarray]:
    """Returns each feature's values, flat and without padding."""
    stored = Example.FromString(record).features.feature
    return {n: np.frombuffer(stored[n].bytes_list.value[0], f.dtype) for n, f in features.items()}


def parse(
    records: tf.Tensor, features: Mapping[str, Feature], *, static: bool, round_lengths: bool = True
) -> Batch:
    """Parses string [batch] into tensors.

    `static` keeps padded features at their full length. Otherwise they end a little after the
    longest row, at a multiple of 8. With `round_lengths`, the multiple grows with the length.
    """
    per_doubling = _LENGTHS_PER_DOUBLING if round_lengths else None
    stored = tf.io.parse_example(
        records, {name: tf.io.FixedLenFeature([], tf.string) for name in features}
    )
    batch = {}
    for name, feature in features.items():
        dtype = tf.as_dtype(feature.dtype)
        flat = tf.io.decode_raw(
            stored[name], dtype, fixed_length=math.prod(feature.shape) * dtype.size
        )
        batch[name] = tf.reshape(flat, [-1, *feature.shape])
        if feature.padded and not static:
            longest = tf.maximum(tf.reduce_max(tf.strings.length(stored[name])) // dtype.size, 1)
            length = round_up(longest, _LENGTH_MULTIPLE, per_doubling=per_doubling)
            batch[name] = batch[name][:, :length]
    return batch


def check_batch(batch: Batch, features: Mapping[str, Feature]) -> dict[str, tf.Tensor]:
    """Checks a batch from any input function, and casts it to the declared types."""
    if not isinstance(batch, Mapping):
        raise InputError(f"The features must be a dict with the keys {', '.join(features)}.")
    checked = dict(batch)
    for name, feature in features.items():
        if name not in batch:
            raise InputError(f"The batch lacks the feature {name!r}. It has {', '.join(batch)}.")
        tensor = tf.convert_to_tensor(batch[name])
        shape = tf.TensorShape([None, *((None,) if feature.padded else feature.shape)])
        both_float = tensor.dtype.is_floating and feature.dtype == "float32"
        right_kind = tensor.dtype.is_integer or both_float
        if not right_kind or not shape.is_compatible_with(tensor.shape):
            raise InputError(
                f"The feature {name!r} is {tensor.dtype.name} {tensor.shape}, "
                f"but the task declares {feature.dtype} {shape}."
            )
        checked[name] = tf.ensure_shape(tf.cast(tensor, feature.dtype), shape)
    return checked
