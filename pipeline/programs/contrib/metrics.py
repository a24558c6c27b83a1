"""`tf.contrib.metrics`. Unlike in `tf.metrics`, the predictions come before the labels.

A streaming metric is a pair: its value so far, and the op that adds a batch to it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

Metric: TypeAlias = tuple[tf.Tensor, tf.Tensor]
Collections: TypeAlias = Sequence[str] | None

_core = tf.compat.v1.metrics


def _predictions_first(metric: Callable[..., Metric]) -> Callable[..., Metric]:
    def streaming(predictions: tf.Tensor, labels: tf.Tensor, *args: Any, **kwargs: Any) -> Metric:
        return metric(labels, predictions, *args, **kwargs)

    return streaming


streaming_accuracy = _predictions_first(_core.accuracy)
streaming_auc = _predictions_first(_core.auc)
streaming_false_negatives = _predictions_first(_core.false_negatives)
streaming_false_positives = _predictions_first(_core.false_positives)
streaming_mean_absolute_error = _predictions_first(_core.mean_absolute_error)
streaming_mean_iou = _predictions_first(_core.mean_iou)
streaming_mean_relative_error = _predictions_first(_core.mean_relative_error)
streaming_mean_squared_error = _predictions_first(_core.mean_squared_error)
streaming_precision = _predictions_first(_core.precision)
streaming_precision_at_thresholds = _predictions_first(_core.precision_at_thresholds)
streaming_recall = _predictions_first(_core.recall)
streaming_recall_at_thresholds = _predictions_first(_core.recall_at_thresholds)
streaming_root_mean_squared_error = _predictions_first(_core.root_mean_squared_error)
streaming_sensitivity_at_specificity = _predictions_first(_core.sensitivity_at_specificity)
streaming_sparse_average_precision_at_k = _predictions_first(_core.average_precision_at_k)
streaming_sparse_precision_at_k = _predictions_first(_core.precision_at_k)
streaming_sparse_recall_at_k = _predictions_first(_core.recall_at_k)
streaming_specificity_at_sensitivity = _predictions_first(_core.specificity_at_sensitivity)
streaming_true_negatives = _predictions_first(_core.true_negatives)
streaming_true_positives = _predictions_first(_core.true_positives)


def streaming_recall_at_k(
    predictions: tf.Tensor, labels: tf.Tensor, k: int, *args: Any, **kwargs: Any
) -> Metric:
    """The share of rows whose label is among their k best. Further arguments are `mean`'s."""
    is_found = tf.math.in_top_k(labels, predictions, k)
    return _core.mean(tf.cast(is_found, tf.float32), *args, **kwargs)


def streaming_concat(
    values: tf.Tensor,
    axis: int = 0,
    max_size: int | None = None,
    metrics_collections: Collections = None,
    updates_collections: Collections = None,
    name: str | None = None,
) -> Metric:
    """All batches joined along `axis`, up to `max_size`. The update gives the size so far."""
    with tf.compat.v1.variable_scope(name, "streaming_concat"):
        values = tf.convert_to_tensor(values)
        shape = values.shape.as_list()
        shape[axis] = 0
        if None in shape:
            raise ValueError(
                f"streaming_concat got the shape {values.shape}. Only axis {axis} may be unknown."
            )
        empty = tf.TensorShape(shape)
        shape[axis] = None
        so_far = _local_variable(lambda: tf.zeros(empty, values.dtype), "array", shape)
        first = (slice(None),) * (axis % len(shape)) + (slice(max_size),)
        joined = tf.concat([so_far, values], axis)[first]
        with tf.control_dependencies([so_far.assign(joined, read_value=False)]):
            size = tf.identity(tf.shape(joined)[axis])
        return _collect(so_far.read_value(), size, metrics_collections, updates_collections)


def streaming_covariance(
    predictions: tf.Tensor,
    labels: tf.Tensor,
    weights: Any = None,
    metrics_collections: Collections = None,
    updates_collections: Collections = None,
    name: str | None = None,
) -> Metric:
    """The unbiased sample covariance, in which a weight counts as that many repetitions."""

    def covariance(products: tf.Tensor) -> tf.Tensor:
        count = products[0, 0]
        return tf.where(count > 1, _centred(products)[0, 1] / (count - 1), float("nan"))

    with tf.compat.v1.variable_scope(name, "covariance"):
        sums = _sums_of_products(predictions, labels, weights)
        value, update = (tf.cast(covariance(each), tf.float32) for each in sums)
        return _collect(value, update, metrics_collections, updates_collections)


