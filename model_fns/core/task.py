"""What a job must say about itself to be trained, evaluated and used."""

import abc
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature, needed_features
from seqsmith.data.row import Row
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.weights import Weight

Prediction = Mapping[str, np.ndarray]
"""One row of what `Task.predict` or `Task.score` returned."""


class Task(abc.ABC):
    """Features, weights, and functions of the two. It sees no optimizer, checkpoint or device.

    Only `features`, `weights` and `measure` are required.
    """

    corpus_metrics: tuple[str, ...] = ()
    """The names of what `compare` returns. If there are any, evaluation also predicts."""

    @abc.abstractmethod
    def features(self) -> Mapping[str, Feature]:
        """The arrays that make up one example."""

    @abc.abstractmethod
    def weights(self) -> Mapping[str, Weight]:
        """The model's variables, under their checkpoint names."""

    @abc.abstractmethod
    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        """Losses and metrics by name. Training minimises the sum of the `Loss` entries."""

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Outputs for a batch without its targets. Each has the batch as its first axis."""
        raise InputError(f"{type(self).__name__} cannot predict: it has no predict() method.")

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Like `predict`, but about the given targets."""
        raise InputError(f"{type(self).__name__} cannot score: it has no score() method.")

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        """A row's features, on the host. By default, the columns of the same names."""
        return {name: row[name] for name in needed_features(self, targets=targets)}

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        """One row of `predict`'s output as JSON values, on the host."""
        return {name: value.tolist() for name, value in prediction.items()}

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, float]:
        """The `corpus_metrics`, from every row and its decoded prediction, on the host."""
        return {}

    def teacher(self) -> "Task":
        """The task whose weights a teacher's checkpoint holds, if this one is distilled."""
        return self
