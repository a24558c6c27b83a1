"""The settings that a built-in task takes from its data, where they were not given."""

import logging
import math

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, map_rows, read_rows, source_name
from seqsmith.data.row import column_in, state_of
from seqsmith.data.settings import Settings
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.labelling import MAX_LABELS, HeadsConfig, LabellingTask, label_of
from seqsmith.model_fns.tasks.masked_lm import NEXT_SENTENCE, MaskedLMTask
from seqsmith.model_fns.tasks.stream_lm import StreamLMTask
from seqsmith.pipeline.config.sections import Config

log = logging.getLogger(__name__)


def survey(
    kind: type[BuiltInTask], config: Config, given: Settings, data: Data, *, training: bool
) -> Settings:
    found: Settings = {}
    if issubclass(kind, MaskedLMTask) and given.get("masking.next_sentence") is None:
        has_labels = NEXT_SENTENCE in next(read_rows(data), ())
        found["masking.next_sentence"] = has_labels and (training or config.masking.next_sentence)
    if issubclass(kind, StreamLMTask):
        found["lm.labels"] = _has_labels(config, given, data, training=training)
    if issubclass(kind, LabellingTask) and training:
        columns = kind.columns(config.data, config.heads)
        if "label" in columns and not given.get("heads.labels"):
            found["heads.labels"] = _labels(data, columns["label"], config.heads.labels)
        if "value" in columns:
            spread = _spread(data, columns["value"], config.heads)
            found |= {key: value for key, value in spread.items() if given.get(key) is None}
    return found


def _has_labels(config: Config, given: Settings, data: Data, *, training: bool) -> bool:
    first, labels = next(read_rows(data), None), config.lm.labels
    if first is None:
        return bool(labels)
    is_offered = "data.targets_column" in given if state_of(first).has_header else len(first) == 2
    if training and given.get("lm.labels") is None:
        return is_offered or bool(
            labels and state_of(first).has_header and config.data.targets_column in first
        )
    if not labels and not state_of(first).has_header and is_offered:
        raise InputError(
            "This model predicts no labels (lm.labels). Give it the text's file alone."
        )
    return bool(labels)


def _labels(data: Data, column: str, inherited: tuple[str, ...]) -> tuple[str, ...]:
    """The checkpoint's, if they cover the data's: its classifier is then trained on."""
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


def _spread(data: Data, column: str, inherited: HeadsConfig) -> Settings:
    """Nothing if the checkpoint's suits the data: its regressor is then trained on."""
    # Welford's method loses nothing to a large mean.
    count, mean, squares = 0, 0.0, 0.0
    for value in map_rows(lambda row: row.number(column_in(row, column, 1)), data):
        before, count = mean, count + 1
        mean += (value - before) / count
        squares += (value - before) * (value - mean)
    scale, old = math.sqrt(squares / (count or 1)) or 1.0, inherited.value_scale
    if old and abs(mean - (inherited.value_mean or 0)) < old and old / 2 < scale < 2 * old:
        return {}
    return {"heads.value_mean": mean, "heads.value_scale": scale}
