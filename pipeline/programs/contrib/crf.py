"""`tf.contrib.crf`: a linear-chain conditional random field (Lafferty et al., 2001).

Scores are [batch, length, tags], tags are [batch, length] and lengths are [batch].
`transition_params[i, j]` is the score of tag j following tag i.
"""

import numpy as np
import tensorflow as tf


def crf_unary_score(
    tag_indices: tf.Tensor, sequence_lengths: tf.Tensor, inputs: tf.Tensor
) -> tf.Tensor:
    return _sum_within(tf.gather(inputs, tag_indices, batch_dims=2), sequence_lengths)


def crf_binary_score(
    tag_indices: tf.Tensor, sequence_lengths: tf.Tensor, transition_params: tf.Tensor
) -> tf.Tensor:
    tags = tf.cast(tag_indices, tf.int32)
    pairs = tags[:, :-1] * tf.shape(transition_params)[0] + tags[:, 1:]
    scores = tf.gather(tf.reshape(transition_params, [-1]), pairs)
    return _sum_within(scores, tf.cast(sequence_lengths, tf.int32) - 1)


def crf_sequence_score(
    inputs: tf.Tensor,
    tag_indices: tf.Tensor,
    sequence_lengths: tf.Tensor,
    transition_params: tf.Tensor,
) -> tf.Tensor:
    """Returns the unnormalized score of each row's tags."""
    unary = crf_unary_score(tag_indices, sequence_lengths, inputs)
    return unary + crf_binary_score(tag_indices, sequence_lengths, transition_params)


def crf_log_norm(
    inputs: tf.Tensor, sequence_lengths: tf.Tensor, transition_params: tf.Tensor
) -> tf.Tensor:
    """Returns the log of the summed exponential scores of all tag sequences; 0 for an empty row."""
    inputs = tf.convert_to_tensor(inputs)
    lengths = tf.cast(sequence_lengths, tf.int32)

    def advance(totals: tf.Tensor, step: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        position, scores = step
        arriving = tf.reduce_logsumexp(totals[:, :, None] + transition_params, 1)
        return tf.where(_has_transition(position, lengths), arriving + scores, totals)

    totals = tf.scan(advance, _steps(inputs), inputs[:, 0])[-1]
    return tf.reduce_logsumexp(totals, 1) * tf.cast(lengths > 0, inputs.dtype)


def crf_log_likelihood(
    inputs: tf.Tensor,
    tag_indices: tf.Tensor,
    sequence_lengths: tf.Tensor,
    transition_params: tf.Tensor | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each row's log-likelihood, and the transitions: by default a new variable."""
    if transition_params is None:
        transition_params = tf.compat.v1.get_variable("transitions", [inputs.shape[2]] * 2)
    score = crf_sequence_score(inputs, tag_indices, sequence_lengths, transition_params)
    return score - crf_log_norm(inputs, sequence_lengths, transition_params), transition_params


def crf_decode(
    potentials: tf.Tensor, transition_params: tf.Tensor, sequence_length: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each row's best tags, as int32 and with 0 after its end, and their score."""
    potentials = tf.convert_to_tensor(potentials)
    lengths = tf.cast(sequence_length, tf.int32)
    batch, length, tag_count = tf.unstack(tf.shape(potentials))
    first = potentials[:, 0]
    # Outside a row, each tag points back to itself, so the last real tag is carried to the end.
    stay = tf.broadcast_to(tf.range(tag_count), [batch, tag_count])
    stay.set_shape(first.shape)

    def forward(state: tuple[tf.Tensor, ...], step: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        (best, _), (position, scores) = state, step
        arriving = best[:, :, None] + transition_params
        is_inside = _has_transition(position, lengths)
        return (
            tf.where(is_inside, tf.reduce_max(arriving, 1) + scores, best),
            tf.where(is_inside, tf.argmax(arriving, 1, tf.int32), stay),
        )

    def backward(tags: tf.Tensor, pointers: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.gather(pointers, tags, batch_dims=1), tags.shape)

    best, pointers = tf.scan(forward, _steps(potentials), (first, stay))
    last = tf.argmax(best[-1], 1, tf.int32)
    earlier = tf.scan(backward, pointers, last, reverse=True)[1:]
    tags = tf.transpose(tf.concat([earlier, last[None]], 0))
    tags *= tf.sequence_mask(tf.maximum(lengths, 1), length, tf.int32)
    tags.set_shape(potentials.shape[:2])
    return tags, tf.reduce_max(best[-1], 1)


def viterbi_decode(score: np.ndarray, transition_params: np.ndarray) -> tuple[list[int], float]:
    """Returns the best tags and their score, in NumPy, for one row of shape [length, tags]."""
    best, pointers = np.asarray(score[0]), []
    for scores in score[1:]:
        arriving = best[:, None] + transition_params
        pointers.append(arriving.argmax(0))
        best = arriving.max(0) + scores
    tags = [int(best.argmax())]
    for previous in reversed(pointers):
        tags.append(int(previous[tags[-1]]))
    return tags[::-1], best.max()


def _steps(scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the positions and their scores. The first is included, so a loop is never empty."""
    return tf.range(tf.shape(scores)[1]), tf.transpose(scores, [1, 0, 2])


def _has_transition(position: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    return ((position > 0) & (position < lengths))[:, None]


def _sum_within(scores: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(scores * tf.sequence_mask(lengths, tf.shape(scores)[1], scores.dtype), 1)
