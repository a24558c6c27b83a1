"""Reads the labels of a row that may have any number of them.

A cell is a list, or a text such as `3,7` or `['late', 'rude']`. Its items are labels, or else one
flag for each class (multi-hot). An empty cell has no label.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from seqsmith.data.readers import Data, map_rows
from seqsmith.data.row import Row, column_in
from seqsmith.model_fns.tasks.class_choice import choose_classes
from seqsmith.model_fns.tasks.classes import normalized_label
from seqsmith.model_fns.tasks.labels import HeadsConfig

_SEPARATORS = re.compile(r"[,;|]")
_SPACED_NUMBERS = re.compile(r"\d+(\.0*)?(\s+\d+(\.0*)?)+")
_QUOTED = re.compile(r"""(["'])((?:\\.|(?!\1).)*)\1""")
_FLAGS: Mapping[str, bool] = {"0": False, "1": True, "0.": False, "1.": True}
_BOOLEANS: Mapping[str, bool] = {"false": False, "true": True}


class Cell(NamedTuple):
    """Holds a row's normalised `labels`, or else its `flags`."""

    labels: tuple[str, ...] = ()
    flags: tuple[bool, ...] = ()


def read_cell(row: Row, column: str, heads: HeadsConfig) -> Cell:
    items = _items(row, column, heads)
    labels = tuple(map(normalized_label, items))
    if len(labels) >= 2 and set(labels) <= _BOOLEANS.keys():
        return Cell(flags=tuple(_BOOLEANS[label] for label in labels))
    # No list of labels repeats one, and none has fractions. Only [0, 1] could be either.
    are_flags = len(labels) > 2 or (len(labels) == 2 and all("." in item for item in items))
    if are_flags and set(labels) <= _FLAGS.keys():
        return Cell(flags=tuple(_FLAGS[label] for label in labels))
    return Cell(labels=labels)


def label_flags(row: Row, column: str, heads: HeadsConfig) -> list[int]:
    """Returns, for each of `heads.labels`, 1 if the row has it and 0 if not."""
    cell, count = read_cell(row, column, heads), len(heads.labels)
    if cell.flags:
        if len(cell.flags) != count:
            raise row.error(
                f"column {column!r} holds {len(cell.flags)} flags, but the model has {count} "
                "classes. Give one flag for each class, or list the row's labels."
            )
        return list(map(int, cell.flags))
    if count == 2 and cell.labels in (("0", "0"), ("1", "0"), ("1", "1")):
        raise row.error(
            f"column {column!r} holds [{', '.join(cell.labels)}], which may be labels or a flag "
            "for each class. Write flags as true and false, or list labels once and in order."
        )
    indices = {heads.classes.index(label, row, column) for label in cell.labels}
    return [int(index in indices) for index in range(count)]


def find_label_set(data: Data, column: str, inherited: HeadsConfig) -> tuple[str, ...]:
    """Returns the classes to train on. They are the checkpoint's if those cover the data."""

    def cell_of(row: Row) -> Cell:
        return read_cell(row, column_in(row, column, 1), inherited)

    first = next((cell for cell in map_rows(cell_of, data) if cell != Cell()), Cell())
    if not first.flags:
        return choose_classes(data, lambda row: cell_of(row).labels, inherited.labels, column)
    if len(first.flags) == len(inherited.labels):
        return inherited.labels
    return tuple(map(str, range(len(first.flags))))


def _items(row: Row, column: str, heads: HeadsConfig) -> list[str]:
    """Returns the texts of a cell's items, as they are written."""
    value: Any = row[column]
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        items = [str(item) if isinstance(item, bool) else item for item in value]
        texts = Row({column: items}, row.place).texts(column) if items else []
    elif value is None or value != value:  # Only NaN, pandas' empty cell, differs from itself.
        texts = []
    else:
        texts = _split(row.text(column).strip(), heads)
    return [text for text in texts if text.strip()]


def _split(text: str, heads: HeadsConfig) -> list[str]:
    if heads.classes.named(text) is not None:
        return [text]  # The name of a class may hold a comma.
    if text.startswith("[") and text.endswith("]"):
        # This is how pandas writes a list or an array to a CSV file.
        text = text[1:-1].strip()
        if text.startswith(("'", '"')):
            return [_unescaped(match[2]) for match in _QUOTED.finditer(text)]
        return text.split(",") if "," in text else text.split()
    if heads.separator:
        return text.split(heads.separator)
    return text.split() if _SPACED_NUMBERS.fullmatch(text) else _SEPARATORS.split(text)


def _unescaped(text: str) -> str:
    """Returns the text of a string that Python or JSON has written with backslashes."""
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape", "replace")
