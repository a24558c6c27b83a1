"""One data-parallel replica, under `tf.distribute` or under TPUEstimator."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from seqsmith.data.tensorflow_internals import tpu_replica_id
from seqsmith.optimizers.rule import sum_over_replicas


class Shard(NamedTuple):
    """Holds a replica's index, a function that sums over replicas, and one to wrap an optimizer."""

    number: tf.Tensor | int
    sum: Callable[[tf.Tensor], tf.Tensor]
    wrap: Callable[[Any], Any]

    @classmethod
    def of_strategy(cls) -> "Shard":
        """Returns the current or only replica of `tf.distribute`, whose optimizers do the sum."""
        number = tf.distribute.get_replica_context().replica_id_in_sync_group
        return cls(number, lambda x: sum_over_replicas([x])[0], lambda optimizer: optimizer)

    @classmethod
    def of_tpu_estimator(cls) -> "Shard":
        tpu = tf.compat.v1.tpu
        # Each shard's gradient is already divided by the weight of the global batch.
        wrap = functools.partial(
            tpu.CrossShardOptimizer, reduction=tf.compat.v1.losses.Reduction.SUM
        )
        return cls(tpu_replica_id(), tpu.cross_replica_sum, wrap)
