"""Token losses."""

import math
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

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
    """float32 [..., V] and int32 [...] to float32 [...]."""
    if len(logits.shape) == 2:
        return _of_flat_tokens(logits, labels)
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


@tf.custom_gradient
def _of_flat_tokens(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """The same from one softmax, whose CPU kernel is several times as fast as cross-entropy's."""
    shares, tokens = tf.nn.softmax(logits), tf.range(tf.shape(labels)[0])
    top, wanted = (tf.stack([tokens, x], 1) for x in (tf.argmax(logits, -1, tf.int32), labels))
    # The label's own share may round to 0. The largest cannot.
    below_top = tf.gather_nd(logits, top) - tf.gather_nd(logits, wanted)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, None]:
        return tf.tensor_scatter_nd_sub(shares * upstream[:, None], wanted, upstream), None

    return below_top - tf.math.log(tf.gather_nd(shares, top)), gradient


def smoothed(nll: tf.Tensor, logits: tf.Tensor, labels: tf.Tensor, config: LossConfig) -> tf.Tensor:
    """The cross-entropy against smoothed labels, shaped like them, with no dense target built."""
    s, size = config.label_smoothing, logits.shape[-1]
    if not s:
        return nll
    # The mean of -log p over the vocabulary; the log of the normaliser is nll + the label's logit.
    of_label = tf.gather(logits, labels, batch_dims=len(labels.shape))
    mean_nll = nll + of_label - tf.reduce_mean(logits, -1)
    if config.smoothing_over == "all":
        return (1 - s) * nll + s * mean_nll
    other = s / (size - 1)
    entropy = -((1 - s) * math.log(1 - s) + s * math.log(other))
    return (1 - s) * nll + other * (size * mean_nll - nll) - entropy


def sum_where(real: tf.Tensor, values: Any) -> tf.Tensor:
    """[batch, time] to float32 [batch], leaving padding out."""
    return tf.reduce_sum(tf.cast(values, tf.float32) * real, 1)


def capped_exp(x: tf.Tensor) -> tf.Tensor:
    """JSON has no infinity, and float32 ends near exp(88)."""
    return tf.exp(tf.minimum(x, 80.0))
