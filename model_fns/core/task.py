"""The interface through which a model is trained, evaluated and used."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature, needed_features
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.row import Row
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.weights import Weight

Prediction = Mapping[str, np.ndarray]
"""One row of what `Task.predict` or `Task.score` returned."""


class Task(abc.ABC):
    """Defines a model: its features, its weights, and the losses and outputs computed from them.

    A subclass must implement `features`, `weights` and `measure`. It sees no optimizer, checkpoint
    or device, so the same task runs in both runtimes and on a TPU.

    `measure`, `predict` and `score` are traced into a graph, perhaps more than once. They get a
    `batch` of tensors, [batch, ...], by feature name, and must read weights from the `context`,
    create no variables, and treat each row independently, since a batch may be split or filled up.
    `encode`, `decode` and `compare` are ordinary Python, and run on the host.
    """

    corpus_metrics: tuple[str, ...] = ()
    """The names of the metrics that `compare` returns. With any, evaluation also runs `predict`."""
    higher_is_better: Mapping[str, bool] = {}
    """Says which way each of the `corpus_metrics` improves, such as `{"wer": False}`."""

    @abc.abstractmethod
    def features(self) -> Mapping[str, Feature]:
        """Returns the type and shape of each array in one example, by name."""

    @abc.abstractmethod
    def weights(self) -> Mapping[str, Weight]:
        """Returns the model's weights, by the names that they have in a checkpoint."""

    @abc.abstractmethod
    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        """Returns a batch's losses and metrics by name. Training minimises the `Loss` entries.

        Their sum is reported as `loss`, so only a task's single `Loss` may have that name.
        """

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Returns outputs by name, each [batch, ...], for a batch without its target features."""
        raise InputError(f"{type(self).__name__} cannot predict: it has no predict() method.")

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Returns scores of the batch's targets by name, each [batch, ...], such as `log_prob`."""
        raise InputError(f"{type(self).__name__} cannot score: it has no score() method.")

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        """Returns a row's features by name. By default, they are the columns of the same names.

        `targets` is False for prediction, when the row may lack the target features.
        """
        return {name: row[name] for name in needed_features(self, targets=targets)}

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        """Converts one row of `predict`'s outputs, as NumPy arrays, to JSON values."""
        return {name: value.tolist() for name, value in prediction.items()}

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, float]:
        """Returns the `corpus_metrics`, such as BLEU, given each row and its decoded prediction."""
        return {}

    def teacher(self) -> Task:
        """Returns the task that runs the teacher in distillation. Override it for a larger one."""
        return self
