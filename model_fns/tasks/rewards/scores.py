"""The reward of each output. Ids are int32 [batch, time], and a text ends at end-of-sequence."""

from __future__ import annotations

import functools
import math
import numbers

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import EOS, PAD, Vocabulary
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.metrics.text import TextMetrics
from seqsmith.model_fns.tasks.rewards.config import RewardConfig, RewardFunction


def token_rouge(predicted: tf.Tensor, reference: tf.Tensor, kind: str, measure: str) -> tf.Tensor:
    """Returns ROUGE over ids, float32 [batch], on 0-1. The reference's length must be static."""
    order = 2 if kind == "rouge2" else 1
    is_ours, is_theirs = (_ngram_starts(ids, order) for ids in (predicted, reference))
    matches = _equal_ngrams(predicted, reference, order) & is_ours[..., None] & is_theirs[:, None]
    if kind == "rougeL":
        shared = _longest_common_subsequence(matches)
    else:
        # The k-th copy of an n-gram counts if the reference has k of them.
        time = tf.range(shape_of(predicted)[1])
        earlier = _equal_ngrams(predicted, predicted, order) & (time[:, None] > time)
        shared = _count(_count(earlier) < _count(matches))
    ours, theirs = _count(is_ours), _count(is_theirs)
    whole = {"precision": ours, "recall": theirs, "f": (ours + theirs) / 2}[measure]
    return tf.math.divide_no_nan(shared, whole)


def _count(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(x, tf.float32), -1)


def _shift_left(x: tf.Tensor) -> tf.Tensor:
    return tf.pad(x[:, 1:], [[0, 0], [0, 1]])


def _ngram_starts(ids: tf.Tensor, order: int) -> tf.Tensor:
    is_text = tf.equal(tf.cumsum(tf.cast(tf.equal(ids, EOS), tf.int32), 1), 0)
    is_text &= tf.not_equal(ids, PAD)
    return is_text & _shift_left(is_text) if order == 2 else is_text


def _equal_ngrams(a: tf.Tensor, b: tf.Tensor, order: int) -> tf.Tensor:
    """Returns which n-grams of a equal which of b, as bool [batch, a's time, b's time]."""
    equal = tf.equal(a[..., None], b[:, None])
    return equal & _equal_ngrams(_shift_left(a), _shift_left(b), 1) if order == 2 else equal


def _longest_common_subsequence(matches: tf.Tensor) -> tf.Tensor:
    """Returns the LCS lengths, [batch], filling each table line as a running maximum."""
    rows, time, width = shape_of(matches)

    def shift_right(line: tf.Tensor, by: int) -> tf.Tensor:
        return tf.pad(line, [[0, 0], [by, 0]])[:, :width]

    def advance(t: tf.Tensor, above: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        line = tf.where(tf.gather(matches, t, axis=1), shift_right(above, 1) + 1, above)
        for power in range(math.ceil(math.log2(width))):
            line = tf.maximum(line, shift_right(line, 2**power))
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
    """Calls a Python reward function on each row's two texts, and returns float32 [batch]."""

    def reward_of(ours: str, theirs: str) -> float:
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
        return np.array(list(map(reward_of, *texts)), np.float32)

    # Not stateful, so that it is pruned from a pass that needs no reward.
    rewards = tf.numpy_function(each_row, [predicted, reference], tf.float32, stateful=False)
    return tf.ensure_shape(rewards, predicted.shape[:1])
