"""The initializers and regularizers of `tf.contrib.layers`."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

Regularizer: TypeAlias = Callable[[tf.Tensor], tf.Tensor | None]

# Truncating a normal distribution at two standard deviations divides its variance by about this.
_TRUNCATION = 1.3


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: tf.DType = tf.float32,
) -> Callable[..., tf.Tensor]:
    """Returns an initializer whose variance is `factor` over the fan that `mode` names."""
    if mode not in ("FAN_IN", "FAN_OUT", "FAN_AVG"):
        raise TypeError(f"The mode is {mode!r}. Choose FAN_IN, FAN_OUT or FAN_AVG.")

    def initialize(shape: Any, dtype: tf.DType = dtype, partition_info: Any = None) -> tf.Tensor:
        sizes = tf.TensorShape(shape).as_list() or [1]
        fan_in = math.prod(sizes[:-1] or sizes)
        fan_out = math.prod(sizes[:-2]) * sizes[-1]
        fan = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "FAN_AVG": (fan_in + fan_out) / 2}[mode]
        if uniform:
            limit = math.sqrt(3 * factor / fan)
            return tf.random.uniform(shape, -limit, limit, dtype, seed)
        deviation = math.sqrt(_TRUNCATION * factor / fan)
        return tf.random.truncated_normal(shape, 0.0, deviation, dtype, seed)

    return initialize


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: tf.DType = tf.float32
) -> Callable[..., tf.Tensor]:
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


def l1_regularizer(scale: Any, scope: str | None = None) -> Regularizer:
    return _regularizer(lambda x: tf.reduce_sum(tf.abs(x)), scale, scope or "l1_regularizer")


def l2_regularizer(scale: Any, scope: str | None = None) -> Regularizer:
    """Returns scale x sum(w^2) / 2, which is half of what Keras's regularizer gives."""
    return _regularizer(tf.nn.l2_loss, scale, scope or "l2_regularizer")


def l1_l2_regularizer(
    scale_l1: Any = 1.0, scale_l2: Any = 1.0, scope: str | None = None
) -> Regularizer:
    parts = [l1_regularizer(scale_l1), l2_regularizer(scale_l2)]
    return sum_regularizer(parts, scope or "l1_l2_regularizer")


def sum_regularizer(
    regularizer_list: Sequence[Regularizer | None], scope: str | None = None
) -> Regularizer:
    def total(weights: tf.Tensor) -> tf.Tensor | None:
        penalties = [each(weights) for each in regularizer_list if each is not None]
        penalties = [penalty for penalty in penalties if penalty is not None]
        return tf.add_n(penalties, name=scope or "sum_regularizer") if penalties else None

    return total


def apply_regularization(
    regularizer: Regularizer, weights_list: Sequence[tf.Tensor] | None = None
) -> tf.Tensor:
    """Returns the summed penalty, and adds it to the graph's regularization losses."""
    keys = tf.compat.v1.GraphKeys
    weights_list = weights_list or tf.compat.v1.get_collection(keys.WEIGHTS)
    if not weights_list:
        raise ValueError("There are no weights to regularize. Pass weights_list.")
    penalties = [regularizer(weights) for weights in weights_list]
    total = tf.add_n([0.0 if penalty is None else penalty for penalty in penalties])
    tf.compat.v1.add_to_collection(keys.REGULARIZATION_LOSSES, total)
    return total


def _regularizer(norm: Callable[[tf.Tensor], tf.Tensor], scale: Any, name: str) -> Regularizer:
    if isinstance(scale, numbers.Integral) or (isinstance(scale, float) and scale < 0):
        raise ValueError(f"The scale of {name} is {scale}. It must be a float, and at least 0.")
    if isinstance(scale, float) and scale == 0:
        return lambda _: None
    return lambda weights: tf.multiply(norm(weights), scale, name=name)
