"""Defines what the training loop needs from a runtime."""

import abc
from dataclasses import dataclass

from seqsmith.data.examples import Examples
from seqsmith.model_fns.step.summaries import Observer
from seqsmith.model_fns.warm_start import WarmStart
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.runtimes.engine import Devices, Engine


@dataclass(frozen=True)
class Start:
    """Says to start at the checkpoint of `step`, or else from `plan`, or else from scratch."""

    step: int
    checkpoint: str | None
    plan: WarmStart | None


class Runtime(abc.ABC):
    """Runs a job's training steps. The training loop decides when to log, save and stop.

    Attributes:
        writes_summaries: Whether the step itself writes its scalars to TensorBoard.
        engine: Evaluates checkpoints during the run.
    """

    name: str
    writes_summaries: bool
    engine: Engine

    def __init__(self, job: Job, devices: Devices) -> None:
        self.job = job
        self.devices = devices

    @abc.abstractmethod
    def train(self, examples: Examples, start: Start, until: int, observer: Observer) -> None:
        """Trains until the step is `until`, or until the observer says to stop."""

    def agree(self, value: int) -> int:
        """Waits until every worker has given a value, and returns the largest."""
        return value
