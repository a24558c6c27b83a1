"""Reads what one evaluation saved of its predictions, and leaves out any part that is damaged."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqsmith.pipeline.training.samples import PARTS


@dataclass(frozen=True)
class Confusion:
    """`counts[true][predicted]` for the classes in `labels`. `omitted` rows involve others."""

    labels: list[str]
    counts: list[list[int]]
    omitted: int


@dataclass(frozen=True)
class Predictions:
    """The first `rows`, and for a classifier its most confident `mistakes` and its `confusion`.

    A row has a list of texts for each of `PARTS`, and may say whether it is `correct`.
    """

    rows: list[dict[str, Any]]
    mistakes: list[dict[str, Any]]
    confusion: Confusion | None


def read_predictions(record: Mapping[str, Any]) -> Predictions:
    rows, mistakes = (_valid_rows(record.get(key)) for key in ("rows", "mistakes"))
    return Predictions(rows, mistakes, _valid_confusion(record.get("confusion")))


def _valid_rows(rows: Any) -> list[dict[str, Any]]:
    return [
        row
        for row in (rows if isinstance(rows, list) else [])
        if isinstance(row, dict) and all(isinstance(row.get(part), list) for part in PARTS)
    ]


def _valid_confusion(stored: Any) -> Confusion | None:
    try:
        labels = [str(label) for label in stored["labels"]]
        counts = [[int(count) for count in row] for row in stored["counts"]]
        omitted = int(stored.get("omitted", 0))
    except (TypeError, KeyError, ValueError, OverflowError):
        return None
    is_square = {len(counts), *map(len, counts)} == {len(labels)}
    return Confusion(labels, counts, omitted) if is_square else None
