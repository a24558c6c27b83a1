"""State that a task carries from one batch to the next, for each row of the global batch.

TPUEstimator has no per-replica variables, so every replica holds all rows.
"""

from collections.abc import Mapping

import tensorflow as tf

from seqsmith.data.features import EXAMPLE_WEIGHT, Batch
from seqsmith.data.streams import STREAM_START
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import CARRIED, zero_variable
from seqsmith.model_fns.step.shards import Shard


def create_carried(task: Task, rows: int, *, saved: bool) -> dict[str, tf.Variable]:
    """Creates the state's variables, [rows, ...]. Training saves them, and evaluation does not."""
    return {
        CARRIED + name: zero_variable(CARRIED + name, (rows, *shape), saved=saved)
        for name, shape in step_traits_of(task).carried_shapes.items()
    }


class CarriedState:
    """Reads and writes one shard's rows of the state during one step.

    `previous` holds what the last step stored, to add to the batch, with zeros where streams start.
    """

    def __init__(self, variables: Mapping[str, tf.Variable], batch: Batch, shard: Shard) -> None:
        self._variables = {name: x for name, x in variables.items() if name.startswith(CARRIED)}
        self._shard = shard
        self.previous = {}
        for name, variable in self._variables.items():
            own = tf.convert_to_tensor(variable)
            rows = shape_of(batch[EXAMPLE_WEIGHT])[0]
            self._own_rows = shard.number * rows + tf.range(rows)
            if batch[EXAMPLE_WEIGHT].shape[0] != variable.shape[0]:
                own = tf.gather(own, self._own_rows)
            starts = tf.cast(batch.get(STREAM_START, False), tf.bool)
            starts = tf.reshape(starts, [-1] + [1] * (own.shape.rank - 1))
            self.previous[name] = tf.ensure_shape(tf.where(starts, 0.0, own), own.shape)

    def store(self, next_state: Mapping[str, tf.Tensor]) -> list[tf.Operation]:
        """Stores this shard's rows, together with those of the other shards."""
        writes = []
        for name, variable in self._variables.items():
            value = next_state[name]
            if value.shape[0] != variable.shape[0]:
                scattered = tf.math.unsorted_segment_sum(value, self._own_rows, variable.shape[0])
                value = self._shard.sum(scattered)
            with tf.control_dependencies([self.previous[name]]):
                writes.append(variable.assign(value, read_value=False))
        return [write for write in writes if write is not None]
