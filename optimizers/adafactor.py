"""Adafactor (Shazeer and Stern, 2018, arXiv:1804.04235), as tensor2tensor computes it."""

from typing import Any

import tensorflow as tf

from seqsmith.optimizers.rule import (
    Rate,
    Rule,
    RuleOptimizer,
    Slots,
    Update,
    assigning,
    rate_value,
    read_step,
)

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def adafactor_decay_rate_pow(exponent: float) -> tf.Tensor:
    """Returns the second-moment decay 1 - (t + 1)^-exponent at the global step t.

    In eager mode this is a fixed number: pass `lambda: adafactor_decay_rate_pow(0.8)` there.
    """
    return _decay_pow(tf.cast(read_step(), tf.float32), exponent)


def adafactor_decay_rate_adam(beta2: float) -> tf.Tensor:
    """Returns the second-moment decay that matches Adam's bias correction at the global step."""
    t = tf.cast(read_step(), tf.float32)
    return beta2 * (1.0 - beta2**t) / (1.0 - beta2 ** (t + 1.0))


class AdafactorOptimizer(RuleOptimizer):
    """tensor2tensor's Adafactor, with its arguments, defaults and slot names.

    Args:
        multiply_by_parameter_scale: Whether steps are relative to each variable's RMS.
        learning_rate: A number, tensor or callable. The default is min((t + 1)^-0.5, 0.01),
            times 0.05 without the parameter scale.
        decay_rate: Second-moment decay: a number, tensor or callable. Default: 1 - (t + 1)^-0.8.
        beta1: Momentum. Anything but 0 costs one more copy of the weights.
        clipping_threshold: Largest RMS of an unscaled update, or None.
        factored: Whether matrices keep row and column means in place of a full second moment.
        simulated_quantize_bits: Round each row of a matrix to this many bits after an update.
        parameter_encoding: An object with `decode(x)` and `encode(x, noise)`, for bfloat16 weights.
        epsilon1: Added to the squared gradient.
        epsilon2: Lower bound of the parameter scale.
        min_dim_size_to_factor: Mesh-TF's rule: factor the two largest axes, and only if both
            are at least this long. None factors the last two axes, whatever their size.
    """

    def __init__(
        self,
        multiply_by_parameter_scale: bool = True,
        learning_rate: Rate | None = None,
        decay_rate: Rate | None = None,
        beta1: float = 0.0,
        clipping_threshold: float | None = 1.0,
        factored: bool = True,
        simulated_quantize_bits: int | None = None,
        parameter_encoding: Any = None,
        use_locking: bool = False,
        name: str = "Adafactor",
        epsilon1: float = 1e-30,
        epsilon2: float = 1e-3,
        *,
        min_dim_size_to_factor: int | None = None,
    ) -> None:
        super().__init__(Rule(self._update_at, self._slot_shapes), name, use_locking)
        self._relative = multiply_by_parameter_scale
        self._learning_rate = learning_rate
        self._decay_rate = decay_rate
        self._beta1 = beta1
        self._clipping_threshold = clipping_threshold
        self._factored = factored
        self._quantize_bits = simulated_quantize_bits
        self._encoding = parameter_encoding
        self._epsilon1 = epsilon1
        self._epsilon2 = epsilon2
        self._min_dim_size_to_factor = min_dim_size_to_factor

    def _factored_axes(self, shape: list[int]) -> tuple[int, int] | None:
        """Returns the (row, column) axes, or None if the second moment is not factored."""
        if not self._factored or len(shape) < 2:
            return None
        if self._min_dim_size_to_factor is None:
            return len(shape) - 2, len(shape) - 1
        longest_first = sorted(range(len(shape)), key=lambda axis: -shape[axis])
        row, column = sorted(longest_first[:2])
        long_enough = min(shape[row], shape[column]) >= self._min_dim_size_to_factor
        return (row, column) if long_enough else None

    def _slot_shapes(self, shape: list[int]) -> dict[str, list[int]]:
        momentum = {"m": shape} if self._beta1 else {}
        axes = self._factored_axes(shape)
        if axes is None:
            return {**momentum, "v": shape}
        row, column = axes
        without_column = shape[:column] + shape[column + 1 :]
        without_row = shape[:row] + shape[row + 1 :]
        return {**momentum, "vr": without_column, "vc": without_row}

    def _update_at(self, step: tf.Tensor) -> Update:
        t = tf.cast(step, tf.float32)
        decay = _decay_pow(t, 0.8) if self._decay_rate is None else rate_value(self._decay_rate)
        if self._learning_rate is None:
            rate = tf.minimum(tf.math.rsqrt(t + 1.0), 0.01) * (1.0 if self._relative else 0.05)
        else:
            rate = rate_value(self._learning_rate)

        def update(stored: tf.Tensor, gradient: tf.Tensor, slots: Slots) -> tuple[tf.Tensor, Slots]:
            encoded = stored.dtype == tf.bfloat16
            if encoded and self._encoding is None:
                raise ValueError(
                    "A variable is bfloat16: pass a parameter_encoding, or use float32."
                )
            weight = tf.cast(self._encoding.decode(stored) if encoded else stored, tf.float32)
            direction, next_slots = self._normalise(tf.cast(gradient, tf.float32), slots, decay)

            # The scalars are multiplied first, so that the tensor is scaled only once.
            size = rate
            if self._clipping_threshold is not None:
                size /= tf.maximum(1.0, _rms(direction) / self._clipping_threshold)
            if self._relative:
                size *= tf.maximum(_rms(weight), self._epsilon2)
            change = size * direction
            if self._beta1:
                change = self._beta1 * slots["m"] + (1.0 - self._beta1) * change
                next_slots["m"] = change
            weight -= change

            if self._quantize_bits:
                weight = _quantize_rows(weight, self._quantize_bits, _rounding_noise(step))
            if encoded:
                weight = self._encoding.encode(weight, _rounding_noise(step))
            return weight, next_slots

        return assigning(update, use_locking=self._use_locking)

    def _normalise(
        self, gradient: tf.Tensor, slots: Slots, decay: tf.Tensor
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """Returns gradient / sqrt(second moment), and the second moment's updated slots."""

        def average(slot: str, square: tf.Tensor) -> tf.Tensor:
            return decay * slots[slot] + (1.0 - decay) * (square + self._epsilon1)

        square = tf.square(gradient)
        axes = self._factored_axes(gradient.shape.as_list())
        if axes is None:
            v = average("v", square)
            return gradient * tf.math.rsqrt(v), {"v": v}
        row, column = axes
        vr = average("vr", tf.reduce_mean(square, column))
        vc = average("vc", tf.reduce_mean(square, row))
        by_row = tf.expand_dims(tf.math.rsqrt(vr / tf.reduce_mean(vr, row, keepdims=True)), column)
        by_column = tf.expand_dims(tf.math.rsqrt(vc), row)
        return gradient * by_row * by_column, {"vr": vr, "vc": vc}


def _decay_pow(t: tf.Tensor, exponent: float) -> tf.Tensor:
    return 1.0 - (t + 1.0) ** -exponent


def _rms(x: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.nn.l2_loss(x) * (2.0 / x.shape.num_elements()))


def _rounding_noise(step: tf.Tensor) -> tf.Tensor:
    """Returns frac((step + 1) x golden ratio), which is uniform and equal on all replicas."""
    # The sum runs over the step's bits, since float32 would lose the fraction of the plain product.
    powers = [2**bit for bit in range(30)]
    bits = tf.cast((step + 1) // tf.constant(powers, tf.int64) % 2, tf.float32)
    return tf.reduce_sum(bits * [_GOLDEN_RATIO * power % 1.0 for power in powers]) % 1.0


def _quantize_rows(x: tf.Tensor, bits: int, noise: tf.Tensor) -> tf.Tensor:
    if x.shape.rank < 2 or x.shape[-1] == 1:
        return x
    unit = (tf.reduce_max(tf.abs(x), -1, keepdims=True) + 1e-9) / (2 ** (bits - 1) - 1)
    return tf.floor(x / unit + noise) * unit
