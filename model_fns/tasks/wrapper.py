"""A task that trains another one's network in a different way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.row import Row
from seqsmith.data.traits import DataTraits, data_traits_of
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Prediction, Task
from seqsmith.model_fns.core.traits import StepTraits, TaskWithTraits, step_traits_of
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.tasks.base import BuiltInTask


class Wrapper(TaskWithTraits):
    """Forwards every method except `measure` to the task `inner`."""

    def __init__(self, inner: Task) -> None:
        self.inner = inner
        self.corpus_metrics = inner.corpus_metrics
        self.higher_is_better = inner.higher_is_better

    def measure_inner(
        self, context: Context, batch: Batch, factor: tf.Tensor | float
    ) -> dict[str, Mean]:
        """Returns the inner task's losses and metrics, with each loss scaled by `factor`."""
        means: dict[str, Mean] = {}
        for name, mean in self.inner.measure(context, batch).items():
            if isinstance(mean, Loss):
                mean = replace(mean, coefficient=factor * mean.coefficient)
            means["task_loss" if name == "loss" else name] = mean
        return means

    def features(self) -> Mapping[str, Feature]:
        return self.inner.features()

    def weights(self) -> Mapping[str, Weight]:
        return self.inner.weights()

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        return self.inner.predict(context, batch)

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        return self.inner.score(context, batch)

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        return self.inner.encode(row, targets=targets)

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        return self.inner.decode(prediction)

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, float]:
        return self.inner.compare(results)

    def data_traits(self) -> DataTraits:
        return data_traits_of(self.inner)

    def step_traits(self) -> StepTraits:
        return step_traits_of(self.inner)


def _innermost(task: Task) -> Task:
    return _innermost(task.inner) if isinstance(task, Wrapper) else task


def built_in_of(task: Task) -> BuiltInTask | None:
    """Returns the built-in task inside any wrappers, or None for a user's task."""
    inner = _innermost(task)
    return inner if isinstance(inner, BuiltInTask) else None


def can_predict(task: Task) -> bool:
    return type(_innermost(task)).predict is not Task.predict
