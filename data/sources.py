"""Tells a data source's format and files from its name, and chooses their reader."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from seqsmith.data import shards, storage
from seqsmith.data.errors import InputError
from seqsmith.data.files import absolute
from seqsmith.data.formats import arrow, records, tables
from seqsmith.data.formats.aligned import line_files, read_aligned_lines, refuse_a_table
from seqsmith.data.formats.conll import read_conll
from seqsmith.data.formats.fasta import read_fasta
from seqsmith.data.formats.json_rows import read_json
from seqsmith.data.formats.workbooks import read_xlsx
from seqsmith.data.row import Row


class Options(NamedTuple):
    """What the user said about a file: its text encoding, and the names of its columns."""

    encoding: str | None = None
    names: tuple[str, ...] = ()


class _Format(NamedTuple):
    """A reader of one file, with the `Options` that it takes and the package extra it needs."""

    read: Callable[..., Iterator[Row | InputError]]
    extensions: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    extra: str | None = None


_TEXT, _TABLE = ("encoding",), ("encoding", "names")
_FORMATS = {
    "jsonl": _Format(read_json, (".jsonl", ".ndjson", ".json"), _TEXT),
    "csv": _Format(tables.read_csv, (".csv",), _TABLE),
    "tsv": _Format(tables.read_tsv, (".tsv", ".tab"), _TABLE),
    "xlsx": _Format(read_xlsx, (".xlsx",), ("names",), "xlsx"),
    "parquet": _Format(arrow.read_parquet, (".parquet",), extra="parquet"),
    "arrow": _Format(arrow.read_arrow, (".arrow", ".feather"), extra="parquet"),
    "conll": _Format(read_conll, (".conll", ".conllu", ".iob", ".iob2", ".bio"), _TABLE),
    "lines": _Format(read_aligned_lines, (".txt",), _TEXT),
    "fasta": _Format(read_fasta, (".fasta", ".fa", ".faa", ".fas"), _TEXT),
    "tfrecord": _Format(records.read_tfrecords, (".tfrecord", ".tfrecords")),
    "tfds": _Format(records.read_tfds),
}
_EXTENSIONS = {extension: kind for kind, x in _FORMATS.items() for extension in x.extensions}


def split_format(source: str) -> tuple[str, str]:
    """Returns (format, location), from a `FORMAT:` prefix or else from the files' extension."""
    prefix, _, location = source.partition(":")
    if prefix == "tfds_transformed":
        return "tfds", records.untransformed(location)
    if prefix in _FORMATS:
        return prefix, os.path.expanduser(location)
    if source == "-":
        raise InputError(
            "Standard input has no name to tell its format. Write lines:- for a text on each "
            "line, jsonl:- for JSON, or another FORMAT:-, such as csv:-."
        )
    source = os.path.expanduser(source)
    if arrow.saved_dataset_files(source) is not None:
        return "arrow", source
    if storage.is_folder(source):
        return _common_format(source, shards.folder_files(source)), source
    extension = shards.extension_of(source)
    if len(line_files(source)) == 2 and _EXTENSIONS.get(extension, "lines") == "lines":
        return "lines", source
    if extension in _EXTENSIONS:
        return _EXTENSIONS[extension], source
    if shards.is_glob(source):
        return _common_format(source, shards.matching_files(source), of_all=True), source
    if not storage.exists(source):
        raise InputError(f"{source} does not exist. Check the path.")
    raise _unknown_format(source)


def _common_format(source: str, paths: Sequence[str], *, of_all: bool = False) -> str:
    """Returns the format of a folder's files. Unless `of_all`, unknown kinds do not count."""
    found = {shards.extension_of(path) for path in paths}
    known = sorted(found & _EXTENSIONS.keys())
    if not known:
        raise _unknown_format(source)
    # One format's extensions are kept apart too, as a .json beside .jsonl files describes them.
    if len(found if of_all else known) > 1:
        example = f"{source}{known[-1]}" if of_all else os.path.join(source, f"*{known[-1]}")
        raise InputError(
            f"{source} has files of several kinds: {', '.join(sorted(found - {''}))}. "
            f"Choose one with a glob, such as '{example}'."
        )
    return _EXTENSIONS[known[0]]


def _unknown_format(source: str) -> InputError:
    return InputError(
        f"The name {source} does not tell its format. Write lines:{source} for a text on each "
        f"line. Write FORMAT:{source} for another, where FORMAT is one of {', '.join(_FORMATS)}."
    )


def file_groups(source: str) -> list[list[str]]:
    """Returns a source's files in order: one list, or two for `INPUTS,TARGETS`. TFDS has none."""
    kind, location = split_format(source)
    if kind == "tfds":
        return []
    if kind == "arrow" and (saved := arrow.saved_dataset_files(location)) is not None:
        return [saved]
    return [shards.expand(part, _FORMATS[kind].extensions) for part in _parts(kind, location)]


def side_files(source: str) -> list[str]:
    """Returns the files that hold no rows but describe them, and must stay beside them."""
    if split_format(source)[0] != "arrow":
        return []
    return sorted({info for path in file_groups(source)[0] if (info := arrow.info_beside(path))})


def _parts(kind: str, location: str) -> list[str]:
    return line_files(location) if kind == "lines" else [location]


def read_source(source: str, options: Options) -> Iterator[Row | InputError]:
    """Yields the rows of each file in turn, with an error in place of each bad row."""
    kind, location = split_format(source)
    read = _FORMATS[kind].read
    taken = {name: getattr(options, name) for name in _FORMATS[kind].options}
    if kind == "tfds":
        yield from read(location)
        return
    groups = file_groups(source)
    if len(groups[0]) != len(groups[-1]):
        raise InputError(
            f"{location} names {len(groups[0])} file(s) of inputs and {len(groups[1])} of "
            "targets. Line-aligned files must come in pairs."
        )
    for paths in zip(*groups, strict=True):
        if kind == "lines" and len(paths) == 1 and not source.startswith("lines:"):
            refuse_a_table(paths[0], options.encoding)
        yield from read(paths if kind == "lines" else paths[0], **taken)


def is_table(source: str) -> bool:
    return "names" in _FORMATS[split_format(source)[0]].options


def extra_for(source: str) -> str | None:
    """Returns the package extra that is needed to read a source, if any. Asks no bucket."""
    prefix = source.partition(":")[0]
    if prefix in _FORMATS or "://" not in source:
        return _FORMATS[split_format(source)[0]].extra
    if kind := _EXTENSIONS.get(shards.extension_of(source)):
        return _FORMATS[kind].extra
    # A remote folder may hold Parquet files or a saved dataset.
    return None if "," in source else "parquet"


def absolute_source(source: str) -> str:
    """Returns the source with absolute paths."""
    kind, location = split_format(source)
    if kind == "tfds":
        return source
    location = ",".join(x if x == "-" else absolute(x) for x in _parts(kind, location))
    return f"{kind}:{location}" if source.startswith(f"{kind}:") else location
