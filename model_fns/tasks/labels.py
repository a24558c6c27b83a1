"""Class labels and regression targets: their settings, and finding them in the data."""

import functools
import logging
import math
import re
from dataclasses import dataclass

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, map_rows, source_name
from seqsmith.data.row import Row, column_in
from seqsmith.data.settings import Section, Settings, setting

log = logging.getLogger(__name__)

MAX_LABELS = 100_000
# Spreadsheets and pandas write the whole number 1 as 1.0 or 1,00.
_WHOLE = re.compile(r"(-?\d+)[.,]0{1,2}|(-?\d+)\.0+")


@dataclass(frozen=True, kw_only=True)
class HeadsConfig(Section):
    """The outputs of classification and regression."""

    section = "heads"

    labels: tuple[str, ...] = setting((), "The classes. Default: the training data's, sorted.")
    regression_column: str | None = setting(None, "Column of numbers to predict beside a class.")
    classification_weight: float = setting(1.0, "Multiplies the cross-entropy.", least=0)
    regression_weight: float = setting(1.0, "Multiplies the squared error.", least=0)
    value_mean: float | None = setting(
        None, "Added to the regression head's output. Default: the training data's mean."
    )
    value_scale: float | None = setting(
        None,
        "Multiplies that head's output first. Default: the data's standard deviation.",
        least=1e-30,
    )
    pooling: str | None = setting(
        None,
        "How token vectors are pooled. Default: first if the text starts with [CLS], else mean.",
        choices=("first", "mean"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.labels) == 1 or len(set(map(normalized_label, self.labels))) < len(self.labels):
            raise InputError('heads.labels needs two or more different names, as ["no","yes"].')

    def index_of(self, row: Row, column: str) -> int:
        label = label_of(row, column)
        if label not in self.indices:
            raise row.error(
                f"the label {label!r:.60} is none of the model's, {self.labels!r:.200}. "
                "Fix the row, or train with every class named in heads.labels."
            )
        return self.indices[label]

    @functools.cached_property
    def indices(self) -> dict[str, int]:
        return {normalized_label(label): index for index, label in enumerate(self.labels)}


def normalized_label(label: str) -> str:
    label = " ".join(label.split())
    if label.lower() in ("true", "false"):
        return label.lower()
    whole = _WHOLE.fullmatch(label)
    return (whole[1] or whole[2]) if whole else label


def label_of(row: Row, column: str) -> str:
    """Returns the row's label, which may be a name, a number or a boolean, as normalised text."""
    value = row[column]
    label, *others = [str(value)] if isinstance(value, bool) else row.texts(column)
    if others or not label.strip():
        raise row.error(f"column {column!r} must hold one label. Fix or remove the row.")
    return normalized_label(label)


def find_labels(data: Data, column: str, inherited: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the data's labels, sorted. If the checkpoint's labels cover them, returns those."""
    labels, rows = set(), 0
    for row, label in map_rows(lambda row: (row, label_of(row, column_in(row, column, 1))), data):
        labels.add(label)
        rows += 1
        if len(labels) > MAX_LABELS:
            raise row.error(f"over {MAX_LABELS:,} classes. For numbers, use --task regression.")
    if len(labels) < 2:
        raise InputError(
            f"{source_name(data)} has {len(labels)} different label(s) in {column!r}, and a "
            "classifier needs two. Check --targets_column."
        )
    if labels <= set(inherited):
        return inherited
    if len(labels) > max(rows / 2, 10):
        log.warning("Most rows have a label of their own. For numbers, use --task regression.")
    are_numbers = all(label.removeprefix("-").isdecimal() and len(label) < 20 for label in labels)
    ordered = sorted(sorted(labels), key=int) if are_numbers else sorted(labels)
    log.info("%d classes: %.300s", len(ordered), ", ".join(map(repr, ordered)))
    return tuple(ordered)


def target_statistics(data: Data, column: str, inherited: HeadsConfig) -> Settings:
    """Returns the targets' mean and standard deviation, as settings.

    They are left out if the checkpoint's are close, so that its regression head is kept.
    """
    # Welford's method stays accurate when the mean is large.
    count, mean, squares = 0, 0.0, 0.0
    for value in map_rows(lambda row: row.number(column_in(row, column, 1)), data):
        before = mean
        count += 1
        mean += (value - before) / count
        squares += (value - before) * (value - mean)
    scale = math.sqrt(squares / (count or 1)) or 1.0
    old = inherited.value_scale
    if old and abs(mean - (inherited.value_mean or 0)) < old and old / 2 < scale < 2 * old:
        return {}
    return {"heads.value_mean": mean, "heads.value_scale": scale}
