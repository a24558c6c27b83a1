"""From the name of a data source to its rows, one at a time."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.files import absolute
from seqsmith.data.formats import binary_tables, records, tables
from seqsmith.data.formats.aligned import line_files, read_aligned_lines, refuse_a_table
from seqsmith.data.formats.fasta import read_fasta
from seqsmith.data.formats.json_rows import read_json
from seqsmith.data.row import Row, checked_row, state_of
from seqsmith.data.settings import Section, setting

Plain = str | os.PathLike[str] | Sequence[Mapping[str, Any]]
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
    """Data whose bad rows are passed over. `skipped` has each one's error, by its place from 0."""

    data: Plain
    skipped: dict[int, str] = field(default_factory=dict)


Data = Plain | SkipBadRows


@dataclass(frozen=True, kw_only=True)
class FilesConfig(Section):
    """Reading data files. Kept on a resume, but never inherited from a checkpoint."""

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


_READERS: dict[str, Callable[..., Iterator[Row | InputError]]] = {
    "jsonl": read_json,
    "csv": tables.read_csv,
    "tsv": tables.read_tsv,
    "xlsx": binary_tables.read_xlsx,
    "parquet": binary_tables.read_parquet,
    "lines": read_aligned_lines,
    "fasta": read_fasta,
    "tfrecord": records.read_tfrecords,
    "tfds": records.read_tfds,
}
_TEXT_FORMATS = ("jsonl", "csv", "tsv", "lines", "fasta")
_EXTENSIONS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".txt": "lines",
    **dict.fromkeys((".fasta", ".fa", ".faa", ".fas"), "fasta"),
    ".tfrecord": "tfrecord",
    ".tfrecords": "tfrecord",
}


def split_format(source: str) -> tuple[str, str]:
    """(format, location), from a `FORMAT:` prefix or else from the file's extension."""
    prefix, _, location = source.partition(":")
    if prefix == "tfds_transformed":
        return "tfds", records.untransformed(location)
    if prefix in _READERS:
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
        f"where FORMAT is one of {', '.join(_READERS)}."
    )


def extra_for(source: str) -> str | None:
    """The extra of this package that reads a source, if it needs one. No file is looked at."""
    prefix = source.partition(":")[0]
    kind = prefix if prefix in _READERS else _EXTENSIONS.get(os.path.splitext(source.lower())[1])
    return kind if kind in ("parquet", "xlsx") else None


def absolute_source(source: str) -> str:
    """The same source, named so that it is found from any working directory."""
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
    """The files that wholly determine the rows; none for TFDS, rows in memory or sifted ones."""
    if not isinstance(data, str | os.PathLike):
        return []
    kind, location = split_format(os.fspath(data))
    if kind == "tfrecord":
        return records.match_files(location)
    if kind == "lines":
        return line_files(location)
    return [] if kind == "tfds" else [location]


def read_rows(data: Data) -> Iterator[Row]:
    """Yields every row in order. Memory does not grow with the file."""
    return map_rows(lambda row: row, data)


def map_rows(function: Callable[[Row], Result], data: Data) -> Iterator[Result]:
    """`function` of each row. Of sifted data, a row that it refuses is never read again."""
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
    if len(data.skipped) == number + 1 > 0:
        raise InputError(f"Every row is bad. {data.skipped[0]}")


def _read(data: Plain) -> Iterator[Row | InputError]:
    if isinstance(data, str | os.PathLike):
        source, encoding = os.fspath(data), source_encoding(data)
        kind, location = split_format(source)
        if kind == "lines" and not source.startswith("lines:") and len(line_files(location)) == 1:
            refuse_a_table(location, encoding)
        read = _READERS[kind]
        yield from read(location, encoding) if kind in _TEXT_FORMATS else read(location)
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
    """For a command's result."""
    return {"skipped_rows": len(data.skipped)} if isinstance(data, SkipBadRows) else {}


def skipped_rows(data: Data) -> dict[int, str]:
    return dict(sorted(data.skipped.items())) if isinstance(data, SkipBadRows) else {}


def first_rows(data: Data, count: int | None) -> Data:
    """All of them if `count` is None."""
    if count is None:
        return data
    if isinstance(data, SkipBadRows):
        return SkipBadRows(cast(Plain, list(itertools.islice(_read(data.data), count))))
    return list(itertools.islice(read_rows(data), count))
