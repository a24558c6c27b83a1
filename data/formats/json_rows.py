"""Reads JSON Lines, a JSON document that holds rows, or indented objects one after another."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.formats import json_layouts
from seqsmith.data.formats.text_lines import read_lines
from seqsmith.data.row import Row
from seqsmith.data.shards import extension_of

MAX_DOCUMENT_CHARACTERS = 256_000_000
MAX_NESTING = 100
_NEXT_VALUE = re.compile(r"\S")
_ONE_PER_LINE = "Put one {...} on each line."


class _WrittenFloat(float):
    """A float whose `str` is its spelling in the file: 1.50, not 1.5."""

    def __init__(self, written: str) -> None:
        self._written = written

    def __str__(self) -> str:
        return self._written


class _RepeatedKey(ValueError):
    def __init__(self, key: str) -> None:
        self.msg = f"the key {key!r:.60} occurs twice"


def _dict_of_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if values.setdefault(key, value) is not value:
            raise _RepeatedKey(key)
    return values


_DECODER = json.JSONDecoder(
    parse_constant=lambda _: None, parse_float=_WrittenFloat, object_pairs_hook=_dict_of_unique_keys
)


def read_json(path: str, encoding: str | None) -> Iterator[Row | InputError]:
    """Yields the rows. The only object of a `.json` file may be a row, or hold the rows."""
    rows = _read_objects(path, encoding)
    first = list(itertools.islice(rows, 2))
    if len(first) == 1 and isinstance(lone := first[0], Row) and extension_of(path) == ".json":
        if found := json_layouts.key_of_rows(dict(lone), path):
            key, items = found
            yield from (_row(x, f"{path}, item {n} of {key!r:.60}") for n, x in enumerate(items, 1))
            return
        json_layouts.refuse_whole_columns(dict(lone), path)
    yield from itertools.chain(first, rows)


def _read_objects(path: str, encoding: str | None) -> Iterator[Row | InputError]:
    lines = enumerate(read_lines(path, encoding, first_limit=MAX_DOCUMENT_CHARACTERS), 1)
    for first, line in lines:
        start = line.strip()
        # In JSON Lines, an unfinished first line is one bad row, which may be skipped.
        goes_on = start.endswith(("[", "{", ",")) and extension_of(path) != ".jsonl"
        if start.startswith("[") or start == "{" or goes_on:
            rest = itertools.chain(["\n" * (first - 1), line], (text for _, text in lines))
            yield from _read_document(path, rest)
        elif start:
            for number, text in itertools.chain([(first, line)], lines):
                if text.strip():
                    yield from _read_line(text, path, f"{path}, line {number}")


def _read_line(line: str, path: str, place: str) -> Iterable[Row | InputError]:
    try:
        value = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        return [InputError(f"{place}: not JSON ({_reason(error)}). {_ONE_PER_LINE}")]
    return _rows(value, path, place)


def _read_document(path: str, lines: Iterable[str]) -> Iterator[Row | InputError]:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        size += len(line)
        if size > MAX_DOCUMENT_CHARACTERS:
            raise InputError(
                f"{path} is one JSON document of over {MAX_DOCUMENT_CHARACTERS:,} characters. "
                + _ONE_PER_LINE
            )
    text = "".join(parts)
    end, numbers = 0, itertools.count(1)
    while start := _NEXT_VALUE.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            at = getattr(error, "lineno", None) or text.count("\n", 0, start.start()) + 1
            raise InputError(f"{path}, line {at}: not JSON ({_reason(error)}). Mend it.") from None
        for item in value if isinstance(value, list) else [value]:
            yield from _rows(item, path, f"{path}, item {next(numbers)}")


def _rows(value: Any, path: str, place: str) -> Iterable[Row | InputError]:
    if json_layouts.is_squad(value):
        return json_layouts.squad_rows(value, path)
    return [_row(value, place)]


def _row(value: Any, place: str) -> Row | InputError:
    if not isinstance(value, dict):
        return InputError(f"{place}: not a JSON object. {_ONE_PER_LINE}")
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        inner = (item for x in level for item in (x.values() if isinstance(x, dict) else x))
        level = [item for item in inner if isinstance(item, dict | list)]
        if not level:
            return Row(value, place)
    return InputError(f"{place}: nested over the limit of {MAX_NESTING} levels. Flatten it.")


def _reason(error: Exception) -> str:
    return getattr(error, "msg", f"a huge number, or nested over {MAX_NESTING} levels")
