"""What a task may ask of the data layer, beyond its features and its `encode` method."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from seqsmith.data.features import RowEncoder
from seqsmith.data.row import Row
from seqsmith.data.streams import Stream
from seqsmith.data.vocabulary import Vocabulary

Purpose = Literal["train", "evaluate", "predict", "score"]


class WrittenText(NamedTuple):
    """Gives the text of a row that the model learns to write, and the vocabulary to write it in."""

    read: Callable[[Row], str]
    vocabulary: Vocabulary


class RowWindows(abc.ABC):
    """One row as several examples, such as the overlapping parts of a long text.

    It is made once to encode the row, and again to join the outputs, so it must depend on nothing
    but the row and the purpose.
    """

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of windows, which is at least 1."""

    @abc.abstractmethod
    def encode(self) -> Sequence[Mapping[str, Any]]:
        """Returns the features of each window."""

    @abc.abstractmethod
    def join(self, outputs: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Any]:
        """Returns the row's prediction as JSON values, given each window's output of `predict`."""

    @abc.abstractmethod
    def join_scores(self, outputs: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Any]:
        """Returns the row's score as JSON values, given each window's output of `score`."""


@dataclass(frozen=True, kw_only=True)
class DataTraits:
    """How a task's rows are encoded and batched. A user's task has the defaults.

    Attributes:
        stream: If set, the rows are joined into one corpus, and `measure` gets its blocks in order.
        copies: Returns how many training examples to encode from a row.
        windows: If set, splits each row, and takes the place of the task's `encode` and `decode`.
        examples: If set, encodes each row in place of `windows` and the task's `encode`.
        cache_key: Changes whenever `encode` might. With None, each run encodes its data again.
        scored_text: Which text is scored, such as `targets`. Scoring fails if it was truncated.
        written_text: If set, encoding warns of its characters that the model could never write.
        packing_refusal: Why a row cannot hold several examples, or None if it can.
        may_reorder: Whether rows may be sorted by length for prediction. Sampling forbids it.
    """

    stream: Stream | None = None
    copies: Callable[[Row], int] = lambda row: 1
    windows: Callable[[Row, Purpose], RowWindows] | None = None
    examples: Callable[[Row, Purpose], Sequence[Mapping[str, Any]]] | None = None
    cache_key: str | None = None
    scored_text: str | None = None
    written_text: WrittenText | None = None
    packing_refusal: str | None = "only the built-in seq2seq task keeps the examples of a row apart"
    may_reorder: bool = False


class HasDataTraits(abc.ABC):
    @abc.abstractmethod
    def data_traits(self) -> DataTraits: ...


def data_traits_of(task: object) -> DataTraits:
    return task.data_traits() if isinstance(task, HasDataTraits) else DataTraits()


def row_encoder(task: RowEncoder, purpose: Purpose) -> Callable[[Row], Sequence[Mapping[str, Any]]]:
    """Returns a function that gives the features of each of a row's windows, or of all of it."""
    if examples := data_traits_of(task).examples:
        return lambda row: examples(row, purpose)
    if windows := data_traits_of(task).windows:
        return lambda row: windows(row, purpose).encode()
    return lambda row: [task.encode(row, targets=purpose != "predict")]
