"""The reward of each output. Ids are int32 [batch, time], and a text ends at end-of-sequence."""

import functools
import math
import numbers

import numpy as np
import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.vocabulary import EOS, PAD, Vocabulary
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.metrics.text import TextMetrics
from seqsmith.model_fns.tasks.rewards.config import RewardConfig, RewardFunction


def token_rouge(predicted: tf.Tensor, reference: tf.Tensor, kind: str, measure: str) -> tf.Tensor:
    """float32 [batch], on 0-1. The reference's length must be static."""
    order = 2 if kind == "rouge2" else 1
    is_ours, is_theirs = (_starts_of_grams(ids, order) for ids in (predicted, reference))
    matches = _equal_grams(predicted, reference, order) & is_ours[..., None] & is_theirs[:, None]
    if kind == "rougeL":
        shared = _longest_common_subsequence(matches)
    else:
        # The k-th copy of an n-gram counts if the reference has k of them.
        time = tf.range(shape_of(predicted)[1])
        earlier = _equal_grams(predicted, predicted, order) & (time[:, None] > time)
        shared = _count(_count(earlier) < _count(matches))
    ours, theirs = _count(is_ours), _count(is_theirs)
    whole = {"precision": ours, "recall": theirs, "f": (ours + theirs) / 2}[measure]
    return tf.math.divide_no_nan(shared, whole)


def _count(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(x, tf.float32), -1)


def _later(x: tf.Tensor) -> tf.Tensor:
    """At each time, what the next one holds."""
    return tf.pad(x[:, 1:], [[0, 0], [0, 1]])


def _starts_of_grams(ids: tf.Tensor, order: int) -> tf.Tensor:
    is_text = tf.equal(tf.cumsum(tf.cast(tf.equal(ids, EOS), tf.int32), 1), 0)
    is_text &= tf.not_equal(ids, PAD)
    return is_text & _later(is_text) if order == 2 else is_text


def _equal_grams(a: tf.Tensor, b: tf.Tensor, order: int) -> tf.Tensor:
    """bool [batch, a's time, b's time]."""
    equal = tf.equal(a[..., None], b[:, None])
    return equal & _equal_grams(_later(a), _later(b), 1) if order == 2 else equal


def _longest_common_subsequence(matches: tf.Tensor) -> tf.Tensor:
    """The usual table, a line at a time. A line is the running maximum of its candidates."""
    rows, time, width = shape_of(matches)

    def shifted(line: tf.Tensor, by: int) -> tf.Tensor:
        return tf.pad(line, [[0, 0], [by, 0]])[:, :width]

    def advance(t: tf.Tensor, above: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        line = tf.where(tf.gather(matches, t, axis=1), shifted(above, 1) + 1, above)
        for power in range(math.ceil(math.log2(width))):
            line = tf.maximum(line, shifted(line, 2**power))
        return t + 1, tf.ensure_shape(line, above.shape)

    last = tf.while_loop(lambda t, _: t < time, advance, (0, tf.zeros([rows, width], tf.int32)))[1]
    return tf.cast(last[:, -1], tf.float32)


def text_rouge(config: RewardConfig) -> RewardFunction:
    metrics = functools.cache(TextMetrics)
    measure = "fmeasure" if config.measure == "f" else config.measure
    kind = str(config.metric)
    return lambda ours, theirs: getattr(metrics().rouge(ours, [theirs])[kind], measure)


def on_host(
    function: RewardFunction, vocabulary: Vocabulary, predicted: tf.Tensor, reference: tf.Tensor
) -> tf.Tensor:
    """float32 [batch]: the function of each row's two texts."""

    def checked(ours: str, theirs: str) -> float:
        try:
            value: object = function(ours, theirs)
        except Exception as error:
            value = error
        if not (isinstance(value, numbers.Real | np.bool_) and math.isfinite(float(value))):
            raise InputError(
                f"The reward function gave {value!r:.200} for {ours!r:.100}. It must return a "
                "finite number, even for an empty text."
            )
        return float(value)

    def each_row(*ids: np.ndarray) -> np.ndarray:
        texts = ([vocabulary.decode(row) for row in x.tolist()] for x in ids)
        return np.array(list(map(checked, *texts)), np.float32)

    # Not stateful, so that a pass that needs no reward is pruned of it.
    rewards = tf.numpy_function(each_row, [predicted, reference], tf.float32, stateful=False)
    return tf.ensure_shape(rewards, predicted.shape[:1])
