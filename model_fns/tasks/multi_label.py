"""Multi-label classification: any number of classes for each text or pair."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.readers import Data
from seqsmith.data.row import Row
from seqsmith.data.settings import Settings
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.metrics.labels import (
    MULTI_LABEL_METRICS,
    multi_label_metrics,
    per_class_metrics,
    per_class_names,
)
from seqsmith.model_fns.networks import heads
from seqsmith.model_fns.tasks.base import Verdict, loss_weights
from seqsmith.model_fns.tasks.classes import name_in_file
from seqsmith.model_fns.tasks.columns import Target
from seqsmith.model_fns.tasks.label_sets import find_label_set, label_flags, read_cell
from seqsmith.model_fns.tasks.labels import POOLER_SETTINGS, heads_keys_except
from seqsmith.model_fns.tasks.pooled import PooledTask

log = logging.getLogger(__name__)

_HEAD = "multi_label"
_NONE = "(no label)"


class MultiLabelTask(PooledTask):
    """Learns `labels`, int32 [batch, classes] of 0 and 1, with a sigmoid for each class."""

    head_weight = f"{_HEAD}/bias"
    refused_keys = heads_keys_except(
        "labels", "per_class", "threshold", "separator", *POOLER_SETTINGS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.heads.labels:
            raise InputError(
                "This model has no classes yet. Fine-tune it first, with --task multi_label and "
                "--train_data."
            )

    @classmethod
    def checkpoint_defaults(
        cls, stored: Mapping[str, Any], weights: Collection[str], given: Mapping[str, Any]
    ) -> Settings:
        # Many multi-label models on the hub do not say so, and thus open as plain classifiers.
        if "classifier/bias" not in weights or given.get("warm_start.rename"):
            return {}
        log.warning(
            "The checkpoint's head is marked as choosing one class, but gets a sigmoid for each. "
            "Unless it was trained that way, its probabilities mean little until it is fine-tuned."
        )
        rename = (f"^classifier/=>{_HEAD}/",)
        return {"warm_start.rename": rename, "heads.labels": stored.get("heads.labels", ())}

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        if not training or given.get("heads.labels"):
            return {}
        return {"heads.labels": find_label_set(data, config.data.targets_column, config.heads)}

    @classmethod
    def target(cls, config: Any) -> Target:
        names = config.heads.labels

        def read(row: Row, column: str) -> tuple[str, ...]:
            if names:
                return tuple(_flagged(names, label_flags(row, column, config.heads)))
            cell = read_cell(row, column, config.heads)
            flagged = (str(index) for index, flag in enumerate(cell.flags) if flag)
            return tuple(sorted({*flagged, *(name_in_file(x, row, column) for x in cell.labels)}))

        return Target("labels", read)

    def stale_heads(self, before: Mapping[str, Any]) -> list[str]:
        return [_HEAD] if self.heads.labels != before.get("heads.labels") else []

    @property
    def corpus_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        of_classes = per_class_names(self.heads.labels) if self.heads.per_class else ()
        return MULTI_LABEL_METRICS + of_classes

    def features(self) -> Mapping[str, Feature]:
        labels = Feature("int32", (len(self.heads.labels),), target=True)
        return {**self.network.features(), "labels": labels, **self.weight_feature()}

    def weights(self) -> dict[str, Weight]:
        return super().weights() | heads.linear_weights(self.model, _HEAD, len(self.heads.labels))

    def encode_targets(self, row: Row) -> dict[str, list[int]]:
        flags = label_flags(row, self.data.targets_in(row), self.heads)
        row.count("rows without a label", not any(flags))
        return {"labels": flags}

    def lacks_target(self, row: Row) -> bool:
        # A blank cell is a target too: it says that no class applies.
        return self.data.targets_in(row) not in row

    def _logits(self, context: Context, batch: Batch) -> tf.Tensor:
        return heads.linear(context, self.pooled(context, batch), _HEAD)

    def _chosen(self, logits: tf.Tensor) -> tf.Tensor:
        """Returns the predicted labels, as int32 [batch, classes] of 0 and 1."""
        return tf.cast(tf.sigmoid(logits) >= self.heads.threshold, tf.int32)

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        logits, weight = self._logits(context, batch), loss_weights(batch)
        row_weights = weight * tf.ones_like(logits[:, 0])
        mask = row_weights[:, None] * tf.ones_like(logits)
        context.mark_logits(heads.binary_logits(logits), mask=mask)
        loss = tf.reduce_mean(_cross_entropy(batch, logits), 1)
        is_exact = tf.reduce_all(tf.equal(self._chosen(logits), batch["labels"]), 1)
        return {"classification_loss": Loss(weight * loss, weight), "accuracy": Mean(is_exact)}

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        logits = self._logits(context, batch)
        return {"labels": self._chosen(logits), "probabilities": tf.sigmoid(logits)}

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        return {"log_prob": -tf.reduce_sum(_cross_entropy(batch, self._logits(context, batch)), 1)}

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        names = self.heads.labels
        return {
            "prediction": _flagged(names, prediction["labels"].tolist()),
            "probabilities": dict(zip(names, prediction["probabilities"].tolist(), strict=True)),
        }

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, float]:
        names, true_rows, predicted_rows = self.heads.labels, [], []
        for row, result in results:
            true_rows.append(np.array(self.encode_targets(row)["labels"], np.int8))
            chosen = set(result["prediction"])
            predicted_rows.append(np.array([name in chosen for name in names], np.int8))
        targets, predicted = np.stack(true_rows), np.stack(predicted_rows)
        of_classes = per_class_metrics(targets, predicted, names) if self.heads.per_class else {}
        return multi_label_metrics(targets, predicted) | of_classes

    def sample(self, row: Row, result: Mapping[str, Any]) -> tuple[list[Any], ...]:
        shown = [f"{name} ({result['probabilities'][name]:.0%})" for name in result["prediction"]]
        return self.shown_inputs(row), [_joined(self._true_labels(row))], [_joined(shown)]

    def verdict(self, row: Row, result: Mapping[str, Any]) -> Verdict:
        """Returns as confidence that of the surest wrong decision, or else of the least sure."""
        truth, predicted = self._true_labels(row), result["prediction"]
        sureness = {x: p if x in predicted else 1 - p for x, p in result["probabilities"].items()}
        wrong = [sureness[name] for name in set(truth) ^ set(predicted)]
        confidence = max(wrong) if wrong else min(sureness.values())
        return Verdict(_joined(truth), _joined(predicted), confidence)

    def _true_labels(self, row: Row) -> list[str]:
        return _flagged(self.heads.labels, self.encode_targets(row)["labels"])


def _cross_entropy(batch: Batch, logits: tf.Tensor) -> tf.Tensor:
    """Returns the binary cross-entropy of each class, [batch, classes]."""
    return tf.nn.sigmoid_cross_entropy_with_logits(tf.cast(batch["labels"], tf.float32), logits)


def _flagged(names: Sequence[str], flags: Sequence[int]) -> list[str]:
    return [name for name, flag in zip(names, flags, strict=True) if flag]


def _joined(labels: Sequence[str]) -> str:
    return ", ".join(labels) or _NONE
