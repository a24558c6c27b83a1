"""Decides which of a checkpoint's trained heads a new run keeps."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from seqsmith.data.readers import Data, read_rows
from seqsmith.data.row import class_names
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.classes import Classes, are_placeholders, numbered

log = logging.getLogger(__name__)


def stale_heads(
    task: BuiltInTask,
    before: Mapping[str, Any],
    labels: tuple[str, ...],
    given: Mapping[str, Any],
    data: Data | None,
) -> list[str]:
    """Returns the heads that start anew, because they were trained for other targets.

    Args:
        before: The checkpoint's settings.
        labels: The classes of the new run.
        given: The settings that the user gave.
    """
    old = before.get("heads.labels", ())
    if old and labels and old != labels:
        if same_classes(old, labels, by_position=bool(given.get("heads.labels"))):
            log.info("The checkpoint's classes get these names: %s.", numbered(labels))
            before = {**before, "heads.labels": labels}
        elif data is not None and _numbers_stand_for_both(old, labels, data):
            log.log(
                logging.INFO if are_placeholders(old) else logging.WARNING,
                "The checkpoint's head is kept, under the file's names: %s. Before, %s.",
                *(numbered(labels), numbered(old)),
            )
            before = {**before, "heads.labels": labels}
        elif not before.get("heads.one_logit"):
            log.info("The checkpoint has other classes than this run: %s.", numbered(old))
    return task.stale_heads(before)


def warn_of_reordering(before: Mapping[str, Any], labels: tuple[str, ...]) -> None:
    """Warns if a trained head is used with its own classes in another order."""
    old = before.get("heads.labels", ())
    if old != labels and sorted(old) == sorted(labels):
        log.warning(
            "heads.labels renames the head's outputs, and does not reorder them, so the classes "
            "swap their meanings. In the checkpoint, %s.",
            numbered(old),
        )


def same_classes(old: Sequence[str], new: Sequence[str], *, by_position: bool) -> bool:
    """Returns whether a head for the classes `old` is one for `new`, output by output.

    With `by_position`, classes that only have numbers match any names.
    """
    if len(old) != len(new):
        return False
    if by_position and are_placeholders(old):
        return True
    return list(map(Classes(old).named, new)) == list(range(len(old)))


def _numbers_stand_for_both(old: tuple[str, ...], new: tuple[str, ...], data: Data) -> bool:
    """Returns whether `new` are the file's own names for numbers that could index `old` too."""
    head = Classes(old)
    if len(old) != len(new) or any(head.named(name) is not None for name in new):
        return False
    first = next(read_rows(data))
    return any(class_names(first, column) == new for column in first)
