"""Finds a column by its name, or a nested value by a dotted path such as `translation.en`."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

ABSENT: Any = object()
"""Stands for a value that is not there, since None is a value."""
_INDEX = re.compile(r"-?[0-9]{1,9}")


def find(value: Any, path: str) -> Any:
    """Returns what `path` leads to, or `ABSENT`.

    A part of the path is a key or a position in a list, where -1 is the last. A key that follows a
    list of mappings gives the list of their values.
    """
    if (found := _step(value, path)) is not ABSENT:
        return found
    # A key may hold dots too, so each dot is tried as the end of the first part.
    for dot in re.finditer(r"\.", str(path)):
        inner = _step(value, path[: dot.start()])
        if inner is not ABSENT and (found := find(inner, path[dot.end() :])) is not ABSENT:
            return found
    return ABSENT


def _step(value: Any, part: str) -> Any:
    if isinstance(value, Mapping):
        if part in value:
            return value[part]
        matches = [key for key in value if normal_name(key) == normal_name(part)]
        return value[matches[0]] if len(matches) == 1 else ABSENT
    if not isinstance(value, list | tuple):
        return ABSENT
    if _INDEX.fullmatch(part):
        return value[int(part)] if -len(value) <= int(part) < len(value) else ABSENT
    found = [_step(item, part) for item in value]
    return ABSENT if any(item is ABSENT for item in found) else found


def paths_in(value: Any, path: str) -> Iterator[str]:
    """Yields the paths of the innermost values. Of a list of mappings, only the first is shown."""
    if isinstance(value, Mapping) and value:
        for key, inner in value.items():
            yield from paths_in(inner, f"{path}.{key}")
    elif isinstance(value, list) and value and isinstance(value[0], Mapping):
        yield from paths_in(value[0], f"{path}.0")
    else:
        yield path


def is_conversation(value: Any) -> bool:
    """Returns whether `value` is a list of turns, each with its speaker and its text."""
    turn = value[0] if isinstance(value, list) and value else None
    return isinstance(turn, Mapping) and (
        {"role", "content"} <= turn.keys() or {"from", "value"} <= turn.keys()
    )


@functools.lru_cache(1000)
def normal_name(name: object) -> str:
    """Returns a column's name without case, spaces, underscores and the `#` of a comment."""
    # TFDS joins the names of nested features with slashes.
    plain = unicodedata.normalize("NFKC", str(name)).casefold().replace("/", ".")
    return "".join(plain.replace("_", " ").split()).lstrip("#")
