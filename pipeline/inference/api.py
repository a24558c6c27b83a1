"""Using a checkpoint: evaluate, predict and score."""

import contextlib
import itertools
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples, encode_in_order, log_summary
from seqsmith.data.readers import Data, FilesConfig, first_rows, skipped_rows
from seqsmith.model_fns.core.task import Task
from seqsmith.pipeline.checkpoints import history
from seqsmith.pipeline.checkpoints.model_dir import EVALUATIONS, ModelDir
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from seqsmith.pipeline.config.parsing import build_config, section_of, typed
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.inference.evaluation import RowObserver, evaluate_checkpoint
from seqsmith.pipeline.jobs.job import Path, TaskChoice
from seqsmith.pipeline.jobs.loading import Model, open_model
from seqsmith.pipeline.jobs.teacher import with_teacher
from seqsmith.pipeline.progress import row_progress
from seqsmith.pipeline.runtimes import memory
from seqsmith.pipeline.runtimes.base import Runtime
from seqsmith.pipeline.runtimes.select import find_devices, make_runtime

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


def evaluate(
    checkpoint: Path,
    data: Data,
    *,
    task: TaskChoice = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """The `checkpoint` used, its `step`, the number of `examples`, and every metric of the task.

    Args:
        checkpoint: A model directory (its best checkpoint, else its newest), a checkpoint
            prefix, a Hugging Face folder or `hf:OWNER/NAME`.
        data: A path, as the commands take it, or a list of dicts.
        task: Needed for a model of your own task, as it was for `train`.
        settings: From `section.key` to value, or from section to a dict of its keys.
    """
    with opened(checkpoint, data, task, settings, purpose="evaluate") as session:
        return session.evaluate()


def predict(
    checkpoint: Path,
    data: Data,
    *,
    task: TaskChoice = None,
    settings: Mapping[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields one prediction for each row, in order. The arguments are `evaluate`'s."""
    with opened(checkpoint, data, task, settings, purpose="predict") as session:
        yield from _with_gaps(session.each_row(score=False), session.data)


def score(
    checkpoint: Path,
    data: Data,
    *,
    task: TaskChoice = None,
    settings: Mapping[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields the score of each row's target, in order. The arguments are `evaluate`'s."""
    with opened(checkpoint, data, task, settings, purpose="score") as session:
        yield from _with_gaps(session.each_row(score=True), session.data)


def _with_gaps(results: Iterator[dict[str, Any]], data: Data) -> Iterator[dict[str, Any]]:
    """With an entry for each skipped row, so that the results stay aligned with the file."""
    done = 0
    for place, reason in skipped_rows(data).items():
        yield from itertools.islice(results, place - done)
        yield {"skipped": reason}
        done = place + 1
    yield from results


def follow(
    model_dir: Path, settings: Mapping[str, Any], evaluate_one: Callable[[str], dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Evaluates a run's newest checkpoint and each later one, until the run has ended."""
    folder = ModelDir(os.fspath(model_dir))
    limit = section_of(RuntimeConfig, typed(settings)).stall_seconds
    log.info("Waiting for checkpoints in %s.", folder.path)
    seen, since = max(folder.steps(), default=1) - 1, time.monotonic()
    while True:
        if later := [step for step in folder.steps() if step > seen]:
            seen = later[0]
            try:
                yield evaluate_one(folder.checkpoint(seen))
            except (InputError, tf.errors.NotFoundError, ValueError):
                if seen in folder.steps():
                    raise
                log.warning("Step %d was rotated away before it could be evaluated.", seen)
            since = time.monotonic()
        elif seen and _has_ended(folder, seen):
            return
        elif limit and time.monotonic() - since > limit:
            raise TimeoutError(f"No new checkpoint for {limit:g} seconds (runtime.stall_seconds).")
        else:
            time.sleep(_POLL_SECONDS)


def _has_ended(folder: ModelDir, step: int) -> bool:
    config = build_config(folder.manifest().settings)
    evaluations = folder.read_records(EVALUATIONS)
    stopped = history.out_of_patience(evaluations, config.eval) and step >= evaluations[-1]["step"]
    return stopped or step >= (config.train.steps or 0)


@dataclass(frozen=True)
class Session:
    """A model with its data encoded. `weights` is the prefix that the runtime restores."""

    model: Model
    runtime: Runtime
    data: Data
    examples: Examples
    weights: str

    def evaluate(self, observe: RowObserver = lambda row, result: None) -> dict[str, Any]:
        metrics = evaluate_checkpoint(
            self.runtime, self.weights, self.data, self.examples, observe=observe
        )
        return {"checkpoint": self.model.name, "step": self.model.step or 0, **metrics}

    def each_row(self, *, score: bool) -> Iterator[dict[str, Any]]:
        task, cut_off = self.model.job.task, 0
        with row_progress("scoring" if score else "predicting", self.examples.count) as advance:
            for output in self.runtime.predict(self.examples, self.weights, score=score):
                result = Task.decode(task, output) if score else task.decode(output)
                cut_off += result.get("cut_off") is True
                advance(1)
                yield result
        if cut_off:
            log.warning(
                "%d outputs were cut off at the length limit: see --max_decode_len.", cut_off
            )


@contextlib.contextmanager
def opened(
    checkpoint: Path,
    data: Data,
    task: TaskChoice,
    settings: Mapping[str, Any] | None,
    *,
    purpose: Literal["evaluate", "predict", "score"],
) -> Iterator[Session]:
    devices = find_devices(section_of(RuntimeConfig, typed(settings)))
    data = section_of(FilesConfig, typed(settings)).read(data)
    model = open_model(checkpoint, task, settings, data)
    job = model.job
    if purpose == "evaluate":
        job, data = with_teacher(job), first_rows(data, job.config.eval.rows)
    with tempfile.TemporaryDirectory(prefix="seqsmith-") as scratch:
        examples = encode_in_order(job.task, data, scratch, purpose)
        log_summary(examples, data)
        memory.require_room(job, devices, examples, purpose)
        weights, names = model.plan.checkpoint, model.plan.assignment_map
        if model.step is None or any(old != new for old, new in names.items()):
            # Estimator restores by exact name, and needs a step.
            weights = os.path.join(scratch, "model.ckpt")
            step = {"global_step": np.zeros([], np.int64)}
            write_tensors(weights, dict(model.weights()) | step)
        yield Session(model, make_runtime(job, devices), data, examples, weights)
