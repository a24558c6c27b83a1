"""What the run policy and the commands need from a runtime."""

import abc
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples
from seqsmith.data.ordering import in_order, sorted_copy
from seqsmith.data.traits import data_traits_of
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.step.summaries import Observer
from seqsmith.model_fns.warm_start import WarmStart
from seqsmith.pipeline.config.sections import Config
from seqsmith.pipeline.jobs.job import Job

_DEFAULT_EVAL_BATCH_SIZE = 16


@dataclass(frozen=True)
class Devices:
    """Where steps run. `strategy` is None in the estimator runtime. Only the chief writes."""

    strategy: tf.distribute.Strategy | None
    replicas: int = 1
    is_chief: bool = True


@dataclass(frozen=True)
class Start:
    """Training goes on from the checkpoint of `step`; at step 0, from `plan` or from scratch."""

    step: int
    checkpoint: str | None
    plan: WarmStart | None


def eval_batch_size(config: Config, replicas: int) -> int:
    """Rows evaluated at once, over all devices. Refuses a training batch that they cannot share."""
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


class Runtime(abc.ABC):
    """Runs a job's steps. It decides nothing, and saves nothing."""

    name: str
    writes_summaries: bool
    """Whether training's scalars reach TensorBoard without the policy's help."""

    def __init__(self, job: Job, devices: Devices) -> None:
        self.job = job
        self.devices = devices
        self.eval_batch_size = eval_batch_size(job.config, devices.replicas)

    @abc.abstractmethod
    def train(self, examples: Examples, start: Start, until: int, observer: Observer) -> None:
        """Updates until `until` updates have been made, or the observer says stop."""

    @abc.abstractmethod
    def measure(
        self, examples: Examples, checkpoint: str, advance: Callable[[int], None]
    ) -> dict[str, float]:
        """The task's losses and metrics over all examples. Calls `advance(rows)` as it goes."""

    def predict(self, examples: Examples, checkpoint: str, *, score: bool) -> Iterator[Prediction]:
        """The task's prediction, or its score, for each example in order."""
        # A TPU's shapes are static, and its hosts cannot read this machine's files.
        if self.job.config.runtime.use_tpu or not data_traits_of(self.job.task).may_reorder:
            yield from self._predict(examples, checkpoint, score)
            return
        with sorted_copy(examples, self.eval_batch_size) as (copy, indices):
            yield from in_order(indices, self._predict(copy, checkpoint, score))

    @abc.abstractmethod
    def _predict(self, examples: Examples, checkpoint: str, score: bool) -> Iterator[Prediction]:
        """The same, from batches of consecutive examples."""

    def agree(self, value: int) -> int:
        """The largest of all workers' values. Waits until each has given one."""
        return value
