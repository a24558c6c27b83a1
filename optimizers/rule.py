"""The plumbing between a pure update rule and TensorFlow's optimizer interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

Rate: TypeAlias = float | tf.Tensor | Callable[[], Any]
Slots = Mapping[str, tf.Tensor]
Update = Callable[[tf.Tensor, tf.Tensor, Slots, bool], tuple[tf.Tensor, Slots]]
"""(weight, gradient, slots, whether the weight decays) -> (next weight, next slots)."""


def rate_value(rate: Rate) -> tf.Tensor:
    """The present value of a rate, as a float32 scalar."""
    return tf.cast(rate() if callable(rate) else rate, tf.float32)


def read_step(global_step: tf.Variable | None = None) -> tf.Tensor:
    """The number of updates made so far, as an int64 scalar."""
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


def variable_name(variable: tf.Variable) -> str:
    """The name under which a checkpoint holds the variable."""
    return variable.name.removesuffix(":0")


class RuleOptimizer(tf.compat.v1.train.Optimizer):
    """An optimizer defined by the shapes of its slots and a pure function of them.

    Works in graphs, eagerly and under `tf.distribute`. Sparse gradients are made dense.
    """

    _advances_step = True

    def _slot_shapes(self, shape: list[int]) -> dict[str, list[int]]:
        """The slots that a variable of this shape needs, in creation order. All start at zero."""
        raise NotImplementedError

    def _update_at(self, step: tf.Tensor) -> Update:
        """The update to make when `step` (int64 scalar) updates have been made."""
        raise NotImplementedError

    def _is_decayed(self, name: str) -> bool:
        return False

    def _slot_label(self, slot: str) -> str:
        return self.get_name()

    def _create_slots(self, var_list: Sequence[tf.Variable]) -> None:
        with tf.init_scope():
            for variable in var_list:
                for slot, shape in self._slot_shapes(variable.shape.as_list()).items():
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
            update = self._update_at(read_step(global_step))
            if not tf.executing_eagerly():
                # Traced once for each shape, not once for each variable.
                update = tf.function(update, autograph=False)
            writes = []
            for gradient, variable in zip(gradients, variables, strict=True):
                slots = {
                    slot: self.get_slot(variable, slot)
                    for slot in self._slot_shapes(variable.shape.as_list())
                }
                weight, next_slots = update(
                    tf.convert_to_tensor(variable),
                    gradient,
                    {slot: tf.convert_to_tensor(value) for slot, value in slots.items()},
                    self._is_decayed(variable_name(variable)),
                )
                writes.append(self._write(variable, weight))
                writes += [self._write(slots[slot], value) for slot, value in next_slots.items()]
            if global_step is None or not self._advances_step:
                return tf.group(writes)
            with tf.control_dependencies([tf.group(writes)]):
                return tf.group(global_step.assign_add(1))

    def _prepare_gradients(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        return gradients

    def _write(self, variable: tf.Variable, value: tf.Tensor) -> tf.Operation:
        write = variable.assign(value, use_locking=self._use_locking, read_value=False)
        return tf.no_op() if write is None else write


def slot_shapes(optimizer: RuleOptimizer, shape: Sequence[int]) -> dict[str, list[int]]:
    """Returns the shape of each slot that the optimizer keeps for a variable of this shape."""
    return optimizer._slot_shapes(list(shape))


def create_slots(
    optimizer: RuleOptimizer, name: str, variable: tf.Variable
) -> dict[str, tf.Variable]:
    """Creates a variable's slots, and returns them under the names that they get in a fresh graph.

    Outside a graph, the names that slots really get depend on what the process did before.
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
