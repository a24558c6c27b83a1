"""Runs the training loop of both runtimes: decides when to log, save, evaluate and stop."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from seqsmith.data import disk
from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples
from seqsmith.data.readers import Data
from seqsmith.data.tensorflow_internals import current_device
from seqsmith.model_fns.step.summaries import Chunk
from seqsmith.model_fns.warm_start import WarmStart
from seqsmith.pipeline.checkpoints import history
from seqsmith.pipeline.checkpoints.adapted import AdaptedCheckpoint
from seqsmith.pipeline.checkpoints.model_dir import EVALUATIONS, SAMPLES, ModelDir
from seqsmith.pipeline.inference.outputs import compute_metrics
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes import memory
from seqsmith.pipeline.runtimes.base import Runtime, Start
from seqsmith.pipeline.training.interruptions import Interrupted, Supervisor
from seqsmith.pipeline.training.progress import TrainingProgress
from seqsmith.pipeline.training.run_log import RunLog
from seqsmith.pipeline.training.samples import Sampler
from seqsmith.pipeline.training.starting import initial_model

log = logging.getLogger(__name__)

_DAMAGED_RECORDS = re.compile(r"(truncated|corrupted) record|dataset was expected to contain")


class Validation(NamedTuple):
    """Holds the evaluation data, both as the user gave it and encoded."""

    data: Data
    examples: Examples


class TrainingLoop:
    """Takes a run from `step` to its end. Every worker runs the loop; only the chief writes."""

    def __init__(
        self, runtime: Runtime, folder: ModelDir, step: int, validation: Validation | None
    ) -> None:
        self._runtime = runtime
        self._config = config = runtime.job.config
        self._folder = folder
        self._validation = validation
        self._is_chief = runtime.devices.is_chief
        self._step = step
        self._last = config.train.steps or 0
        self._eval_every = config.eval.every_steps or config.train.save_checkpoints_steps
        self._until = self._last
        self._signal = 0
        self._evaluations = [e for e in folder.read_records(EVALUATIONS) if e["step"] <= step]
        self._supervisor = Supervisor(config.runtime.stall_seconds)
        self._progress = TrainingProgress(step, self._last)
        self._log = RunLog(folder, step)

    def run(self, examples: Examples, plan: WarmStart | None) -> dict[str, Any]:
        # A device scope holds for one thread only, and connecting to a TPU pod enters one.
        first, device = self._step, current_device()

        def work() -> None:
            with tf.device(device or None), contextlib.closing(self._log), _unwrap_input_errors():
                self._train(examples, plan)

        with contextlib.closing(self._progress), disk.plain_errors(self._folder.path):
            self._supervisor.run(work)
        return self._outcome(self._step - first)

    def _train(self, examples: Examples, plan: WarmStart | None) -> None:
        if self._step == 0 and self._config.eval.at_start:
            # The chief must have cleared the folder before another worker writes in it.
            self._runtime.agree(0)
            with initial_model(self._runtime.job, plan, self._folder.path) as model:
                self._evaluate(model)
        if adaptation := self._runtime.job.adaptation:
            # The frozen weights are read from the base, which the chief must have written.
            self._runtime.agree(0)
            plan = plan and plan.without(adaptation.frozen)
        # A crash may have come between a checkpoint and its evaluation.
        self._evaluate_if_due()
        while self._step < self._last:
            if history.out_of_patience(self._evaluations, self._config.eval):
                break
            if self._validation:
                next_evaluation = (self._step // self._eval_every + 1) * self._eval_every
                self._until = min(next_evaluation, self._last)
            if self._step:
                start = Start(self._step, self._folder.checkpoint(self._step), None)
            else:
                start = Start(0, None, plan)
            self._progress.pause()
            with memory.advice_if_exhausted(self._runtime.job, "train"):
                self._runtime.train(examples, start, self._until, self._after_chunk)
            if self._signal:
                raise self._interrupted(self._signal)
            # Estimator takes an input that ends, or any OutOfRangeError, for a normal end.
            if self._step < self._until:
                raise OSError(
                    f"The training input ended at step {self._step}. Check that the disk has room "
                    "and that nothing removes the cache, then run the same command again."
                )
            self._evaluate_if_due()
            if self._is_chief and self._validation:
                self._log.record_duration(self._step)

    def _interrupted(self, signal_number: int) -> Interrupted:
        saved = f"Step {self._step} is saved" if self._step else "No step was made"
        return Interrupted(signal_number, saved)

    def _after_chunk(self, chunk: Chunk) -> bool:
        """Logs and saves whatever is due after some steps. Returns whether to stop."""
        train = self._config.train
        before, self._step = self._step, chunk.step + 1
        self._signal = self._agreed_signal()
        self._progress.update(self._step, chunk.scalars)
        is_logged = _crosses(before - 1, chunk.step, train.log_steps or 1)
        if self._is_chief and (is_logged or self._step == self._last):
            self._log.add_metrics(chunk.step, chunk.scalars)
            if not self._runtime.writes_summaries:
                self._log.add_training_summary(chunk.step, chunk.scalars)
        due = _crosses(before, self._step, train.save_checkpoints_steps)
        if due or self._signal or self._step >= self._until:
            if self._is_chief:
                self._save(chunk)
            # The other workers must not read the checkpoint before it is there.
            self._runtime.agree(0)
            self._supervisor.heartbeat()
        return bool(self._signal)

    def _agreed_signal(self) -> int:
        """Reports progress, and returns the signal that any worker has received, or 0."""
        number = self._runtime.agree(self._supervisor.signal_number)
        self._supervisor.heartbeat()
        return number

    def _save(self, chunk: Chunk) -> None:
        snapshot = chunk.snapshot()
        self._supervisor.heartbeat()
        # A resumed run does not log these steps again, so their records must be stored first.
        self._log.flush()
        chunk.flush_summaries()
        self._folder.save(self._step, snapshot)
        self._supervisor.heartbeat()
        self._log.record_duration(self._step)
        self._rotate()

    def _evaluate_if_due(self) -> None:
        step = self._step
        due = step and (step % self._eval_every == 0 or step >= self._last)
        if self._validation and due and not any(e["step"] == step for e in self._evaluations):
            job, checkpoint = self._runtime.job, self._folder.checkpoint(step)
            model = Model.of_run(job, checkpoint, step)
            if job.adaptation:
                adapted = AdaptedCheckpoint(checkpoint, job.adaptation.base, job.config.lora)
                model = dataclasses.replace(model, adapted=adapted)
            self._evaluate(model)

    def _evaluate(self, model: Model) -> None:
        assert self._validation is not None

        def check_signal() -> None:
            if number := self._agreed_signal():
                raise self._interrupted(number)

        step, engine, sampler = self._step, self._runtime.engine, Sampler(model.job.task)
        with memory.advice_if_exhausted(model.job, "evaluate"):
            engine.load(model)
            metrics = compute_metrics(engine, *self._validation, sampler.observe, check_signal)
        self._supervisor.heartbeat()
        if self._is_chief and (record := sampler.record()):
            self._save_samples(record)
        self._evaluations.append({"step": step, **metrics})
        shown = [f"{name} {value:.4g}" for name, value in metrics.items() if name != "examples"]
        mark = " (best)" if step == self._best_step() else ""
        log.info("Evaluation at step %d%s: %s", step, mark, ", ".join(shown))
        if self._is_chief:
            self._folder.write_records(EVALUATIONS, self._evaluations)
            self._log.add_evaluation_summary(step, metrics)
            self._rotate()

    def _save_samples(self, record: Mapping[str, Any]) -> None:
        """Saves these samples and the best earlier step's. Call before recording this step."""
        best_step = self._best_step()
        kept = [r for r in self._folder.read_records(SAMPLES) if r["step"] == best_step]
        self._folder.write_records(SAMPLES, [*kept, {"step": self._step, **record}])

    def _best(self) -> history.Evaluation | None:
        """Returns the best evaluation that has a checkpoint.

        That is the best of all, unless the run once took the wrong direction for better.
        """
        steps = self._folder.steps()
        return history.best([e for e in self._evaluations if e["step"] in steps], self._config.eval)

    def _best_step(self) -> int | None:
        best = self._best()
        return best["step"] if best else None

    def _rotate(self) -> None:
        self._folder.rotate(self._config.train.keep_checkpoints, self._best_step())

    def _outcome(self, updates: int) -> dict[str, Any]:
        config, stopped_early = self._config.eval, self._step < self._last
        if stopped_early:
            log.warning(
                "Stopped early at step %d: %s has not improved since step %s.%s",
                *(self._step, config.metric, self._best_step()),
                "" if updates else " Nothing was trained. Raise eval.patience to go on.",
            )
        elif not updates:
            log.warning(
                "Nothing was trained: the run is already at step %d, and --train_steps is %d. "
                "Raise it to go on.",
                *(self._step, self._last),
            )
        return {
            "step": self._step,
            "updates": updates,
            "checkpoint": self._folder.checkpoint(self._step),
            "stopped_early": stopped_early,
            "best": self._best(),
        }


@contextlib.contextmanager
def _unwrap_input_errors() -> Iterator[None]:
    """Raises a fault of a step's input, or of its Python code, without TensorFlow's wrapper."""
    try:
        yield
    except tf.errors.OpError as error:
        if found := re.search(rf"\b{InputError.__name__}: (.*)", error.message):
            raise InputError(found[1]) from error
        if _DAMAGED_RECORDS.search(error.message):
            raise OSError(
                "The encoded data in the cache is damaged. Run the same command again, which "
                "rebuilds it."
            ) from error
        raise


def _crosses(before: int, after: int, every: int) -> bool:
    """Returns whether a multiple of `every` lies in (before, after]."""
    return after // every > before // every
