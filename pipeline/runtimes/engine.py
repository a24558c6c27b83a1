"""Defines the interface between inference and whatever computes a model's outputs."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples
from seqsmith.data.features import Batch
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.task import Prediction
from seqsmith.pipeline.config.sections import Config
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model

_DEFAULT_EVAL_BATCH_SIZE = 16


@dataclass(frozen=True)
class Devices:
    """Says where steps run.

    Attributes:
        strategy: None unless `tf.distribute` runs them.
        is_chief: Whether this worker is the one that writes files.
        is_serving: Whether the model stays in this process's memory to answer many calls.
    """

    strategy: tf.distribute.Strategy | None
    replicas: int = 1
    is_chief: bool = True
    is_serving: bool = False


class Engine(abc.ABC):
    """Runs a job's task on encoded examples, `batch_size` at a time.

    Encoding and sorting the rows, and decoding the outputs, are left to `pipeline.inference`.
    """

    def __init__(self, job: Job, devices: Devices) -> None:
        self.job = job
        self.devices = devices
        self.batch_size = eval_batch_size(job.config, devices.replicas)

    @classmethod
    @abc.abstractmethod
    def suits(cls, job: Job, devices: Devices) -> bool:
        """Returns whether this engine can run the job. The first of `ENGINES` that can is used."""

    @abc.abstractmethod
    def load(self, model: Model) -> None:
        """Takes the weights that the following calls use. Training calls it for each checkpoint."""

    @abc.abstractmethod
    def predict(self, examples: Examples, *, score: bool) -> Iterator[Prediction]:
        """Yields the output of the task's `predict`, or its `score`, for each example in order."""

    def measure(self, examples: Examples, advance: Callable[[int], None]) -> dict[str, float]:
        """Returns the task's losses and metrics. Calls `advance(rows)` after each batch."""
        raise InputError(f"{type(self).__name__} predicts and scores, but cannot evaluate.")


def rows_of_batch(outputs: Batch, count: int) -> Iterator[Prediction]:
    """Yields the first `count` rows of a batch of outputs, as NumPy arrays."""
    arrays = {name: output.numpy() for name, output in outputs.items()}
    for row in range(count):
        yield {name: array[row] for name, array in arrays.items()}


def eval_batch_size(config: Config, replicas: int) -> int:
    """Returns the rows that all devices evaluate at once. Refuses a batch they cannot share."""
    train, wanted = config.train, config.eval.batch_size or _DEFAULT_EVAL_BATCH_SIZE
    if train.model_dir:
        if train.batch_size % replicas:
            raise InputError(
                f"A batch of {train.batch_size} cannot be shared among {replicas} devices. "
                f"Make --batch_size a multiple of {replicas}."
            )
        at_once = min(train.batch_size, replicas * (train.micro_batch_size or train.batch_size))
        wanted = config.eval.batch_size or at_once
    # Results do not depend on this size, so it can be rounded up.
    return wanted + -wanted % replicas
