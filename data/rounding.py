"""Rounds sizes up, so that a long run meets few distinct shapes.

On a CPU, oneDNN compiles a kernel for each shape of a matrix product, and TensorFlow keeps a
thousand of them for each thread. Each takes about 0.2 MB, so memory grows with every new shape.
"""

from __future__ import annotations

from seqsmith.data.lazy_tensorflow import tf


def round_up(size: tf.Tensor, multiple: int, *, per_doubling: int | None = None) -> tf.Tensor:
    """Rounds a positive int32 scalar up to a multiple of `multiple`, which is a power of two.

    With `per_doubling`, another power of two, larger sizes take larger steps, so that only so
    many results lie between a number and its double. That adds less than 1 / `per_doubling`.
    """
    step = tf.constant(multiple)
    if per_doubling:
        powers = tf.constant([2**exponent for exponent in range(31)])
        power_below = tf.reduce_max(tf.where(powers <= size, powers, 0))
        step = tf.maximum(step, power_below // per_doubling)
    return size + -size % step
