"""Adam (Kingma and Ba, 2015) in BERT's and TensorFlow's forms, and plain gradient descent."""

import re
from collections.abc import Mapping, Sequence

import tensorflow as tf

from seqsmith.optimizers.rule import Rate, Rule, RuleOptimizer, Update, assigning, rate_value


class AdamWeightDecayOptimizer(RuleOptimizer):
    """BERT's Adam with decoupled weight decay, with its arguments, defaults and slot names.

    Like BERT's, it leaves the global step alone: the caller advances it.

    Args:
        learning_rate: A number, tensor or callable.
        exclude_from_weight_decay: Regular expressions, searched for in each variable's name.
        bias_correction: Whether to divide the moments by 1 - beta^(global step + 1), as in Adam's
            paper. BERT does not, so its first update is about 3.16 times the learning rate.
    """

    _advances_step = False

    def __init__(
        self,
        learning_rate: Rate,
        weight_decay_rate: float = 0.0,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-6,
        exclude_from_weight_decay: Sequence[str] | None = None,
        name: str = "AdamWeightDecayOptimizer",
        *,
        bias_correction: bool = False,
    ) -> None:
        super().__init__(Rule(self._update_at, self._slot_shapes, "adam"), name)
        self.learning_rate = learning_rate
        self.weight_decay_rate = weight_decay_rate
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.exclude_from_weight_decay = exclude_from_weight_decay
        self._bias_correction = bias_correction

    def _slot_shapes(self, shape: list[int]) -> dict[str, list[int]]:
        return {"m": shape, "v": shape}

    def _is_decayed(self, name: str) -> bool:
        excluded = any(re.search(p, name) for p in self.exclude_from_weight_decay or ())
        return bool(self.weight_decay_rate) and not excluded

    def _step_size_and_epsilon(self, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns (size, e) that fold the bias correction into size * m / (sqrt(v) + e)."""
        if not self._bias_correction:
            return tf.constant(1.0), tf.constant(self.epsilon)
        count = tf.cast(step + 1, tf.float32)
        root = tf.sqrt(1.0 - self.beta_2**count)
        return root / (1.0 - self.beta_1**count), self.epsilon * root

    def _update_at(self, step: tf.Tensor) -> Update:
        rate = rate_value(self.learning_rate)
        size, epsilon = self._step_size_and_epsilon(step)
        kept = 1.0 - rate * self.weight_decay_rate
        scalars = {"lr": rate * size, "beta1": self.beta_1, "beta2": self.beta_2}
        # Powers of 0 switch the kernel's own bias correction off.
        scalars |= {"epsilon": epsilon, "beta1_power": 0.0, "beta2_power": 0.0}
        scalars = {name: tf.convert_to_tensor(x) for name, x in scalars.items()}

        def update(
            variable: tf.Variable, gradient: tf.Tensor, slots: Mapping[str, tf.Variable]
        ) -> tf.Operation | None:
            dtype, decay = variable.dtype.base_dtype, []
            if self._is_decayed(variable.name.removesuffix(":0")):
                decay.append(variable.assign(variable * tf.cast(kept, dtype), read_value=False))
            # One kernel updates both moments and the weight in place. Separate ops would spend a
            # third of a small batch's step on passes over memory.
            kernel, state = tf.raw_ops.ApplyAdam, {"var": variable, **slots}
            if hasattr(variable, "handle"):  # TensorFlow 1's reference variables have none.
                kernel = tf.raw_ops.ResourceApplyAdam
                state = {name: x.handle for name, x in state.items()}
            arguments = {name: tf.cast(x, dtype) for name, x in scalars.items()}
            with tf.control_dependencies(decay):
                return tf.group(kernel(grad=gradient, **state, **arguments))

        return update


class SteppingAdamWeightDecay(AdamWeightDecayOptimizer):
    """AdamWeightDecay that advances the global step, as every other optimizer does."""

    _advances_step = True


class Adam(SteppingAdamWeightDecay):
    """`tf.compat.v1.train.AdamOptimizer`'s rule, whose bias correction leaves epsilon unscaled."""

    def __init__(self, learning_rate: Rate, beta_1: float, beta_2: float, epsilon: float) -> None:
        super().__init__(
            learning_rate, 0.0, beta_1, beta_2, epsilon, name="Adam", bias_correction=True
        )

    def _step_size_and_epsilon(self, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return super()._step_size_and_epsilon(step)[0], tf.constant(self.epsilon)


def gradient_descent(learning_rate: Rate) -> RuleOptimizer:
    def update_at(step: tf.Tensor) -> Update:
        rate = rate_value(learning_rate)
        return assigning(lambda weight, gradient, _: (weight - rate * gradient, {}))

    return RuleOptimizer(Rule(update_at, slot_shapes=lambda shape: {}), "SGD")
