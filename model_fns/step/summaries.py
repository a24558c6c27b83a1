"""Reports a training step's scalars to TensorBoard and to the host program."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seqsmith.data import storage
from seqsmith.data.errors import NonFiniteError
from seqsmith.data.tensorflow_internals import default_summary_writer
from seqsmith.model_fns.core.weights import zero_variable
from seqsmith.model_fns.step.steps import StepResult, is_finite_step

DIAGNOSTIC = re.compile(r"learning_rate|tokens|(parameter|.*gradient)_norm(_max)?|activations/.*")
"""The names of a step's scalars that are not its task's losses and metrics."""
_LOCAL_FLUSH_MILLISECONDS = 10_000
_REMOTE_FLUSH_MILLISECONDS = 60_000
_REMOTE_QUEUE = 100_000


class Chunk(NamedTuple):
    """Describes training to the host, after one or more updates.

    Attributes:
        step: The index, from 0, of the last update, or of the first that was not finite.
        scalars: The losses, metrics and diagnostics of that update.
        snapshot: Fetches everything that a checkpoint holds, by name.
        flush_summaries: Stores the summaries that the steps themselves have written, if any.
    """

    step: int
    scalars: dict[str, float]
    snapshot: Callable[[], Mapping[str, np.ndarray]]
    flush_summaries: Callable[[], None] = lambda: None


Observer = Callable[[Chunk], bool]
"""A function that is called between chunks of steps, and returns whether training must stop."""


def require_finite(chunk: Chunk) -> None:
    loss, norm = chunk.scalars["loss"], chunk.scalars["gradient_norm"]
    if not (math.isfinite(loss) and math.isfinite(norm)):
        raise NonFiniteError(
            f"At step {chunk.step} the loss is {loss:.4g} and the gradient norm {norm:.4g}. "
            "No checkpoint holds that update. Lower the learning rate or set optimizer.clip_norm."
        )


def summary_writer(folder: str) -> Any:
    """Returns a writer of an event file. In a bucket it uploads once a minute, or when flushed."""
    if storage.is_local(folder):
        return tf.summary.create_file_writer(folder, flush_millis=_LOCAL_FLUSH_MILLISECONDS)
    # Each flush uploads the whole file, and an object takes only one write a second. A full queue
    # is flushed whatever the time, and the default one holds about one step's scalars.
    return tf.summary.create_file_writer(
        folder, max_queue=_REMOTE_QUEUE, flush_millis=_REMOTE_FLUSH_MILLISECONDS
    )


def write_scalars(writer: Any, step: Any, scalars: Mapping[str, Any]) -> list[tf.Tensor]:
    with default_summary_writer(writer):
        return [tf.summary.scalar(name, value, step=step) for name, value in scalars.items()]


class StepSummaries:
    """Writes the scalars of every `every`-th step and the last, as TPUEstimator's `host_call`."""

    def __init__(
        self, result: StepResult, model_dir: str, *, every: int, train_steps: int | None
    ) -> None:
        self._names = list(result.scalars)
        self._model_dir = model_dir
        self._every = every
        self._train_steps = train_steps
        self._flushes: list[tf.Operation] = []  # Set when TPUEstimator builds the host call.
        values = tf.stack(list(result.scalars.values()))
        self.host_call = self._write, [result.step[None], values[None]]

    def _write(self, steps: tf.Tensor, values: tf.Tensor) -> list[tf.Tensor]:
        # There is a row for each shard, and all rows are equal.
        step = steps[0]
        scalars = dict(zip(self._names, tf.unstack(values[0]), strict=True))
        due = tf.equal(step % self._every, 0) | tf.equal(step + 1, self._train_steps or 0)
        writer = summary_writer(self._model_dir)
        self._flushes.append(writer.flush())
        with tf.summary.record_if(due), tf.name_scope(""):
            return write_scalars(writer, step, scalars)

    def flush(self, session: tf.compat.v1.Session) -> None:
        session.run(self._flushes)


class ChunkHook(tf.compat.v1.train.SessionRunHook):
    """Reports to an observer after each `session.run`, and stops at a step that is not finite.

    Nothing inside a TPU loop can be fetched, so the step leaves its scalars in variables, which
    the hook reads afterwards. They keep the values of the first step that was not finite.
    """

    def __init__(
        self,
        result: StepResult,
        saved: Mapping[str, tf.Variable],
        observer: Observer | None,
        summaries: StepSummaries | None,
    ) -> None:
        self._names = list(result.scalars)
        self._saved = saved
        self._observer = observer
        self._summaries = summaries
        self._step = zero_variable("reported_step", [], tf.int64)
        self._values = zero_variable("reported_scalars", [len(self._names)])
        step, values = self._step.read_value(), self._values.read_value()
        finite = is_finite_step(dict(zip(self._names, tf.unstack(values), strict=True)))
        latest = tf.stack(list(result.scalars.values()))
        self.record = tf.group(
            self._step.assign(tf.where(finite, result.step, step)),
            self._values.assign(tf.where(finite, latest, values)),
        )

    def after_run(self, run_context: Any, run_values: Any) -> None:
        session = run_context.session
        step, values = session.run([self._step, self._values])
        scalars = dict(zip(self._names, values.tolist(), strict=True))
        chunk = Chunk(int(step), scalars, lambda: session.run(self._saved))
        if summaries := self._summaries:
            chunk = chunk._replace(flush_summaries=lambda: summaries.flush(session))
        require_finite(chunk)
        if self._observer and self._observer(chunk):
            run_context.request_stop()
