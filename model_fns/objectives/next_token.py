"""What a decoder's logits say about the tokens that it was to write."""

import tensorflow as tf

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
    """`factors`, [batch], scale each row's loss but not its count of tokens."""
    logits, grid, _ = output
    real, labels = tf.cast(targets.segments > 0, tf.float32), grid.from_batch(targets.ids)
    forward_pass(context).logits.append(MarkedLogits(logits, real, grid.to_batch))
    nll = losses.negative_log_likelihood(logits, labels)
    smoothed = losses.smoothed(nll, logits, labels, config)
    wrong = tf.not_equal(grid.to_batch(tf.argmax(logits, -1, tf.int32)), targets.ids)
    spoiled = tf.reduce_any(same_segment(*[targets.segments] * 2)[:, 0] & wrong[:, None], -1)
    starts, lengths = tf.equal(targets.positions, 0), sum_where(real, 1.0)
    plain = sum_where(real, grid.to_batch(nll))
    return {
        "loss": Loss(factors * sum_where(real, grid.to_batch(smoothed)), lengths),
        "perplexity": Mean(plain, lengths, transform=losses.capped_exp),
        "token_accuracy": Mean(sum_where(real, ~wrong), lengths),
        "sequence_accuracy": Mean(sum_where(real, starts & ~spoiled), sum_where(real, starts)),
    }


def next_token_scores(output: Output, ids: tf.Tensor) -> dict[str, tf.Tensor]:
    """`log_prob` and `target_tokens`, each [batch], of int32 [batch, time]."""
    logits, grid, segments = output
    nll = losses.negative_log_likelihood(logits, grid.from_batch(ids))
    real = tf.cast(segments > 0, tf.float32)
    return {
        "log_prob": -sum_where(real, grid.to_batch(nll)),
        "target_tokens": tf.cast(sum_where(real, 1.0), tf.int32),
    }
