"""`tf.contrib.distribute.MirroredStrategy`, which could be given a number of GPUs."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


class MirroredStrategy(tf.compat.v1.distribute.MirroredStrategy):
    def __init__(
        self,
        devices: Sequence[str] | None = None,
        num_gpus: int | None = None,
        num_gpus_per_worker: int | None = None,
        cross_device_ops: Any = None,
        auto_shard_dataset: bool = False,
        cross_tower_ops: Any = None,
    ) -> None:
        if auto_shard_dataset:
            raise NotImplementedError(
                "auto_shard_dataset is not provided. Call dataset.shard in the input_fn."
            )
        count = num_gpus_per_worker if num_gpus is None else num_gpus
        if count is not None:
            if devices is not None:
                raise ValueError("MirroredStrategy got both devices and num_gpus. Pass only one.")
            devices = [f"/device:GPU:{index}" for index in range(count)] or ["/device:CPU:0"]
        super().__init__(devices, cross_device_ops or cross_tower_ops)
