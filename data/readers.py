"""From the name of a data source to its rows, one at a time."""

import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from seqsmith.data import records, tables
from seqsmith.data.errors import InputError
from seqsmith.data.fasta import read_fasta
from seqsmith.data.files import absolute
from seqsmith.data.row import LINE_COLUMNS, Row
from seqsmith.data.text_lines import read_lines

Data = str | os.PathLike[str] | Sequence[Mapping[str, Any]]
"""A path, optionally after `FORMAT:`, or a sequence of rows in memory."""


def _read_json_lines(path: str) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            values = json.loads(line, parse_constant=lambda _: None, parse_float=_WrittenFloat)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too large or too deeply nested")
            raise InputError(
                f"{place}: not JSON ({reason}). Put one object on each line."
            ) from None
        if not isinstance(values, dict):
            raise InputError(f"{place}: not a JSON object. Put one {{...}} on each line.")
        yield Row(values, place)


class _WrittenFloat(float):
    """A number that, taken as text, reads as it was written: 1.50, not 1.5."""

    def __init__(self, written: str) -> None:
        self._written = written

    def __str__(self) -> str:
        return self._written


def _line_files(location: str) -> list[str]:
    """One path, or the two either side of the comma that leaves both existing."""
    if tf.io.gfile.exists(location) or "," not in location:
        return [location]
    pairs = [[location[:i], location[i + 1 :]] for i, c in enumerate(location) if c == ","]
    return next((pair for pair in pairs if all(map(tf.io.gfile.exists, pair))), pairs[0])


def _read_aligned_lines(location: str) -> Iterator[Row]:
    paths = _line_files(location)
    for number, lines in enumerate(itertools.zip_longest(*map(read_lines, paths)), 1):
        if None in lines:
            short = lines.index(None)
            raise InputError(
                f"{paths[short]} ends at line {number - 1}, but {paths[1 - short]} goes on. "
                "Line-aligned files need the same number of lines."
            )
        texts = (line.rstrip("\r\n") for line in lines)
        yield Row(
            dict(zip(LINE_COLUMNS, texts, strict=False)), f"{location}, line {number}", named=False
        )


_READERS: dict[str, Callable[[str], Iterator[Row]]] = {
    "jsonl": _read_json_lines,
    "csv": tables.read_csv,
    "tsv": tables.read_tsv,
    "lines": _read_aligned_lines,
    "fasta": read_fasta,
    "tfrecord": records.read_tfrecords,
    "tfds": records.read_tfds,
}
_EXTENSIONS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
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
    if len(_line_files(source)) == 2 and _EXTENSIONS.get(extension, "lines") == "lines":
        return "lines", source
    if extension in _EXTENSIONS:
        return _EXTENSIONS[extension], source
    if not tf.io.gfile.exists(source):
        raise InputError(f"{source} does not exist. Check the path.")
    raise InputError(
        f"The name {source} does not tell its format. Write FORMAT:{source}, "
        f"where FORMAT is one of {', '.join(_READERS)}."
    )


def absolute_source(source: str) -> str:
    """The same source, named so that it is found from any working directory."""
    kind, location = split_format(source)
    if kind == "tfds":
        return source
    location = ",".join(map(absolute, _line_files(location) if kind == "lines" else [location]))
    return f"{kind}:{location}" if source.startswith(f"{kind}:") else location


def source_name(data: Data) -> str:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else "the rows in memory"


def source_files(data: Data) -> list[str]:
    """The files that wholly determine the rows; none for TFDS and for rows in memory."""
    if not isinstance(data, str | os.PathLike):
        return []
    kind, location = split_format(os.fspath(data))
    if kind == "tfrecord":
        return records.match_files(location)
    if kind == "lines":
        return _line_files(location)
    return [] if kind == "tfds" else [location]


def read_rows(data: Data) -> Iterator[Row]:
    """Yields every row in order. Memory does not grow with the file."""
    if isinstance(data, str | os.PathLike):
        kind, location = split_format(os.fspath(data))
        yield from _READERS[kind](location)
        return
    if not isinstance(data, Sequence):
        raise InputError(f"Data must be a path or a list of dicts, not {type(data).__name__}.")
    for number, values in enumerate(data, 1):
        if not isinstance(values, Mapping):
            raise InputError(f"Row {number} is of type {type(values).__name__}, not a dict.")
        if isinstance(values, Row):
            yield Row(values, values.place, named=values._named)
        else:
            yield Row(values, f"row {number}")


def first_rows(data: Data, count: int | None) -> Data:
    """All of them if `count` is None."""
    return data if count is None else list(itertools.islice(read_rows(data), count))
