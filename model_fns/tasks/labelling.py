"""Classification and regression: a class, a number or both for each text or pair."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.readers import Data
from seqsmith.data.row import Row, column_in
from seqsmith.data.settings import Settings
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.metrics.labels import (
    CLASSIFICATION_METRICS,
    REGRESSION_METRICS,
    classification_metrics,
    regression_metrics,
)
from seqsmith.model_fns.networks import heads
from seqsmith.model_fns.tasks.base import loss_weights
from seqsmith.model_fns.tasks.columns import DataConfig, Target
from seqsmith.model_fns.tasks.encoder import EncoderTask
from seqsmith.model_fns.tasks.labels import (
    HeadsConfig,
    find_labels,
    label_of,
    normalized_label,
    target_statistics,
)


@dataclass(frozen=True, kw_only=True)
class LabellingTask(EncoderTask):
    """Learns `label`, int32 [batch] indices of `heads.labels`, and/or `value`, float32 [batch]."""

    heads: HeadsConfig

    @classmethod
    def columns(cls, data: DataConfig, config: HeadsConfig) -> dict[str, str]:
        """Returns the column of each target that the task has: `label`, `value` or both."""
        raise NotImplementedError

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        found: Settings = {}
        columns = cls.columns(config.data, config.heads) if training else {}
        if "label" in columns and not given.get("heads.labels"):
            found["heads.labels"] = find_labels(data, columns["label"], config.heads.labels)
        if "value" in columns:
            found |= target_statistics(data, columns["value"], config.heads)
        return found

    def stale_heads(self, before: Mapping[str, Any]) -> list[str]:
        # Even in the same shape, a head for other classes or other units would only mislead.
        stale = []
        if "label" in self._columns and self.heads.labels != before.get("heads.labels"):
            stale.append("classifier")
        scale = self.heads.value_mean, self.heads.value_scale
        old_scale = before.get("heads.value_mean"), before.get("heads.value_scale")
        if "value" in self._columns and scale != old_scale:
            stale.append("regressor")
        return stale

    def sample(self, row: Row, result: Mapping[str, Any]) -> tuple[list[Any], ...]:
        references: list[Any] = []
        predictions = []
        if "label" in self._columns:
            label = result["prediction"]
            references.append(label_of(row, column_in(row, self._columns["label"], 1)))
            predictions.append(f"{label} ({result['probabilities'][label]:.0%})")
        if "value" in self._columns:
            references.append(self._targets(row)["value"])
            predictions.append(result.get("value", result["prediction"]))
        columns = self.data.inputs_in(row), self.data.pair_column
        return [row[name] for name in columns if name and name in row], references, predictions

    @cached_property
    def _columns(self) -> dict[str, str]:
        return self.columns(self.data, self.heads)

    @property
    def corpus_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        names = {"label": CLASSIFICATION_METRICS, "value": REGRESSION_METRICS}
        return tuple(name for target in self._columns for name in names[target])

    def features(self) -> Mapping[str, Feature]:
        kinds = {"label": "int32", "value": "float32"}
        targets = {name: Feature(kinds[name], target=True) for name in self._columns}
        return {**self.network.features(), **targets, **self.weight_feature()}

    def weights(self) -> Mapping[str, Weight]:
        weights = self.network.weights() | heads.pooler_weights(self.model)
        if "label" in self._columns:
            weights |= heads.linear_weights(self.model, "classifier", len(self.heads.labels))
        if "value" in self._columns:
            weights |= heads.linear_weights(self.model, "regressor", 1)
        return weights

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        if not targets:
            return self.encode_inputs(row)
        weight = self.encode_weight(row)
        if min(weight.values(), default=0) < 0:
            raise row.error("its weight is negative, which a weighted mean cannot take.")
        return {**self.encode_inputs(row), **self._targets(row), **weight}

    def _targets(self, row: Row) -> dict[str, float]:
        targets: dict[str, float] = {}
        if "label" in self._columns:
            targets["label"] = self.heads.index_of(row, column_in(row, self._columns["label"], 1))
        if "value" in self._columns:
            targets["value"] = row.number(column_in(row, self._columns["value"], 1))
        return targets

    def _outputs(self, context: Context, batch: Batch) -> dict[str, tf.Tensor]:
        """Returns the heads' float32 outputs: `logits`, [batch, classes], and `value`, [batch]."""
        pooling = self.heads.pooling or ("mean" if self.vocabulary.cls_id is None else "first")
        x = heads.pool(context, self.network.encode(context, batch), batch["input_mask"], pooling)
        x = context.dropout(x, self.model.dropout, "pooler")
        outputs = {}
        if "label" in self._columns:
            outputs["logits"] = heads.linear(context, x, "classifier")
        if "value" in self._columns:
            value = heads.linear(context, x, "regressor")[:, 0]
            outputs["value"] = value * (self.heads.value_scale or 1) + (self.heads.value_mean or 0)
        return outputs

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        outputs = self._outputs(context, batch)
        weight = loss_weights(batch)
        means: dict[str, Mean] = {}
        if (logits := outputs.get("logits")) is not None:
            context.mark_logits(logits, mask=weight * tf.ones_like(logits[:, 0]))
            nll = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], logits)
            factor = self.heads.classification_weight
            means["classification_loss"] = Loss(weight * nll, weight, coefficient=factor)
            means["accuracy"] = Mean(tf.equal(tf.argmax(logits, -1, tf.int32), batch["label"]))
        if "value" in outputs:
            error = outputs["value"] - batch["value"]
            factor = self.heads.regression_weight
            means["regression_loss"] = Loss(weight * tf.square(error), weight, coefficient=factor)
            means["mean_absolute_error"] = Mean(tf.abs(error))
        return means

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        outputs = self._outputs(context, batch)
        if (logits := outputs.pop("logits", None)) is not None:
            outputs["label"] = tf.argmax(logits, -1, tf.int32)
            outputs["probabilities"] = tf.nn.softmax(logits)
        return outputs

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        if "label" not in prediction:
            return {"prediction": float(prediction["value"])}
        probs = dict(zip(self.heads.labels, prediction["probabilities"].tolist(), strict=True))
        result = {"prediction": self.heads.labels[prediction["label"]], "probabilities": probs}
        return result | ({"value": float(prediction["value"])} if "value" in prediction else {})

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, float]:
        classes, values = [], []
        for row, result in results:
            expected = self._targets(row)
            if "label" in expected:
                predicted = self.heads.indices[normalized_label(result["prediction"])]
                classes.append((int(expected["label"]), predicted))
            if "value" in expected:
                values.append((expected["value"], result.get("value", result["prediction"])))
        metrics = classification_metrics(classes, len(self.heads.labels)) if classes else {}
        return metrics | (regression_metrics(values) if values else {})


class ClassificationTask(LabellingTask):
    head_weight = "classifier/bias"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.heads.labels:
            raise InputError(
                "This model has no classes yet. Fine-tune it first, with --task classification "
                "and --train_data."
            )

    @classmethod
    def columns(cls, data: DataConfig, config: HeadsConfig) -> dict[str, str]:
        second = {"value": config.regression_column} if config.regression_column else {}
        return {"label": data.targets_column} | second

    @classmethod
    def target(cls, config: Any) -> Target:
        heads = config.heads
        if not heads.labels:
            return Target("label", label_of)
        return Target("label", lambda row, column: heads.labels[heads.index_of(row, column)])

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        logits = self._outputs(context, batch)["logits"]
        return {"log_prob": -tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], logits)}


class RegressionTask(LabellingTask):
    head_weight = "regressor/bias"
    refused_keys = ("heads.labels", "heads.regression_column", "heads.classification_weight")

    @classmethod
    def columns(cls, data: DataConfig, config: HeadsConfig) -> dict[str, str]:
        return {"value": data.targets_column}

    @classmethod
    def target(cls, config: Any) -> Target:
        return Target("number", Row.number)

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        return {"squared_error": tf.square(self._outputs(context, batch)["value"] - batch["value"])}
