"""Which columns a built-in task reads, and how it reads them as text or as token ids."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from seqsmith.data.row import Integers, Row, class_names, column_in
from seqsmith.data.settings import Section, setting
from seqsmith.data.vocabulary import EOS, PAD, Vocabulary
from seqsmith.model_fns.decoding.config import MAX_LENGTH

Content = str | tuple[int, ...]
"""A text, or the token ids of a record without their padding."""


class Target(NamedTuple):
    """Names the kind of target that a task learns, with a function of (row, column) to read one."""

    kind: Literal["text", "label", "number", "token labels", "labels", "tags", "answer"]
    read: Callable[[Row, str], Content | float | tuple[str, ...] | None]


@dataclass(frozen=True, kw_only=True)
class DataConfig(Section):
    """Which columns hold the text, and how much of it is kept."""

    section = "data"

    inputs_column: str = setting("inputs", "Column of the text to read. A list is joined.")
    targets_column: str = setting(
        "targets", "Column of the label or the target text. A list is several references."
    )
    pair_column: str | None = setting(None, "Column of a second text, for an encoder's tasks.")
    weight_column: str | None = setting(None, "Column of a factor for each example's loss.")
    prefix: str = setting("", "Text put before every input, such as 'summarize: '.")
    max_input_len: int = setting(512, "Tokens kept of an input.", least=2, most=MAX_LENGTH)
    max_target_len: int = setting(128, "Tokens kept of a target.", least=2, most=MAX_LENGTH)

    def inputs_in(self, row: Row) -> str:
        """Returns this row's name for the input column. Plain text files have no header."""
        return column_in(row, self.inputs_column, 0)

    def targets_in(self, row: Row) -> str:
        return column_in(row, self.targets_column, 1)


def is_blank(row: Row, column: str) -> bool:
    """Returns whether a row lacks the column, or holds null, NaN or only spaces in it."""
    value = row.get(column)
    if isinstance(value, str | bytes):
        return not value.strip()
    if isinstance(value, float):
        return math.isnan(value)
    # A file that names its classes numbers them from 0, and marks a row without one as -1.
    return value is None or (bool(class_names(row, column)) and value == -1)


def whole_numbers(row: Row, column: str, below: int) -> list[int]:
    """Returns a column as a list of integers, and checks that each is from 0 to `below` - 1."""
    value = row[column]
    items = list(value) if isinstance(value, list | tuple) else [value]
    if stray := [x for x in items if not (isinstance(x, int) and 0 <= x < below)]:
        raise row.error(
            f"column {column!r} holds {stray[0]!r:.40}, not a whole number from 0 to {below - 1}. "
            "Use the vocabulary and lengths that the records were made with."
        )
    return items


class TextPair:
    """Reads a row's input and targets as text (no prefix) or as ids (no end-of-sequence)."""

    def __init__(self, row: Row, config: DataConfig, vocabulary: Vocabulary) -> None:
        self._row = row
        self._prefix = config.prefix
        self._vocabulary = vocabulary
        self._inputs, self._targets = config.inputs_in(row), config.targets_in(row)
        self._has_ids = has_ids(row, config)

    def input_text(self) -> str:
        if self._has_ids:
            return self._vocabulary.decode(self._ids(self._inputs))
        return self._row.text(self._inputs)

    def references(self) -> list[str]:
        if self._has_ids:
            return [self._vocabulary.decode(self._ids(self._targets))]
        return self._row.texts(self._targets)

    def input_ids(self) -> list[int]:
        if self._has_ids:
            return self._vocabulary.encode(self._prefix) + self._ids(self._inputs)
        return self._vocabulary.encode(self._prefix + self.input_text())

    def target_ids(self) -> list[int]:
        """Returns the ids of the first reference."""
        if self._has_ids:
            return self._ids(self._targets)
        return self._vocabulary.encode(self.references()[0])

    def _ids(self, column: str) -> list[int]:
        value, size = self._row[column], self._vocabulary.size
        if not isinstance(value, Integers | int):
            raise self._row.error(f"column {column!r} must hold token ids, as the other one does.")
        ids = without_padding([value] if isinstance(value, int) else list(value))
        if PAD in ids or EOS in ids:
            raise self._row.error(
                f"column {column!r} goes on after padding or end-of-sequence. "
                "Generate the records without packing."
            )
        if outside := [i for i in ids if not 0 <= i < size]:
            raise self._row.error(
                f"column {column!r} holds the id {outside[0]}, but the vocabulary has {size}. "
                "Use the one that the records were made with."
            )
        return ids


def without_padding(ids: list[int]) -> list[int]:
    """Removes end-of-sequence and padding from the end of the list, and returns it."""
    while ids and ids[-1] in (PAD, EOS):
        ids.pop()
    return ids


def has_ids(row: Row, config: DataConfig) -> bool:
    columns = config.inputs_in(row), config.targets_in(row)
    return any(isinstance(row.get(column), Integers) for column in columns)
