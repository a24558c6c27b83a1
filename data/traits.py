"""What a task may ask of the data layer, beyond its features and its `encode` method."""

import abc
from collections.abc import Callable
from dataclasses import dataclass

from seqsmith.data.row import Row
from seqsmith.data.streams import Stream


@dataclass(frozen=True, kw_only=True)
class DataTraits:
    """How a task's rows are encoded and batched. A user's task has the defaults.

    Attributes:
        stream: If set, the rows are joined into one corpus, and `measure` gets its blocks in order.
        copies: Returns how many training examples to encode from a row.
        cache_key: Changes whenever `encode` might. With None, each run encodes its data again.
        scored_text: Which text is scored, such as `targets`. Scoring fails if it was truncated.
        packing_refusal: Why a row cannot hold several examples, or None if it can.
        may_reorder: Whether rows may be sorted by length for prediction. Sampling forbids it.
    """

    stream: Stream | None = None
    copies: Callable[[Row], int] = lambda row: 1
    cache_key: str | None = None
    scored_text: str | None = None
    packing_refusal: str | None = "only the built-in seq2seq task keeps the examples of a row apart"
    may_reorder: bool = False


class HasDataTraits(abc.ABC):
    @abc.abstractmethod
    def data_traits(self) -> DataTraits: ...


def data_traits_of(task: object) -> DataTraits:
    return task.data_traits() if isinstance(task, HasDataTraits) else DataTraits()
