"""Yields the rows of a data source, and skips the bad ones on request."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from seqsmith.data import sources
from seqsmith.data.errors import InputError, PassedOver
from seqsmith.data.formats.conll import UNUSED
from seqsmith.data.nested import normal_name
from seqsmith.data.row import Row, checked_row, fresh_copy
from seqsmith.data.settings import Section, setting
from seqsmith.data.shards import extension_of

Source = str | os.PathLike[str] | Sequence[Mapping[str, Any]]
"""A path, optionally after `FORMAT:`, or a sequence of rows in memory."""
Result = TypeVar("Result")


@dataclass(frozen=True)
class _PathWithOptions(os.PathLike[str]):
    path: str
    options: sources.Options

    def __fspath__(self) -> str:
        return self.path


@dataclass(frozen=True)
class SkipBadRows:
    """Data whose bad rows are skipped. `skipped` maps the index of each to its error."""

    data: Source
    skipped: dict[int, str] = field(default_factory=dict)


Data = Source | SkipBadRows


@dataclass(frozen=True, kw_only=True)
class FilesConfig(Section):
    """How data files are read. Kept on a resume, but never inherited from a checkpoint."""

    section = "files"

    skip_bad_rows: bool = setting(False, "Pass over bad rows and count them, rather than stop.")
    encoding: str | None = setting(None, "Encoding of text files, as in cp1251. Default: detected.")
    column_names: tuple[str, ...] = setting(
        (), "Names of the columns, in order, of a table without a header or of a CoNLL file."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise InputError(
                f"files.encoding (--encoding) is {self.encoding!r}, but must be a text encoding "
                "that Python knows, such as utf-8, utf-16-le, cp1251 or shift_jis."
            ) from None
        used = [normal_name(name) for name in self.column_names if name != UNUSED]
        if self.column_names and (not any(used) or len(set(used)) < len(used)):
            raise InputError(
                f"files.column_names (--column_names) is {','.join(self.column_names)!r}, but "
                f"must be different names, as in label,text. Write {UNUSED} for an unused column."
            )

    def read(self, data: Data) -> Data:
        """Returns `data`, wrapped so that whatever reads it follows these settings."""
        if isinstance(data, SkipBadRows):
            return data
        options = sources.Options(self.encoding, tuple(self.column_names))
        if options != sources.Options() and isinstance(data, str | os.PathLike):
            data = _PathWithOptions(os.fspath(data), options)
        return SkipBadRows(data) if self.skip_bad_rows else data


def source_name(data: Data) -> str:
    if isinstance(data, SkipBadRows):
        return source_name(data.data)
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    first = next(iter(data), None) if isinstance(data, Sequence) else None
    file = first.place.rpartition(", ")[0] if isinstance(first, Row) else ""
    return file or "the rows in memory"


def _options_of(data: Data) -> sources.Options:
    return data.options if isinstance(data, _PathWithOptions) else sources.Options()


def source_files(data: Data) -> list[str]:
    """Returns the files that determine the rows: none for TFDS, lists and `SkipBadRows`."""
    if not isinstance(data, str | os.PathLike):
        return []
    source = os.fspath(data)
    return [*itertools.chain(*sources.file_groups(source)), *sources.side_files(source)]


def reading_key(data: Data) -> list[object]:
    """Returns all that decides a path's rows besides the content of its `source_files`."""
    source = source_name(data)
    extensions = [list(map(extension_of, group)) for group in sources.file_groups(source)]
    return [sources.split_format(source)[0], *_options_of(data), extensions]


def require_readable(data: Data, rows: int | None = None) -> None:
    """Raises the first fault in a file, or in its first `rows`, that would stop any task.

    It lets a command refuse a file before it spends time on opening a model.
    """
    source = data.data if isinstance(data, SkipBadRows) else data
    if not isinstance(source, str | os.PathLike):
        return
    count = 0
    for row in itertools.islice(_read(source), rows):
        count += 1
        if not isinstance(data, SkipBadRows):
            checked_row(row)
    if not count:
        raise InputError(f"There are no rows in {source_name(data)}.")


def read_rows(data: Data) -> Iterator[Row]:
    """Yields every row in order."""
    return map_rows(lambda row: row, data)


def map_rows(function: Callable[[Row], Result], data: Data) -> Iterator[Result]:
    """Yields `function(row)` for each row. `SkipBadRows` also skips rows on which it raises."""
    if not isinstance(data, SkipBadRows):
        yield from (function(checked_row(row)) for row in _read(data))
        return
    number = -1
    for number, row in enumerate(_read(data.data)):
        if number in data.skipped:
            continue
        try:
            result = function(checked_row(row))
        except InputError as error:
            data.skipped[number] = str(error)
        else:
            yield result
    if data.skipped and len(data.skipped) == number + 1:
        raise InputError(f"Every row is bad. {data.skipped[0]}")


def _read(data: Source) -> Iterator[Row | InputError]:
    if isinstance(data, str | os.PathLike):
        rows = sources.read_source(os.fspath(data), _options_of(data))
        yield from (row for row in rows if not isinstance(row, PassedOver))
        return
    if not isinstance(data, Sequence):
        raise InputError(f"Data must be a path or a list of dicts, not {type(data).__name__}.")
    for number, values in enumerate(data, 1):
        if isinstance(values, Row):
            yield fresh_copy(values)
        elif isinstance(values, Mapping):
            yield Row(values, f"row {number}")
        elif isinstance(values, InputError):
            yield values
        else:
            yield InputError(f"Row {number} is of type {type(values).__name__}, not a dict.")


def skip_count(data: Data) -> dict[str, int]:
    """Returns the `skipped_rows` entry of a command's result, if bad rows are being skipped."""
    return {"skipped_rows": len(data.skipped)} if isinstance(data, SkipBadRows) else {}


def skipped_rows(data: Data) -> dict[int, str]:
    return dict(sorted(data.skipped.items())) if isinstance(data, SkipBadRows) else {}


def passed_over(data: Data) -> dict[int, str]:
    """Returns why each line of a table is no row, by its index among those lines and the rows."""
    source = data.data if isinstance(data, SkipBadRows) else data
    if not (isinstance(source, str | os.PathLike) and sources.is_table(os.fspath(source))):
        return {}
    rows = sources.read_source(os.fspath(source), _options_of(source))
    return {index: str(row) for index, row in enumerate(rows) if isinstance(row, PassedOver)}


def first_rows(data: Data, count: int | None) -> Data:
    """Returns the first `count` rows, or all of the data if `count` is None."""
    if count is None:
        return data
    if isinstance(data, SkipBadRows):
        return SkipBadRows(cast(Source, list(itertools.islice(_read(data.data), count))))
    return list(itertools.islice(read_rows(data), count))
