"""Classification and regression: a class, a number or both for each text or pair."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.readers import Data
from seqsmith.data.row import Row, column_in
from seqsmith.data.settings import Settings
from seqsmith.model_fns.core.context import Context, Estimates, forward_pass
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.metrics.labels import (
    CLASSIFICATION_METRICS,
    REGRESSION_METRICS,
    classification_metrics,
    per_class_metrics,
    per_class_names,
    regression_metrics,
)
from seqsmith.model_fns.networks import heads
from seqsmith.model_fns.tasks.base import Verdict, loss_weights
from seqsmith.model_fns.tasks.class_choice import find_labels
from seqsmith.model_fns.tasks.classes import label_of, name_in_file, without_decimal_comma
from seqsmith.model_fns.tasks.columns import DataConfig, Target
from seqsmith.model_fns.tasks.labels import (
    POOLER_SETTINGS,
    HeadsConfig,
    heads_keys_except,
    target_statistics,
)
from seqsmith.model_fns.tasks.one_logit import one_logit_defaults, one_logit_for_run
from seqsmith.model_fns.tasks.pooled import PooledTask


class LabellingTask(PooledTask):
    """Learns `label`, int32 [batch] indices of `heads.labels`, and/or `value`, float32 [batch]."""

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
        if "label" in columns:
            found["heads.decimal_commas"] = False
        if "label" in columns and not given.get("heads.labels"):
            found["heads.labels"] = find_labels(data, columns["label"], config.heads.labels)
        if "label" in columns and config.heads.one_logit:
            labels = found.get("heads.labels", config.heads.labels)
            found |= one_logit_for_run(config.heads, labels)
        # Where rows may lack a target, the student keeps its teacher's scale.
        if "value" in columns and not config.distill.allow_unlabelled:
            found |= target_statistics(data, columns["value"], config.heads)
        return found

    def stale_heads(self, before: Mapping[str, Any]) -> list[str]:
        # Even in the same shape, a head for other classes or other units would only mislead.
        stale = []
        if self._has_classifier and self.heads.labels != before.get("heads.labels"):
            stale.append("classifier")
        scale = self.heads.value_mean, self.heads.value_scale
        old_scale = before.get("heads.value_mean"), before.get("heads.value_scale")
        if "value" in self._columns and scale != old_scale:
            stale.append("regressor")
        return stale

    def sample(self, row: Row, result: Mapping[str, Any]) -> tuple[list[Any], ...]:
        references: list[Any] = []
        predictions = []
        if verdict := self.verdict(row, result):
            references.append(verdict.truth)
            predictions.append(f"{verdict.predicted} ({verdict.confidence:.0%})")
        if "value" in self._columns:
            references.append(self.encode_targets(row)["value"])
            predictions.append(result.get("value", result["prediction"]))
        return self.shown_inputs(row), references, predictions

    @cached_property
    def _columns(self) -> dict[str, str]:
        return self.columns(self.data, self.heads)

    @property
    def _has_classifier(self) -> bool:
        return "label" in self._columns and not self.heads.one_logit

    @property
    def corpus_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        names = {"label": CLASSIFICATION_METRICS, "value": REGRESSION_METRICS}
        of_classes = per_class_names(self.heads.labels) if self.heads.per_class else ()
        return tuple(name for target in self._columns for name in names[target]) + of_classes

    def features(self) -> Mapping[str, Feature]:
        kinds = {"label": "int32", "value": "float32"}
        targets = {name: Feature(kinds[name], target=True) for name in self._columns}
        return {**self.network.features(), **targets, **self.weight_feature()}

    def weights(self) -> dict[str, Weight]:
        weights = super().weights()
        if self._has_classifier:
            weights |= heads.linear_weights(self.model, "classifier", len(self.heads.labels))
        if "value" in self._columns or self.heads.one_logit:
            weights |= heads.linear_weights(self.model, "regressor", 1)
        return weights

    def encode_targets(self, row: Row) -> dict[str, Any]:
        targets: dict[str, Any] = {}
        if "label" in self._columns:
            column = column_in(row, self._columns["label"], 1)
            label, classes = label_of(row, column), self.heads.classes
            if self.heads.decimal_commas and classes.named(label) is None:
                label = without_decimal_comma(label)
            targets["label"] = classes.index(label, row, column)
        if "value" in self._columns:
            targets["value"] = row.number(column_in(row, self._columns["value"], 1))
        return targets

    def _outputs(self, context: Context, batch: Batch) -> dict[str, tf.Tensor]:
        """Returns the heads' float32 outputs: `logits`, [batch, classes], and `value`, [batch]."""
        x = self.pooled(context, batch)
        if self.heads.one_logit:
            return {"logits": heads.binary_logits(self._value(context, x))}
        outputs = {}
        if "label" in self._columns:
            outputs["logits"] = heads.linear(context, x, "classifier")
        if "value" in self._columns:
            outputs["value"] = self._value(context, x)
        return outputs

    def _value(self, context: Context, pooled: tf.Tensor) -> tf.Tensor:
        value = heads.linear(context, pooled, "regressor")[:, 0]
        return value * (self.heads.value_scale or 1) + (self.heads.value_mean or 0)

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
            if logits is None:
                forward_pass(context).estimates = Estimates(outputs["value"], weight, factor)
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
        indices = {label: index for index, label in enumerate(self.heads.labels)}
        classes, values = [], []
        for row, result in results:
            expected = self.encode_targets(row)
            if "label" in expected:
                classes.append((expected["label"], indices[result["prediction"]]))
            if "value" in expected:
                values.append((expected["value"], result.get("value", result["prediction"])))
        metrics = classification_metrics(classes, len(self.heads.labels)) if classes else {}
        if classes and self.heads.per_class:
            targets, predicted = zip(*classes, strict=True)
            metrics |= per_class_metrics(targets, predicted, self.heads.labels)
        return metrics | (regression_metrics(values) if values else {})


