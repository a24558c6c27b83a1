"""Reads the benchmark's rows from the data folder, and writes them as JSON Lines."""

import gzip
import itertools
import json
import pathlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_INPUT_LEN, MAX_TARGET_LEN = 256, 48
"""The tokens that are kept of an abstract, and of its summary."""


class Row(NamedTuple):
    inputs: str
    targets: str


def write_rows(path: pathlib.Path, rows: Iterable[Row]) -> pathlib.Path:
    with path.open("w") as file:
        file.writelines(json.dumps(row._asdict()) + "\n" for row in rows)
    return path


def scitldr(data: pathlib.Path, split: str, count: int, prefix: str) -> list[Row]:
    """Returns abstracts, each with its author's summary."""
    with gzip.open(data / f"scitldr/{split}.jsonl.gz") as file:
        records = map(json.loads, itertools.islice(file, count))
        return [Row(prefix + " ".join(x["source"]), x["target"][0]) for x in records]


def sst2(data: pathlib.Path, split: str, count: int) -> list[Row]:
    """Returns sentences, each with the label 0 or 1. The file may be compressed."""
    path = data / f"glue/SST-2/{split}.tsv"
    content = path.read_bytes() if path.exists() else _unzipped(path.with_suffix(".tsv.gz"))
    _header, *lines = content.decode().splitlines()
    return [Row(*line.split("\t")) for line in lines[:count]]


def multi30k(data: pathlib.Path, count: int) -> Iterator[Row]:
    """Yields the training set, from its start again if more rows are wanted than it has."""
    english, german = (
        _unzipped(data / f"multi30k/train.{language}.gz").splitlines() for language in ("en", "de")
    )
    pairs = itertools.cycle(zip(english, german, strict=True))
    for source, target in itertools.islice(pairs, count):
        yield Row(f"translate English to German: {source.decode()}", target.decode())


def _unzipped(path: pathlib.Path) -> bytes:
    return gzip.decompress(path.read_bytes())
