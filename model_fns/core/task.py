"""What a job must say about itself to be trained, evaluated and used."""

import abc
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature, needed_features
from seqsmith.data.row import Row
from seqsmith.data.streams import Stream
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.weights import ExternalWeights, Weight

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

    def _borrowed(self) -> ExternalWeights | None:
        """Weights that `measure` needs beside its own."""
        return None

    def _stream(self) -> Stream | None:
        """If not None, `measure` gets the blocks of a corpus, each row's in order."""
        return None

    def _carried(self) -> Mapping[str, tuple[int, ...]]:
        """The shape, for one row, of each float32 state that goes from step to step.

        `measure` finds it in its batch under `CARRIED + name`, and leaves the next value in
        `context._kept[name]`. No gradient passes between steps.
        """
        return {}

    def _limits(self) -> Mapping[str, tuple[float, float]]:
        """The range to which each of these weights is clamped after an update."""
        return {}

    def _second_rule(self) -> tuple[str, float] | None:
        """A scope whose weights are trained by an Adam of their own, and its learning rate."""
        return None

    def _why_not_on_tpu(self) -> str | None:
        return None

    def _scored(self) -> str | None:
        """What `score` refuses to cut short, by its name in a row's count of `NAME truncated`."""
        return None

    def _copies(self, row: Row) -> int:
        """How many training examples `encode` makes of this row, as `row._copy` counts up."""
        return 1

    def _optional_scopes(self) -> tuple[str, ...]:
        """Heads that start anew in training if a checkpoint has none of their weights."""
        return ()

    def _token_features(self) -> list[str]:
        """Those whose entries, zeros aside, count as tokens in the logs."""
        return [name for name, feature in self.features().items() if feature.padded]

    def _why_not_packed(self) -> str | None:
        """None if `measure` can take rows that hold several examples."""
        return "only the built-in seq2seq task keeps the examples of a row apart"

    def _may_reorder(self) -> bool:
        """Whether a row's prediction is the same at any place. Not if it draws random numbers."""
        return False

    def _encoding_key(self) -> str | None:
        """Changes whenever `encode` might. None has the data encoded anew for each run."""
        return None
