"""Clips gradients and measures their norms, after the sum over shards."""

import threading
from collections.abc import Sequence

import tensorflow as tf

from seqsmith.optimizers.rule import RuleOptimizer, rule_of


def tensor_norms(tensors: list[tf.Tensor]) -> tf.Tensor:
    """Returns the Euclidean norm of each tensor: float32 [len(tensors)]."""
    return tf.sqrt(2.0 * tf.stack([tf.cast(tf.nn.l2_loss(t), tf.float32) for t in tensors]))


class ClippingOptimizer(RuleOptimizer):
    """Clips the gradient of the whole batch, then follows another optimizer's rule.

    Wrap it in `CrossShardOptimizer`, not the reverse, so that shards are summed before clipping.
    After `apply_gradients`, `norms` holds that call's gradient norms as float32 scalars.

    Args:
        clip_norm: Largest global norm, or None.
        clip_value: Largest magnitude of any one element, or None. Applied before `clip_norm`.
        drop_non_finite: Whether to zero a gradient that holds NaN or infinity, which keeps the
            weights finite. The caller must then check `norms`, and stop the run.
        limits: (variable, minimum, maximum) for each variable that is clamped after its update.
        advances_step: False for a second optimizer, since the main one advances the global step.
    """

    def __init__(
        self,
        rule: RuleOptimizer,
        *,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        drop_non_finite: bool = False,
        limits: Sequence[tuple[tf.Variable, float, float]] = (),
        advances_step: bool = True,
    ) -> None:
        super().__init__(rule_of(rule), rule.get_name())
        self._clip_norm = clip_norm
        self._clip_value = clip_value
        self._drop_non_finite = drop_non_finite
        self._limits = {id(variable): (least, most) for variable, least, most in limits}
        self._advances_step = advances_step
        # Mirrored replicas run the same optimizer, each in a thread of its own.
        self._replica = threading.local()

    @property
    def norms(self) -> dict[str, tf.Tensor]:
        return self._replica.norms

    def _constrain(self, variable: tf.Variable, update: tf.Operation | None) -> tf.Operation | None:
        if id(variable) not in self._limits:
            return update
        with tf.control_dependencies([update]):
            clamped = tf.clip_by_value(variable.read_value(), *self._limits[id(variable)])
            return variable.assign(clamped, read_value=False)

    def _prepare_gradients(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        before = after = tensor_norms(gradients)
        if self._clip_value is not None:
            limit = self._clip_value
            gradients = [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
            after = tensor_norms(gradients)
        scale = tf.constant(1.0)
        if self._clip_norm is not None:
            scale = self._clip_norm / tf.maximum(tf.norm(after), self._clip_norm)
        if self._drop_non_finite:
            scale = tf.where(tf.math.is_finite(tf.norm(before)), scale, 0.0)
        self._replica.norms = {
            "gradient_norm": tf.norm(before),
            "gradient_norm_max": tf.reduce_max(before),
            "clipped_gradient_norm": scale * tf.norm(after),
            "clipped_gradient_norm_max": scale * tf.reduce_max(after),
        }
        return [tf.math.multiply_no_nan(g, tf.cast(scale, g.dtype)) for g in gradients]
