"""Holds one row of a data file, with the place that it came from."""

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.formats.numerals import Numerals
from seqsmith.data.formats.text_lines import MAX_ROW_CHARACTERS
from seqsmith.data.nested import ABSENT, find, is_conversation, paths_in

LINE_COLUMNS = ("inputs", "targets")


class Integers(list[int]):
    """The int64 feature of a TFRecord. Unlike numbers in a text file, it is never read as text."""


class FailedFormula(str):
    """What a workbook's cell shows in place of a value, such as `#N/A`."""


@dataclass
class RowState:
    """What Seqsmith keeps about a row, beyond what users may rely on.

    Attributes:
        has_header: False for a row of plain text files, whose columns have no names.
        numerals: Reads the numbers of the row's file.
        classes: The names that the file gives the classes of a column, by its dotted path.
        advice: What else the user can do if a column is missing.
        copy: Which of the row's training examples is being encoded, counted from 0.
        counts: The (part, whole) pairs that `Row.count` has recorded, by label.
    """

    has_header: bool
    numerals: Numerals | None
    classes: Mapping[str, tuple[str, ...]]
    advice: str
    copy: int = 0
    counts: dict[str, tuple[int, int]] = field(default_factory=dict)


class Row(Mapping[str, Any]):
    """A mapping from column name to value. Lookups ignore a header's case and spaces.

    A dotted path, such as `translation.en` or `messages.-1.content`, reaches a nested value.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        place: str,
        *,
        named: bool = True,
        numerals: Numerals | None = None,
        classes: Mapping[str, tuple[str, ...]] | None = None,
        advice: str = "",
    ) -> None:
        self._values = values
        self._state = RowState(named, numerals, classes or {}, advice)
        self.place = place

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, column: object) -> bool:
        return isinstance(column, str) and find(self._values, column) is not ABSENT

    def __getitem__(self, column: str) -> Any:
        value = find(self._values, column)
        if value is ABSENT:
            raise MissingColumn(column, self)
        return value

    def texts(self, column: str) -> list[str]:
        """Returns a column's value, or each item of a list, as a string. Numbers count as text."""
        value = self[column]
        items = value if isinstance(value, list | tuple) else [value]
        if not items:
            raise self.error(f"column {column!r} is an empty list. Fill it or remove the row.")
        return [self._as_text(item, column) for item in items]

    def text(self, column: str) -> str:
        """Returns a column's text. A list of sentences is joined with spaces."""
        return " ".join(self.texts(column))

    def number(self, column: str) -> float:
        """Returns a column's value as a finite number, even if it was written as text."""
        value = self[column]
        reason = "not a finite number such as 1.5. Fix or remove the row"
        is_text = isinstance(value, str)
        try:
            number = (self._state.numerals or Numerals()).read(value) if is_text else float(value)
        except (TypeError, ValueError, OverflowError) as error:
            number = math.nan
            reason = str(error) if is_text else reason
        if not math.isfinite(number):
            shown = "null or NaN" if value is None else f"{value!r:.60}"
            raise self.error(f"column {column!r} holds {shown}, {reason}.")
        return number

    def _as_text(self, item: Any, column: str) -> str:
        if isinstance(item, Mapping) and item:
            inner = next(paths_in(self[column], column))
            fix = _advice_on_turns(self) or f"Name a value in it, such as {inner!r:.60}."
            raise self.error(f"column {column!r} holds nested values, not text. {fix}")
        found = None
        if item is None or (isinstance(item, numbers.Real) and item != item):
            found = "null or NaN"
        elif isinstance(item, FailedFormula):
            found = f"the spreadsheet's error {item}"
        elif isinstance(item, bool) or not isinstance(item, str | bytes | numbers.Real | Decimal):
            found = f"a value of type {type(item).__name__}"
        if found:
            raise self.error(f"column {column!r} holds {found}, not text. Fix or remove the row.")
        try:
            text = item.decode() if isinstance(item, bytes) else str(item)
            text.encode()
        except UnicodeError:
            raise self.error(f"column {column!r} is not valid Unicode text.") from None
        if len(text) > MAX_ROW_CHARACTERS:
            raise self.error(
                f"column {column!r} is longer than the limit of {MAX_ROW_CHARACTERS:,} "
                "characters. Split it up."
            )
        return text

    def count(self, label: str, part: int, of: int = 1) -> None:
        """Adds to a rate that is reported for the whole file, such as that of truncated rows."""
        self._state.counts[label] = (int(part), of)

    def error(self, problem: str) -> InputError:
        """Returns an error that names this row's file and line, for the caller to raise."""
        return InputError(f"{self.place}: {problem}")


def state_of(row: Row) -> RowState:
    return row._state


def fresh_copy(row: Row) -> Row:
    """Returns the row as its reader made it, without what encoding has recorded on it."""
    state = state_of(row)
    return Row(
        row._values,
        row.place,
        named=state.has_header,
        numerals=state.numerals,
        classes=state.classes,
        advice=state.advice,
    )


def class_names(row: Row, column: str) -> tuple[str, ...]:
    """Returns the names that the row's file gives the classes in a column, or () if it has none.

    Such a column holds an index into the names, or a list of them. There, -1 means no label.
    """
    names = find(state_of(row).classes, column)
    return names if isinstance(names, tuple) else ()


def column_in(row: Row, name: str, position: int) -> str:
    """Returns `name`; or, if the row has no header, the name of its column at `position`."""
    return name if state_of(row).has_header else LINE_COLUMNS[position]


def checked_row(row: Row | InputError) -> Row:
    """Returns a row, or raises the error that a reader yielded in place of a bad row."""
    if isinstance(row, InputError):
        raise row
    return row


def _advice_on_turns(row: Row) -> str:
    """Returns how to read the row's conversation, or "" if it holds none."""
    column = next((name for name, value in row.items() if is_conversation(value)), None)
    if column is None:
        return ""
    text = "content" if "content" in row[column][0] else "value"
    return (
        f"{column!r} is a conversation. Name its turns by position, as in --inputs_column "
        f"{column}.-2.{text} --targets_column {column}.-1.{text} for the last two. To use more "
        "turns, flatten each conversation into rows with the texts 'inputs' and 'targets'."
    )


class MissingColumn(InputError, KeyError):
    """A row lacks a column. It is also a KeyError, so that `Row.get` works as on any mapping."""

    __str__ = InputError.__str__

    def __init__(self, column: str, row: Row) -> None:
        if state_of(row).has_header:
            paths = (x for name, value in row.items() for x in paths_in(value, str(name)))
            found = ", ".join(f"{path!r:.60}" for path in itertools.islice(paths, 50))
            usual = "Rename one, or name it with --inputs_column or --targets_column."
            fix = f"It has {found}. {_advice_on_turns(row) or usual} {state_of(row).advice}".strip()
        else:
            fix = "Give two line-aligned files, as INPUTS,TARGETS."
        super().__init__(f"{row.place}: no column {column!r}. {fix}")
