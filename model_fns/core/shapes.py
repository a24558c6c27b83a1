"""Tensor shapes that are static wherever they can be."""

from __future__ import annotations

from typing import Any

from seqsmith.data.lazy_tensorflow import tf


def shape_of(x: tf.Tensor) -> list[Any]:
    """Returns each axis's size: an int if it is known, or else an int32 scalar tensor."""
    if x.shape.is_fully_defined():
        return x.shape.as_list()
    sizes = tf.unstack(tf.shape(x), x.shape.rank)
    return [sizes[axis] if size is None else size for axis, size in enumerate(x.shape.as_list())]


def padded_to(x: tf.Tensor, length: int) -> tf.Tensor:
    """Pads x, [batch, time], with trailing zeros or truncates it, to [batch, length]."""
    x = x[:, :length]
    return tf.ensure_shape(tf.pad(x, [[0, 0], [0, length - shape_of(x)[1]]]), [x.shape[0], length])
