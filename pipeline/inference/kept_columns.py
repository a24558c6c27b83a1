"""Copies columns of each row into its result, so that the two can be joined afterwards."""

import dataclasses
import datetime
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, SkipBadRows, map_rows, read_rows
from seqsmith.data.row import Row

_COLUMNS_SHOWN = 50


def require_columns(data: Data, columns: Sequence[str]) -> None:
    """Reads all of the data. A row that lacks one of the columns is a bad row."""

    def check(row: Row) -> None:
        for column in columns:
            if column not in row:
                found = ", ".join(f"{name!r:.60}" for name in itertools.islice(row, _COLUMNS_SHOWN))
                raise row.error(
                    f"no column {column!r}, which --keep_columns names. It has {found}."
                )

    if isinstance(data, SkipBadRows) and "skipped" in columns:
        raise _clash("skipped")
    for _ in map_rows(check, data):
        pass


def with_columns(
    results: Iterator[dict[str, Any]], data: Data, columns: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Yields each row's columns and then its result. `results` has the skipped rows too.

    Only the task's first result tells its keys, so nothing is yielded until that has come.
    """
    leading = []
    for result in results:
        leading.append(result)
        if result.keys() != {"skipped"}:
            _require_distinct(result, columns)
            break
    for result, row in zip(itertools.chain(leading, results), _every_row(data), strict=True):
        _require_distinct(result, columns)
        yield {name: _as_json(row[name]) for name in columns if name in row} | result


def _require_distinct(result: Mapping[str, Any], columns: Sequence[str]) -> None:
    for column in columns:
        if column in result:
            raise _clash(column)


def _clash(column: str) -> InputError:
    return InputError(
        f"--keep_columns names {column!r}, but the results have a key of that name. "
        "Rename the column in the data, or leave it out."
    )


def _every_row(data: Data) -> Iterator[Mapping[str, Any]]:
    """Yields the rows that the task skips too, and an empty one for each that cannot be read."""
    if not isinstance(data, SkipBadRows):
        yield from read_rows(data)
        return
    again = dataclasses.replace(data, skipped={})
    filled = 0
    for row in itertools.chain(read_rows(again), [None]):
        yield from itertools.repeat({}, len(again.skipped) - filled)
        filled = len(again.skipped)
        if row is not None:
            yield row


def _as_json(value: Any) -> Any:
    """Converts what Parquet, workbooks, records and Python callers give to JSON's types."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_as_json(str(key)): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if value is None or isinstance(value, int | float):
        return value
    # JSON can spell half a surrogate pair, which UTF-8 cannot.
    return str(value).encode(errors="replace").decode()
