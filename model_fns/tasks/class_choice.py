"""Chooses a new run's classes, from its data and from the head of its checkpoint."""

import collections
import logging
import re
from collections.abc import Callable, Collection, Sequence

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, map_rows, source_name
from seqsmith.data.row import Row, class_names, column_in
from seqsmith.model_fns.tasks.classes import (
    Classes,
    label_of,
    name_in_file,
    normalized_label,
    numbered,
)
from seqsmith.model_fns.tasks.labels import MAX_LABELS

log = logging.getLogger(__name__)

_JOINED_BY = re.compile(r"\s*[,;|]\s*")
# A spreadsheet may write the single label 1 as 1,00, and 00 is no second label.
_JOINED_NUMBERS = re.compile(r"\d+([,;| ] ?(0|[1-9]\d*))+")
_WRITTEN_LIST = re.compile(r"\[.+[, ].+\]")


def choose_classes(
    data: Data, read: Callable[[Row], Sequence[str]], inherited: tuple[str, ...], column: str
) -> tuple[str, ...]:
    """Returns the classes to train on.

    They are the checkpoint's, `inherited`, if those cover the data. Otherwise they are the names
    in the file's metadata, or else the data's labels, sorted.

    Args:
        read: Returns the labels of a row.
        column: The column that `read` takes them from.
    """

    def read_checked(row: Row) -> tuple[Row, list[str], tuple[str, ...]]:
        name = column_in(row, column, 1)
        labels = [name_in_file(normalized_label(label), row, name) for label in read(row)]
        return row, labels, class_names(row, name)

    found: set[str] = set()
    declared: dict[str, None] = {}
    rows = 0
    for row, labels, file_names in map_rows(read_checked, data):
        found.update(labels)
        rows += 1
        if not declared or not declared.keys() >= set(labels):
            declared |= dict.fromkeys(file_names)
        if len(found) > MAX_LABELS:
            raise row.error(f"over {MAX_LABELS:,} classes. For numbers, use --task regression.")
    if len(found) < 2:
        raise InputError(
            f"{source_name(data)} has {len(found)} different label(s) in {column!r}, and a "
            "classifier needs two. Check --targets_column."
        )
    # A file that says how many classes it has cannot mean the positions of another number.
    by_position = len(declared) in (0, len(inherited))
    if _covers(Classes(inherited), found | declared.keys(), by_position=by_position):
        return inherited
    if declared.keys() >= found:
        classes = tuple(declared)
    else:
        classes = _sorted(found)
        _warn_of_doubtful_labels(classes, rows)
    log.info("%d classes: %.300s", len(classes), ", ".join(map(repr, classes)))
    return classes


def find_labels(data: Data, column: str, inherited: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the classes to train on, for data that has one label in each row."""
    classes = choose_classes(
        data, lambda row: [label_of(row, column_in(row, column, 1))], inherited, column
    )
    if classes != inherited and (joined := _joined_labels(classes)):
        log.warning(
            "%.60r in %r looks like several labels, but is read as one class. For rows with "
            "several labels, use --task multi_label.",
            *(joined[0], column),
        )
    return classes


def _covers(head: Classes, labels: Collection[str], *, by_position: bool) -> bool:
    """Returns whether every label stands for one of the head's classes, and logs how."""
    unnamed = [label for label in labels if head.named(label) is None]
    if any(not by_position or head.at_position(label) is None for label in unnamed):
        return False
    if not unnamed:
        log.info("The checkpoint's classes are kept: %.300s.", ", ".join(map(repr, head.names)))
        return True
    log.info("The checkpoint's classes are kept, by their numbers: %s.", numbered(head.names))
    if len(labels) < len(head.names):
        log.warning(
            "The data has only %d of the checkpoint's %d classes. If its numbers mean something "
            "else, name its own classes in heads.labels, for a new head.",
            *(len(labels), len(head.names)),
        )
    return True


def _sorted(labels: Collection[str]) -> tuple[str, ...]:
    are_numbers = all(label.removeprefix("-").isdecimal() and len(label) < 20 for label in labels)
    return tuple(sorted(sorted(labels), key=int) if are_numbers else sorted(labels))


def _warn_of_doubtful_labels(classes: tuple[str, ...], rows: int) -> None:
    if len(classes) > max(rows / 2, 10):
        log.warning("Most rows have a label of their own. For numbers, use --task regression.")
    # -1 and 1 are a usual pair of classes, and so is a scale that goes further below zero.
    others = [name for name in classes if name != "-1"]
    has_other_negatives = any(name.startswith("-") for name in others)
    if "-1" in classes and others != ["1"] and not has_other_negatives:
        log.warning(
            "-1 is trained as a class, but often marks a row without a label. If it does here, "
            "list the real classes in heads.labels, and give --skip_bad_rows."
        )
    spellings = collections.defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
    if alike := next((names for names in spellings.values() if len(names) > 1), None):
        log.warning("%.60r and %.60r differ only in case, but are two classes.", *alike[:2])


def _joined_labels(classes: tuple[str, ...]) -> list[str]:
    """Returns the classes that look like lists: of numbers, or of names that recur elsewhere."""
    parts = {name: set(_JOINED_BY.split(name)) for name in classes}
    uses = collections.Counter(part for found in parts.values() for part in found)
    recurring = {part for part, count in uses.items() if count > 1 and not part.isdecimal()}
    return [
        name
        for name, found in parts.items()
        if _JOINED_NUMBERS.fullmatch(name)
        or _WRITTEN_LIST.fullmatch(name)
        or (len(found) > 1 and found & recurring)
    ]
