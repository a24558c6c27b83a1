"""Shapes that are static where they can be."""

from typing import Any

import tensorflow as tf


def shape_of(x: tf.Tensor) -> list[Any]:
    """Each axis as an int if it is known, else as an int32 scalar."""
    if x.shape.is_fully_defined():
        return x.shape.as_list()
    sizes = tf.unstack(tf.shape(x), x.shape.rank)
    return [sizes[axis] if size is None else size for axis, size in enumerate(x.shape.as_list())]


def padded_to(x: tf.Tensor, length: int) -> tf.Tensor:
    """[batch, time] to [batch, length], with zeros after it or else cut."""
    x = x[:, :length]
    return tf.ensure_shape(tf.pad(x, [[0, 0], [0, length - shape_of(x)[1]]]), [x.shape[0], length])
