"""Reports a training step's scalars to TensorBoard and to the host program."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from seqsmith.model_fns.core.weights import zero_variable
from seqsmith.model_fns.step.steps import StepResult, is_finite_step

DIAGNOSTIC = re.compile(r"learning_rate|tokens|(parameter|.*gradient)_norm(_max)?|activations/.*")
"""The names of a step's scalars that are not its task's losses and metrics."""


class NonFiniteError(FloatingPointError):
    """Raised when a loss, gradient or weight is NaN or infinite."""


class Chunk(NamedTuple):
    """Describes training to the host, after one or more updates.

    Attributes:
        step: The index, from 0, of the last update, or of the first that was not finite.
        scalars: The losses, metrics and diagnostics of that update.
        snapshot: Fetches everything that a checkpoint holds, by name.
    """

    step: int
    scalars: dict[str, float]
    snapshot: Callable[[], Mapping[str, np.ndarray]]


Observer = Callable[[Chunk], bool]
"""A function that is called between chunks of steps, and returns whether training must stop."""


def require_finite(chunk: Chunk) -> None:
    loss, norm = chunk.scalars["loss"], chunk.scalars["gradient_norm"]
    if not (math.isfinite(loss) and math.isfinite(norm)):
        raise NonFiniteError(
            f"At step {chunk.step} the loss is {loss:.4g} and the gradient norm {norm:.4g}. "
            "No checkpoint holds that update. Lower the learning rate or set optimizer.clip_norm."
        )


def write_scalars(writer: Any, step: Any, scalars: Mapping[str, Any]) -> list[tf.Tensor]:
    with writer.as_default():
        return [tf.summary.scalar(name, value, step=step) for name, value in scalars.items()]


def summary_host_call(
    result: StepResult, model_dir: str, *, every: int, train_steps: int | None
) -> tuple[Callable[..., Any], list[tf.Tensor]]:
    """Returns a `host_call` that writes the scalars of every `every`-th step and the last."""
    names = list(result.scalars)

    def write(steps: tf.Tensor, values: tf.Tensor) -> list[tf.Tensor]:
        # There is a row for each shard, and all rows are equal.
        step = steps[0]
        scalars = dict(zip(names, tf.unstack(values[0]), strict=True))
        due = tf.equal(step % every, 0) | tf.equal(step + 1, train_steps or 0)
        writer = tf.summary.create_file_writer(model_dir)
        with tf.summary.record_if(due), tf.name_scope(""):
            return write_scalars(writer, step, scalars)

    return write, [result.step[None], tf.stack(list(result.scalars.values()))[None]]


class ChunkHook(tf.compat.v1.train.SessionRunHook):
    """Reports to an observer after each `session.run`, and stops at a step that is not finite.

    Nothing inside a TPU loop can be fetched, so the step leaves its scalars in variables, which
    the hook reads afterwards. They keep the values of the first step that was not finite.
    """

    def __init__(
        self, result: StepResult, saved: Mapping[str, tf.Variable], observer: Observer | None
    ) -> None:
        self._names = list(result.scalars)
        self._saved = saved
        self._observer = observer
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
        require_finite(chunk)
        if self._observer and self._observer(chunk):
            run_context.request_stop()
