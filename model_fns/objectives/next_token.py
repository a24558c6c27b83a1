"""The loss, metrics and scores of next-token prediction."""

from __future__ import annotations

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import Context, MarkedLogits, forward_pass
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.networks.positions import same_segment
from seqsmith.model_fns.networks.transformer import Output, Tokens
from seqsmith.model_fns.objectives import losses
from seqsmith.model_fns.objectives.losses import sum_where


def next_token_means(
    context: Context,
    output: Output,
    targets: Tokens,
    config: losses.LossConfig,
    factors: tf.Tensor | float = 1.0,
) -> dict[str, Mean]:
    """Returns the loss and metrics. `factors`, [batch], scale a row's loss but not its count."""
    logits, layout, _ = output
    real = tf.cast(targets.segments > 0, tf.float32)
    labels = layout.from_batch(targets.ids)
    forward_pass(context).logits.append(MarkedLogits(logits, real, layout.to_batch))
    nll = losses.negative_log_likelihood(logits, labels)
    smoothed = losses.smooth(nll, logits, labels, config)
    wrong = tf.not_equal(layout.to_batch(tf.argmax(logits, -1, tf.int32)), targets.ids)
    in_segment = same_segment(targets.segments, targets.segments)[:, 0]
    has_error = tf.reduce_any(in_segment & wrong[:, None], -1)
    starts = tf.equal(targets.positions, 0)
    lengths = sum_where(real, 1.0)
    total_nll = sum_where(real, layout.to_batch(nll))
    return {
        "loss": Loss(factors * sum_where(real, layout.to_batch(smoothed)), lengths),
        "perplexity": Mean(total_nll, lengths, transform=losses.capped_exp),
        "token_accuracy": Mean(sum_where(real, ~wrong), lengths),
        "sequence_accuracy": Mean(sum_where(real, starts & ~has_error), sum_where(real, starts)),
    }


def next_token_scores(output: Output, ids: tf.Tensor) -> dict[str, tf.Tensor]:
    """Returns `log_prob` and `target_tokens`, each [batch], for int32 ids, [batch, time]."""
    logits, layout, segments = output
    nll = losses.negative_log_likelihood(logits, layout.from_batch(ids))
    real = tf.cast(segments > 0, tf.float32)
    return {
        "log_prob": -sum_where(real, layout.to_batch(nll)),
        "target_tokens": tf.cast(sum_where(real, 1.0), tf.int32),
    }
