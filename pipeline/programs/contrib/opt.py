"""The optimizers of `tf.contrib.opt`. Each extends one of TensorFlow's, and keeps its slots."""

import logging
from typing import Any

import tensorflow as tf


class DecoupledWeightDecayExtension:
    """Shrinks a variable by `weight_decay` before each update (arXiv:1711.05101).

    The decay is not multiplied by the learning rate. With a sparse gradient, only its rows decay.
    This class comes before an optimizer among the bases of another.
    """

    def __init__(self, weight_decay: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._weight_decay = weight_decay
        self._decayed_names: set[str] = set()

    @property
    def _base(self) -> Any:
        return super()

    def minimize(self, *args: Any, decay_var_list: Any = None, **kwargs: Any) -> tf.Operation:
        if decay_var_list:
            logging.getLogger(__name__).warning(
                "As in TensorFlow 1.15, minimize decays every variable, whatever decay_var_list "
                "holds. Pass that list to apply_gradients instead."
            )
        return self._base.minimize(*args, **kwargs)

    def apply_gradients(
        self,
        grads_and_vars: Any,
        global_step: tf.Variable | None = None,
        name: str | None = None,
        decay_var_list: Any = None,
    ) -> tf.Operation:
        self._decayed_names = {variable.name for variable in decay_var_list or ()}
        return self._base.apply_gradients(grads_and_vars, global_step, name)

    def _after_decay(self, variable: tf.Variable, grad: Any, rows: tf.Tensor | None = None) -> Any:
        """Returns a context whose ops run after the variable has decayed."""
        if self._decayed_names and variable.name not in self._decayed_names:
            return tf.control_dependencies([])
        rate = self._weight_decay() if callable(self._weight_decay) else self._weight_decay
        # The gradient may still need the variable's old value.
        with tf.control_dependencies([grad]):
            if rows is None:
                decay = variable.assign_sub(rate * variable)
            else:
                change = rate * tf.gather(variable, rows)
                decay = variable.scatter_sub(tf.IndexedSlices(change, rows))
        return tf.control_dependencies([decay])

    def _apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> Any:
        with self._after_decay(var, grad):
            return self._base._apply_dense(grad, var)

    def _resource_apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> Any:
        with self._after_decay(var, grad):
            return self._base._resource_apply_dense(grad, var)

    def _apply_sparse(self, grad: tf.IndexedSlices, var: tf.Variable) -> Any:
        with self._after_decay(var, grad.values, grad.indices):
            return self._base._apply_sparse(grad, var)

    def _resource_apply_sparse(self, grad: tf.Tensor, var: tf.Variable, indices: tf.Tensor) -> Any:
        with self._after_decay(var, grad, indices):
            return self._base._resource_apply_sparse(grad, var, indices)


def extend_with_decoupled_weight_decay(base_optimizer: type) -> type:
    """Returns a subclass whose first argument is `weight_decay`."""
    bases = (DecoupledWeightDecayExtension, base_optimizer)
    return type("OptimizerWithDecoupledWeightDecay", bases, {})


class AdamWOptimizer(DecoupledWeightDecayExtension, tf.compat.v1.train.AdamOptimizer):
    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        use_locking: bool = False,
        name: str = "AdamW",
    ) -> None:
        super().__init__(weight_decay, learning_rate, beta1, beta2, epsilon, use_locking, name)


class MomentumWOptimizer(DecoupledWeightDecayExtension, tf.compat.v1.train.MomentumOptimizer):
    def __init__(
        self,
        weight_decay: Any,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "MomentumW",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(weight_decay, learning_rate, momentum, use_locking, name, use_nesterov)


class _AdamVariant(tf.compat.v1.train.AdamOptimizer):
    def _constants(self, variable: tf.Variable) -> list[tf.Tensor]:
        """Returns the bias-corrected learning rate, beta1, beta2 and epsilon."""
        power1, power2 = self._get_beta_accumulators()
        rate = tf.cast(self._lr_t, tf.float32) * tf.sqrt(1 - power2) / (1 - power1)
        constants = (rate, self._beta1_t, self._beta2_t, self._epsilon_t)
        return [tf.cast(each, variable.dtype.base_dtype) for each in constants]

    def _apply_sparse(self, grad: tf.IndexedSlices, var: tf.Variable) -> tf.Operation:
        return self._resource_apply_sparse(grad.values, var, grad.indices)


class LazyAdamOptimizer(_AdamVariant):
    """Adam, in which a sparse gradient changes only its own rows of the moments."""

    def _resource_apply_sparse(
        self, grad: tf.Tensor, var: tf.Variable, indices: tf.Tensor
    ) -> tf.Operation:
        rate, beta1, beta2, epsilon = self._constants(var)
        m, v = self.get_slot(var, "m"), self.get_slot(var, "v")
        mean = beta1 * tf.gather(m, indices) + (1 - beta1) * grad
        square = beta2 * tf.gather(v, indices) + (1 - beta2) * tf.square(grad)
        return tf.group(
            m.scatter_update(tf.IndexedSlices(mean, indices)),
            v.scatter_update(tf.IndexedSlices(square, indices)),
            var.scatter_sub(tf.IndexedSlices(rate * mean / (tf.sqrt(square) + epsilon), indices)),
        )


class NadamOptimizer(_AdamVariant):
    """Adam with Nesterov momentum. A sparse gradient moves only its own rows of the variable."""

    def _apply_dense(self, grad: tf.Tensor, var: tf.Variable) -> tf.Operation:
        change, writes = self._advance(grad, var)
        return tf.group(var.assign_sub(change), *writes)

    _resource_apply_dense = _apply_dense

    def _resource_apply_sparse(
        self, grad: tf.Tensor, var: tf.Variable, indices: tf.Tensor
    ) -> tf.Operation:
        dense = tf.math.unsorted_segment_sum(grad, indices, tf.shape(var)[0])
        change, writes = self._advance(dense, var)
        rows = tf.IndexedSlices(tf.gather(change, indices), indices)
        return tf.group(var.scatter_sub(rows), *writes)

    def _advance(self, grad: tf.Tensor, variable: tf.Variable) -> tuple[tf.Tensor, list[Any]]:
        """Returns what to subtract from the variable, and the writes of its moments."""
        rate, beta1, beta2, epsilon = self._constants(variable)
        m, v = self.get_slot(variable, "m"), self.get_slot(variable, "v")
        mean = beta1 * m + (1 - beta1) * grad
        square = beta2 * v + (1 - beta2) * tf.square(grad)
        ahead = beta1 * mean + (1 - beta1) * grad
        return rate * ahead / (tf.sqrt(square) + epsilon), [m.assign(mean), v.assign(square)]
