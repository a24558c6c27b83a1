"""The loss of `tf.contrib.seq2seq`."""

from collections.abc import Callable

import tensorflow as tf


def sequence_loss(
    logits: tf.Tensor,
    targets: tf.Tensor,
    weights: tf.Tensor,
    average_across_timesteps: bool = True,
    average_across_batch: bool = True,
    sum_over_timesteps: bool = False,
    sum_over_batch: bool = False,
    softmax_loss_function: Callable[..., tf.Tensor] | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Returns the weighted cross-entropy of logits of shape [batch, length, vocabulary].

    An average divides by the sum of the weights. A "sum" divides by how many of them are not 0.
    """
    averaged = [
        axis for axis, on in enumerate([average_across_batch, average_across_timesteps]) if on
    ]
    summed = [axis for axis, on in enumerate([sum_over_batch, sum_over_timesteps]) if on]
    if averaged and summed:
        raise ValueError("To use a sum_over option, set both average_across options to False.")
    with tf.name_scope(name or "sequence_loss"):
        loss_of = softmax_loss_function or tf.nn.sparse_softmax_cross_entropy_with_logits
        rows = tf.reshape(logits, [-1, tf.shape(logits)[2]])
        losses = loss_of(labels=tf.reshape(targets, [-1]), logits=rows)
        losses = tf.reshape(losses, tf.shape(targets)) * weights
        if not averaged and not summed:
            return losses
        sizes = weights if averaged else tf.cast(tf.not_equal(weights, 0), losses.dtype)
        axes = averaged or summed
        return tf.math.divide_no_nan(tf.reduce_sum(losses, axes), tf.reduce_sum(sizes, axes))
