"""The tanh form of GELU for training, with a gradient that keeps only the input."""

from __future__ import annotations

import math
from collections.abc import Callable

from seqsmith.data.lazy_tensorflow import deferred, tf

# (1 + tanh(u)) / 2 is sigmoid(2 u), and here 2 u is x (_LINEAR + _CUBIC x^2).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _gate(x: tf.Tensor, squared: tf.Tensor) -> tf.Tensor:
    return tf.sigmoid(x * (_LINEAR + _CUBIC * squared))


@deferred(lambda: tf.custom_gradient)
def lean_gelu(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """Computes `tf.nn.gelu(x, approximate=True)`, which keeps several tensors of x's size."""

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        # Without this dependency, the gate would be computed in the forward pass and kept.
        with tf.control_dependencies([upstream]):
            late = tf.identity(x)
        squared = tf.square(late)
        gate = _gate(late, squared)
        return upstream * gate * (1 + late * (1 - gate) * (_LINEAR + 3 * _CUBIC * squared))

    return x * _gate(x, tf.square(x)), gradient