def streaming_pearson_correlation(
    predictions: tf.Tensor,
    labels: tf.Tensor,
    weights: Any = None,
    metrics_collections: Collections = None,
    updates_collections: Collections = None,
    name: str | None = None,
) -> Metric:
    def correlation(products: tf.Tensor) -> tf.Tensor:
        centred = _centred(products)
        return centred[0, 1] / tf.sqrt(centred[0, 0] * centred[1, 1])

    with tf.compat.v1.variable_scope(name, "pearson_r"):
        sums = _sums_of_products(predictions, labels, weights)
        value, update = (tf.cast(correlation(each), tf.float32) for each in sums)
        return _collect(value, update, metrics_collections, updates_collections)


def f1_score(
    labels: tf.Tensor,
    predictions: tf.Tensor,
    weights: Any = None,
    num_thresholds: int = 200,
    metrics_collections: Collections = None,
    updates_collections: Collections = None,
    name: str | None = None,
) -> Metric:
    """The best F1 over evenly spaced thresholds. In this one, the labels come first."""
    tiny = 1e-7
    inner = [index / (num_thresholds - 1) for index in range(1, num_thresholds - 1)]
    thresholds = [-tiny, *inner, 1 + tiny]
    with tf.compat.v1.variable_scope(name, "f1"):
        precisions = _core.precision_at_thresholds(labels, predictions, thresholds, weights)
        recalls = _core.recall_at_thresholds(labels, predictions, thresholds, weights)
        value, update = (
            tf.reduce_max(2 * precision * recall / (precision + recall + tiny))
            for precision, recall in zip(precisions, recalls, strict=True)
        )
        return _collect(value, update, metrics_collections, updates_collections)


def accuracy(
    predictions: tf.Tensor, labels: tf.Tensor, weights: Any = None, name: str | None = None
) -> tf.Tensor:
    """The accuracy of one batch. This one does not stream."""
    is_right = tf.cast(tf.equal(predictions, labels), tf.float32)
    weights = tf.ones_like(is_right) * (1.0 if weights is None else weights)
    return tf.divide(tf.reduce_sum(is_right * weights), tf.reduce_sum(weights), name)


def aggregate_metrics(*value_update_tuples: Metric) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    values, updates = zip(*value_update_tuples, strict=True)
    return list(values), list(updates)


def aggregate_metric_map(
    names_to_tuples: Mapping[str, Metric],
) -> tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]:
    values = {name: value for name, (value, _) in names_to_tuples.items()}
    return values, {name: update for name, (_, update) in names_to_tuples.items()}


def _sums_of_products(predictions: tf.Tensor, labels: tf.Tensor, weights: Any) -> Metric:
    """Streams the weighted sums of all products of (1, prediction, label), of shape [3, 3]."""
    # In float32, subtracting the means afterwards would cancel most digits.
    x, y = (tf.reshape(tf.cast(each, tf.float64), [-1]) for each in (predictions, labels))
    rows = tf.stack([tf.ones_like(x), x, y])
    weighted = rows
    if weights is not None:
        spread = tf.broadcast_to(tf.squeeze(weights), tf.shape(tf.squeeze(labels)))
        weighted = rows * tf.reshape(tf.cast(spread, tf.float64), [-1])
    sums = _local_variable(lambda: tf.zeros([3, 3], tf.float64), "sums", [3, 3])
    updated = sums.assign_add(tf.matmul(weighted, rows, transpose_b=True))
    return sums.read_value(), tf.convert_to_tensor(updated)


def _centred(products: tf.Tensor) -> tf.Tensor:
    """Returns the sums of products of (prediction, label) about their means, of shape [2, 2]."""
    return products[1:, 1:] - products[1:, :1] * products[:1, 1:] / products[0, 0]


def _local_variable(initial: Callable[[], tf.Tensor], name: str, shape: Any) -> tf.Variable:
    keys = tf.compat.v1.GraphKeys
    return tf.compat.v1.Variable(
        initial,
        trainable=False,
        collections=[keys.LOCAL_VARIABLES, keys.METRIC_VARIABLES],
        name=name,
        use_resource=True,
        shape=tf.TensorShape(shape),
    )


def _collect(
    value: tf.Tensor, update: tf.Tensor, for_value: Collections, for_update: Collections
) -> Metric:
    tf.compat.v1.add_to_collections(for_value or [], value)
    tf.compat.v1.add_to_collections(for_update or [], update)
    return value, update
