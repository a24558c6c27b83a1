"""Applies an update rule through TensorFlow's optimizer interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

Rate: TypeAlias = float | tf.Tensor | Callable[[], Any]
Slots = Mapping[str, tf.Tensor]
PureUpdate = Callable[[tf.Tensor, tf.Tensor, Slots], tuple[tf.Tensor, Slots]]
"""(weight, gradient, slots) -> (next weight, next slots)."""
Update = Callable[[tf.Variable, tf.Tensor, Mapping[str, tf.Variable]], tf.Operation | None]
"""(variable, gradient, slots) -> the op that changes them, or None if it has run eagerly."""


class Rule(NamedTuple):
    """The mathematics of an optimizer. A slot is per-variable state, and starts at zero."""

    update_at: Callable[[tf.Tensor], Update]  # Takes the global step, an int64 scalar.
    slot_shapes: Callable[[list[int]], dict[str, list[int]]]  # In the order of creation.
    slot_prefix: str | None = None  # Slots are saved as PREFIX_SLOT, or under the optimizer's name.


def assigning(compute: PureUpdate, *, use_locking: bool = False) -> Update:
    """Returns an update that stores the results of `compute` in a variable and its slots."""
    if not tf.executing_eagerly():
        # This traces the update once for each shape, not once for each variable.
        compute = tf.function(compute, autograph=False)

    def update(
        variable: tf.Variable, gradient: tf.Tensor, slots: Mapping[str, tf.Variable]
    ) -> tf.Operation | None:
        values = {name: tf.convert_to_tensor(slot) for name, slot in slots.items()}
        weight, next_slots = compute(tf.convert_to_tensor(variable), gradient, values)
        changes = [(variable, weight), *((slots[name], x) for name, x in next_slots.items())]
        return tf.group([old.assign(new, use_locking, read_value=False) for old, new in changes])

    return update


def rate_value(rate: Rate) -> tf.Tensor:
    """Returns the current value of a rate, as a float32 scalar."""
    return tf.cast(rate() if callable(rate) else rate, tf.float32)


def read_step(global_step: tf.Variable | None = None) -> tf.Tensor:
    """Returns the number of updates made so far, as an int64 scalar."""
    if global_step is None:
        with tf.init_scope():
            global_step = tf.compat.v1.train.get_or_create_global_step()
    return tf.cast(tf.convert_to_tensor(global_step), tf.int64)


def sum_over_replicas(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Sums each tensor over the replicas of the current `tf.distribute` strategy, if any."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return list(tensors)
    return context.all_reduce(tf.distribute.ReduceOp.SUM, list(tensors))


class RuleOptimizer(tf.compat.v1.train.Optimizer):
    """Applies a `Rule` in a graph, eagerly or under `tf.distribute`. Densifies sparse gradients."""

    _advances_step = True

    def __init__(self, rule: Rule, name: str, use_locking: bool = False) -> None:
        super().__init__(use_locking, name)
        self._rule = rule

    def _slot_label(self, slot: str) -> str:
        return f"{self._rule.slot_prefix}_{slot}" if self._rule.slot_prefix else self.get_name()

    def _create_slots(self, var_list: Sequence[tf.Variable]) -> None:
        with tf.init_scope():
            for variable in var_list:
                for slot, shape in slot_shapes(self, variable.shape).items():
                    self._get_or_make_slot_with_initializer(
                        variable,
                        tf.compat.v1.zeros_initializer(),
                        tf.TensorShape(shape),
                        tf.float64 if variable.dtype.base_dtype == tf.float64 else tf.float32,
                        slot,
                        self._slot_label(slot),
                    )

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, tf.Variable]],
        global_step: tf.Variable | None = None,
        name: str | None = None,
    ) -> tf.Operation:
        """Makes one update. Under `tf.distribute`, gradients are first summed over replicas."""
        pairs = [(tf.convert_to_tensor(g), v) for g, v in grads_and_vars if g is not None]
        if not pairs:
            raise ValueError("No variable has a gradient: the loss depends on none of them.")
        variables = [variable for _, variable in pairs]
        if tf.distribute.has_strategy():
            tf.distribute.get_replica_context().merge_call(lambda _: self._create_slots(variables))
        else:
            self._create_slots(variables)
        gradients = self._prepare_gradients(sum_over_replicas([g for g, _ in pairs]))

        with tf.name_scope(name or self.get_name()):
            update = self._rule.update_at(read_step(global_step))
            writes = []
            for gradient, variable in zip(gradients, variables, strict=True):
                slots = {s: self.get_slot(variable, s) for s in slot_shapes(self, variable.shape)}
                writes.append(self._constrain(variable, update(variable, gradient, slots)))
            if global_step is None or not self._advances_step:
                return tf.group(writes)
            with tf.control_dependencies([tf.group(writes)]):
                return tf.group(global_step.assign_add(1))

    def _prepare_gradients(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        return gradients

    def _constrain(self, variable: tf.Variable, update: tf.Operation | None) -> tf.Operation | None:
        """Returns an op that runs `update` and then enforces any limits on the variable."""
        return update


def rule_of(optimizer: RuleOptimizer) -> Rule:
    """Returns the optimizer's rule, which is kept off the public classes' own interface."""
    return optimizer._rule


def slot_shapes(optimizer: RuleOptimizer, shape: Sequence[int]) -> dict[str, list[int]]:
    """Returns the shape of each slot that the optimizer keeps for a variable of this shape."""
    return rule_of(optimizer).slot_shapes(tf.TensorShape(shape).as_list())


def create_slots(
    optimizer: RuleOptimizer, name: str, variable: tf.Variable
) -> dict[str, tf.Variable]:
    """Creates a variable's slots, and returns them under the names that they get in a fresh graph.

    Outside a graph, the names that TensorFlow gives slots depend on what the process did before.
    """
    optimizer._create_slots([variable])
    slots = {}
    labels: list[str] = []
    for slot in slot_shapes(optimizer, variable.shape):
        label = optimizer._slot_label(slot)
        suffix = f"_{labels.count(label)}" if label in labels else ""
        slots[f"{name}/{label}{suffix}"] = optimizer.get_slot(variable, slot)
        labels.append(label)
    return slots
