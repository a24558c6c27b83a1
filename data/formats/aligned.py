"""Reads plain text with one example on each line: one file, or two line-aligned files."""

import itertools
from collections.abc import Iterator, Sequence

from seqsmith.data import storage
from seqsmith.data.errors import InputError
from seqsmith.data.formats.headers import SAMPLED
from seqsmith.data.formats.text_lines import read_lines
from seqsmith.data.row import LINE_COLUMNS, Row


def line_files(location: str) -> list[str]:
    """Returns the one path in `location`, or both paths of `INPUTS,TARGETS`."""
    if storage.exists(location) or "," not in location:
        return [location]
    # A path may hold commas too, so prefer the split at which both files exist.
    pairs = [[location[:i], location[i + 1 :]] for i, c in enumerate(location) if c == ","]
    return next((pair for pair in pairs if all(map(storage.exists, pair))), pairs[0])


def refuse_a_table(path: str, encoding: str | None) -> None:
    """Refuses tab-separated columns, which spreadsheets save with the extension `.txt`."""
    lines = filter(None, map(str.strip, read_lines(path, encoding)))
    tabs = [line.count("\t") for line in itertools.islice(lines, SAMPLED)]
    if len(tabs) > 1 and tabs[0] and 2 * tabs.count(tabs[0]) > len(tabs):
        raise InputError(
            f"{path} has columns, between tabs. Write tsv:{path} to read it as a table with a "
            f"header, conll:{path} for words and their tags, or lines:{path} to take each line "
            "whole."
        )


def read_aligned_lines(paths: Sequence[str], encoding: str | None) -> Iterator[Row]:
    """Yields a row for each line. Blank lines count, except at the end, to keep the numbering."""
    location = ",".join(paths)
    files = [read_lines(path, encoding) for path in paths]
    lengths = [0] * len(paths)
    waiting = []
    for number, lines in enumerate(itertools.zip_longest(*files), 1):
        lengths = [n if line is None else number for n, line in zip(lengths, lines, strict=True)]
        texts = [(line or "").rstrip("\r\n") for line in lines]
        columns = dict(zip(LINE_COLUMNS, texts, strict=False))
        waiting.append(Row(columns, f"{location}, line {number}", named=False))
        if not any(map(str.strip, texts)):
            continue
        if None in lines:
            short = lines.index(None)
            raise InputError(
                f"{paths[short]} ends at line {lengths[short]}, but {paths[1 - short]} goes on. "
                "Line-aligned files need the same number of lines."
            )
        yield from waiting
        waiting.clear()
