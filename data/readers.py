"""Chooses the reader for a data source, and yields its rows."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.files import absolute
from seqsmith.data.formats import binary_tables, records, tables
from seqsmith.data.formats.aligned import line_files, read_aligned_lines, refuse_a_table
from seqsmith.data.formats.fasta import read_fasta
from seqsmith.data.formats.json_rows import read_json
from seqsmith.data.row import Row, checked_row, state_of
from seqsmith.data.settings import Section, setting

Source = str | os.PathLike[str] | Sequence[Mapping[str, Any]]
"""A path, optionally after `FORMAT:`, or a sequence of rows in memory."""
Result = TypeVar("Result")


@dataclass(frozen=True)
class _PathWithEncoding(os.PathLike[str]):
    path: str
    encoding: str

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

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise InputError(
                f"files.encoding (--encoding) is {self.encoding!r}, but must be a text encoding "
                "that Python knows, such as utf-8, utf-16-le, cp1251 or shift_jis."
            ) from None

    def read(self, data: Data) -> Data:
        """Returns `data`, wrapped so that whatever reads it follows these settings."""
        if isinstance(data, SkipBadRows):
            return data
        if self.encoding and isinstance(data, str | os.PathLike):
            data = _PathWithEncoding(os.fspath(data), self.encoding)
        return SkipBadRows(data) if self.skip_bad_rows else data


class _Format(NamedTuple):
    read: Callable[..., Iterator[Row | InputError]]
    extensions: tuple[str, ...] = ()
    is_text: bool = False  # If so, `read` takes an encoding after the location.


_FORMATS = {
    "jsonl": _Format(read_json, (".jsonl", ".ndjson", ".json"), is_text=True),
    "csv": _Format(tables.read_csv, (".csv",), is_text=True),
    "tsv": _Format(tables.read_tsv, (".tsv", ".tab"), is_text=True),
    "xlsx": _Format(binary_tables.read_xlsx, (".xlsx",)),
    "parquet": _Format(binary_tables.read_parquet, (".parquet",)),
    "lines": _Format(read_aligned_lines, (".txt",), is_text=True),
    "fasta": _Format(read_fasta, (".fasta", ".fa", ".faa", ".fas"), is_text=True),
    "tfrecord": _Format(records.read_tfrecords, (".tfrecord", ".tfrecords")),
    "tfds": _Format(records.read_tfds),
}
_EXTENSIONS = {extension: kind for kind, x in _FORMATS.items() for extension in x.extensions}


def split_format(source: str) -> tuple[str, str]:
    """Returns (format, location), from a `FORMAT:` prefix or else from the file's extension."""
    prefix, _, location = source.partition(":")
    if prefix == "tfds_transformed":
        return "tfds", records.untransformed(location)
    if prefix in _FORMATS:
        return prefix, os.path.expanduser(location)
    source = os.path.expanduser(source)
    extension = os.path.splitext(source.lower().removesuffix(".gz"))[1]
    if len(line_files(source)) == 2 and _EXTENSIONS.get(extension, "lines") == "lines":
        return "lines", source
    if extension in _EXTENSIONS:
        return _EXTENSIONS[extension], source
    if not tf.io.gfile.exists(source):
        raise InputError(f"{source} does not exist. Check the path.")
    raise InputError(
        f"The name {source} does not tell its format. Write FORMAT:{source}, "
        f"where FORMAT is one of {', '.join(_FORMATS)}."
    )


def extra_for(source: str) -> str | None:
    """Returns the package extra that is needed to read a source, if any. Opens no file."""
    prefix = source.partition(":")[0]
    kind = prefix if prefix in _FORMATS else _EXTENSIONS.get(os.path.splitext(source.lower())[1])
    return kind if kind in ("parquet", "xlsx") else None


def absolute_source(source: str) -> str:
    """Returns the source with absolute paths."""
    kind, location = split_format(source)
    if kind == "tfds":
        return source
    location = ",".join(map(absolute, line_files(location) if kind == "lines" else [location]))
    return f"{kind}:{location}" if source.startswith(f"{kind}:") else location


def source_name(data: Data) -> str:
    if isinstance(data, SkipBadRows):
        return source_name(data.data)
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    first = next(iter(data), None) if isinstance(data, Sequence) else None
    file = first.place.rpartition(", ")[0] if isinstance(first, Row) else ""
    return file or "the rows in memory"


def source_encoding(data: Data) -> str | None:
    """Returns the encoding that the user named for a file, or None if it is to be detected."""
    return data.encoding if isinstance(data, _PathWithEncoding) else None


def source_files(data: Data) -> list[str]:
    """Returns the files that determine the rows: none for TFDS, lists and `SkipBadRows`."""
    if not isinstance(data, str | os.PathLike):
        return []
    kind, location = split_format(os.fspath(data))
    if kind == "tfrecord":
        return records.match_files(location)
    if kind == "lines":
        return line_files(location)
    return [] if kind == "tfds" else [location]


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
        source, encoding = os.fspath(data), source_encoding(data)
        kind, location = split_format(source)
        if kind == "lines" and not source.startswith("lines:") and len(line_files(location)) == 1:
            refuse_a_table(location, encoding)
        read, _, is_text = _FORMATS[kind]
        yield from read(location, encoding) if is_text else read(location)
        return
    if not isinstance(data, Sequence):
        raise InputError(f"Data must be a path or a list of dicts, not {type(data).__name__}.")
    for number, values in enumerate(data, 1):
        if isinstance(values, Row):
            state = state_of(values)
            yield Row(values, values.place, named=state.has_header, numerals=state.numerals)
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


def first_rows(data: Data, count: int | None) -> Data:
    """Returns the first `count` rows, or all of the data if `count` is None."""
    if count is None:
        return data
    if isinstance(data, SkipBadRows):
        return SkipBadRows(cast(Source, list(itertools.islice(_read(data.data), count))))
    return list(itertools.islice(read_rows(data), count))
