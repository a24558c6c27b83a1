"""Holds one row of a data file, with the place that it came from."""

import functools
import itertools
import math
import numbers
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.formats.numerals import Numerals
from seqsmith.data.formats.text_lines import MAX_ROW_CHARACTERS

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
        copy: Which of the row's training examples is being encoded, counted from 0.
        counts: The (part, whole) pairs that `Row.count` has recorded, by label.
    """

    has_header: bool
    numerals: Numerals | None
    copy: int = 0
    counts: dict[str, tuple[int, int]] = field(default_factory=dict)


class Row(Mapping[str, Any]):
    """A mapping from column name to value. Lookups ignore a header's case and spaces."""

    def __init__(
        self,
        values: Mapping[str, Any],
        place: str,
        *,
        named: bool = True,
        numerals: Numerals | None = None,
    ) -> None:
        self._values = values
        self._state = RowState(named, numerals)
        self.place = place

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, column: object) -> bool:
        return isinstance(column, str) and self._find(column) is not None

    def __getitem__(self, column: str) -> Any:
        key = self._find(column)
        if key is None:
            raise MissingColumn(column, self)
        return self._values[key]

    def _find(self, column: str) -> str | None:
        if column in self._values:
            return column
        matches = [key for key in self._values if _normal_name(key) == _normal_name(column)]
        return matches[0] if len(matches) == 1 else None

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


def column_in(row: Row, name: str, position: int) -> str:
    """Returns `name`; or, if the row has no header, the name of its column at `position`."""
    return name if state_of(row).has_header else LINE_COLUMNS[position]


def checked_row(row: Row | InputError) -> Row:
    """Returns a row, or raises the error that a reader yielded in place of a bad row."""
    if isinstance(row, InputError):
        raise row
    return row


@functools.lru_cache(1000)
def _normal_name(name: object) -> str:
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


class MissingColumn(InputError, KeyError):
    """A row lacks a column. It is also a KeyError, so that `Row.get` works as on any mapping."""

    __str__ = InputError.__str__

    def __init__(self, column: str, row: Row) -> None:
        if state_of(row).has_header:
            found = ", ".join(f"{name!r:.60}" for name in itertools.islice(row, 50))
            flags = "--inputs_column or --targets_column"
            fix = f"It has {found}. Rename one, or name it with {flags}."
        else:
            fix = "Give two line-aligned files, as INPUTS,TARGETS."
        super().__init__(f"{row.place}: no column {column!r}. {fix}")
