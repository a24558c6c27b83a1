"""Runs the training loop of both runtimes: decides when to log, save, evaluate and stop."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples
from seqsmith.data.readers import Data
from seqsmith.model_fns.step.summaries import Chunk, write_scalars
from seqsmith.model_fns.warm_start import WarmStart
from seqsmith.pipeline.checkpoints import history
from seqsmith.pipeline.checkpoints.model_dir import EVALUATIONS, METRICS, SAMPLES, ModelDir
from seqsmith.pipeline.inference.outputs import compute_metrics
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.progress import TrainingProgress
from seqsmith.pipeline.runtimes.base import Runtime, Start
from seqsmith.pipeline.training.interruptions import Interrupted, Supervisor
from seqsmith.pipeline.training.samples import Sample, Sampler

log = logging.getLogger(__name__)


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
        self._pending_metrics: list[dict[str, Any]] = []
        self._writers: dict[str, Any] = {}
        self._supervisor = Supervisor(config.runtime.stall_seconds)
        self._progress = TrainingProgress(step, self._last)
        self._open_outputs = contextlib.ExitStack()
        self._open_outputs.callback(self._progress.close)

    def run(self, examples: Examples, plan: WarmStart | None) -> dict[str, Any]:
        first = self._step
        with self._supervisor.watching(), _unwrap_input_errors(), self._open_outputs:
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
                self._runtime.train(examples, start, self._until, self._after_chunk)
                if self._signal:
                    raise Interrupted(self._signal, self._step)
                self._evaluate_if_due()
        return self._outcome(self._step - first)

    def _after_chunk(self, chunk: Chunk) -> bool:
        """Logs and saves whatever is due after some steps. Returns whether to stop."""
        train = self._config.train
        before, self._step = self._step, chunk.step + 1
        self._supervisor.heartbeat()
        self._progress.update(self._step, chunk.scalars)
        self._signal = self._runtime.agree(self._supervisor.signal_number)
        is_logged = _crosses(before - 1, chunk.step, train.log_steps or 1)
        if self._is_chief and (is_logged or self._step == self._last):
            self._log(chunk)
        due = _crosses(before, self._step, train.save_checkpoints_steps)
        if due or self._signal or self._step >= self._until:
            if self._is_chief:
                self._flush_metrics()
                self._folder.save(self._step, chunk.snapshot())
                self._rotate()
            # The other workers must not read the checkpoint before it is there.
            self._runtime.agree(0)
            self._supervisor.heartbeat()
        return bool(self._signal)

    def _log(self, chunk: Chunk) -> None:
        self._pending_metrics.append({"step": chunk.step, **chunk.scalars})
        if not self._runtime.writes_summaries:
            self._write_summary(self._folder.path, chunk.step, chunk.scalars)
        # An object store rewrites a whole file to append to it, so we wait for a save there.
        if files.is_local(self._folder.path):
            self._flush_metrics()

    def _flush_metrics(self) -> None:
        if self._pending_metrics:
            self._folder.append_records(METRICS, self._pending_metrics)
            self._pending_metrics.clear()

    def _write_summary(self, folder: str, step: int, scalars: Mapping[str, float]) -> None:
        if folder not in self._writers:
            self._writers[folder] = tf.summary.create_file_writer(folder, flush_millis=10_000)
            self._open_outputs.callback(self._writers[folder].close)
        write_scalars(self._writers[folder], step, scalars)

    def _evaluate_if_due(self) -> None:
        step, validation = self._step, self._validation
        due = step and (step % self._eval_every == 0 or step >= self._last)
        if not validation or not due or any(e["step"] == step for e in self._evaluations):
            return

        def check_signal() -> None:
            self._supervisor.heartbeat()
            if number := self._runtime.agree(self._supervisor.signal_number):
                raise Interrupted(number, step)

        job, engine = self._runtime.job, self._runtime.engine
        engine.load(Model.of_run(job, self._folder.checkpoint(step), step))
        sampler = Sampler(job.task)
        metrics = compute_metrics(engine, *validation, sampler.observe, check_signal)
        if self._is_chief and sampler.samples:
            self._save_samples(sampler.samples)
        self._evaluations.append({"step": step, **metrics})
        shown = [f"{name} {value:.4g}" for name, value in metrics.items() if name != "examples"]
        mark = " (best)" if step == self._best_step() else ""
        log.info("Evaluation at step %d%s: %s", step, mark, ", ".join(shown))
        if self._is_chief:
            self._folder.write_records(EVALUATIONS, self._evaluations)
            self._write_summary(self._folder.file("eval"), step, metrics)
            self._writers[self._folder.file("eval")].flush()
            self._rotate()

    def _save_samples(self, samples: list[Sample]) -> None:
        """Saves these samples and the best earlier step's. Call before recording this step."""
        best_step = self._best_step()
        kept = [r for r in self._folder.read_records(SAMPLES) if r["step"] == best_step]
        self._folder.write_records(SAMPLES, [*kept, {"step": self._step, "rows": samples}])

    def _best_step(self) -> int | None:
        best = history.best(self._evaluations, self._config.eval)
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
            "best": history.best(self._evaluations, config),
        }


@contextlib.contextmanager
def _unwrap_input_errors() -> Iterator[None]:
    """Raises an `InputError` from Python code inside a step without TensorFlow's long wrapper."""
    try:
        yield
    except tf.errors.OpError as error:
        if found := re.search(rf"\b{InputError.__name__}: (.*)", error.message):
            raise InputError(found[1]) from error
        raise


def _crosses(before: int, after: int, every: int) -> bool:
    """Returns whether a multiple of `every` lies in (before, after]."""
    return after // every > before // every
