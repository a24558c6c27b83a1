"""The cross-entropy of tokens, with and without label smoothing. V is the vocabulary's size."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from seqsmith.data.lazy_tensorflow import deferred, tf
from seqsmith.data.settings import Section, setting


@dataclass(frozen=True, kw_only=True)
class LossConfig(Section):
    """The cross-entropy of each target token."""

    section = "loss"

    label_smoothing: float = setting(0.0, "Probability s taken off the label.", least=0, below=1)
    smoothing_over: str = setting(
        "all",
        "all: s/V on every id (PEGASUS). others: s/(V-1) on the other ids, less the target's "
        "entropy, so that a perfect match reads 0 (tensor2tensor, BigBird).",
        choices=("all", "others"),
    )


def negative_log_likelihood(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns float32 [...] from float32 logits, [..., V], and int32 labels, [...]."""
    if len(logits.shape) == 2:
        return _flat_nll(logits, labels)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


@deferred(lambda: tf.custom_gradient)
def _flat_nll(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Computes the loss by softmax, whose CPU kernel is several times as fast as the fused one."""
    probs = tf.nn.softmax(logits)
    tokens = tf.range(tf.shape(labels)[0])
    top, target = (tf.stack([tokens, x], 1) for x in (tf.argmax(logits, -1, tf.int32), labels))
    # The label's probability may underflow to 0, but the largest cannot.
    below_top = tf.gather_nd(logits, top) - tf.gather_nd(logits, target)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
        return tf.tensor_scatter_nd_sub(probs * upstream[:, None], target, upstream), None

    return below_top - tf.math.log(tf.gather_nd(probs, top)), gradient


def smooth(nll: tf.Tensor, logits: tf.Tensor, labels: tf.Tensor, config: LossConfig) -> tf.Tensor:
    """Returns the label-smoothed cross-entropy, shaped like `labels`, without dense targets."""
    s, size = config.label_smoothing, logits.shape[-1]
    if not s:
        return nll
    # The mean of -log p over the vocabulary; the log of the normaliser is nll + the label's logit.
    label_logit = tf.gather(logits, labels, batch_dims=len(labels.shape))
    mean_nll = nll + label_logit - tf.reduce_mean(logits, -1)
    if config.smoothing_over == "all":
        return (1 - s) * nll + s * mean_nll
    other = s / (size - 1)
    entropy = -((1 - s) * math.log(1 - s) + s * math.log(other))
    return (1 - s) * nll + other * (size * mean_nll - nll) - entropy


def sum_where(real: tf.Tensor, values: Any) -> tf.Tensor:
    """Sums [batch, time] over time under the padding mask `real`, and returns float32 [batch]."""
    return tf.reduce_sum(tf.cast(values, tf.float32) * real, 1)


def capped_exp(x: tf.Tensor) -> tf.Tensor:
    """Returns exp(x) with a cap, since float32 overflows near exp(88) and JSON has no infinity."""
    return tf.exp(tf.minimum(x, 80.0))