class ClassificationTask(LabellingTask):
    head_weight = "classifier/bias"
    refused_keys = ("heads.threshold", "heads.separator")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.heads.labels:
            raise InputError(
                "This model has no classes yet. Fine-tune it first, with --task classification "
                "and --train_data."
            )
        if self.heads.one_logit and (len(self.heads.labels) != 2 or self.heads.regression_column):
            raise InputError(
                "heads.one_logit needs exactly two classes, and no heads.regression_column. "
                "Leave it out."
            )

    @classmethod
    def checkpoint_defaults(
        cls, stored: Mapping[str, Any], weights: Collection[str], given: Mapping[str, Any]
    ) -> Settings:
        return one_logit_defaults(stored, weights, given)

    @classmethod
    def columns(cls, data: DataConfig, config: HeadsConfig) -> dict[str, str]:
        second = {"value": config.regression_column} if config.regression_column else {}
        return {"label": data.targets_column} | second

    @classmethod
    def target(cls, config: Any) -> Target:
        classes = config.heads.classes

        def read(row: Row, column: str) -> str:
            label = label_of(row, column)
            if classes.names:
                return classes.names[classes.index(label, row, column)]
            return name_in_file(label, row, column)

        return Target("label", read)

    def verdict(self, row: Row, result: Mapping[str, Any]) -> Verdict:
        labels, predicted = self.heads.labels, result["prediction"]
        truth = labels[self.encode_targets(row)["label"]]
        return Verdict(truth, predicted, result["probabilities"][predicted], labels)

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        logits = self._outputs(context, batch)["logits"]
        return {"log_prob": -tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], logits)}


class RegressionTask(LabellingTask):
    head_weight = "regressor/bias"
    refused_keys = heads_keys_except(
        "regression_weight", "value_mean", "value_scale", *POOLER_SETTINGS
    )

    @classmethod
    def columns(cls, data: DataConfig, config: HeadsConfig) -> dict[str, str]:
        return {"value": data.targets_column}

    @classmethod
    def target(cls, config: Any) -> Target:
        return Target("number", Row.number)

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        return {"squared_error": tf.square(self._outputs(context, batch)["value"] - batch["value"])}
