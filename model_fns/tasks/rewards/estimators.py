"""Surrogate losses whose gradients estimate that of minus the expected reward, and their critic.

B is the batch, N = B x samples, T time, D hidden and V the vocabulary. Rewards are float32 [N].
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.shapes import padded_to, shape_of
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks.layers import project
from seqsmith.model_fns.tasks.rewards.rollouts import Rollouts, gumbel

VALUE, CONTROL_VARIATE = "critic_value", "critic_relax"
"""The scopes of the two kinds of critic, a small network that learns to lower the variance."""
_WIDTH = 32
_OVERLAPS = 4


def reinforce(rollouts: Rollouts, advantages: tf.Tensor) -> tf.Tensor:
    """Returns REINFORCE's loss, [N], from advantages of [N, T] or [N, 1] (Williams, 1992)."""
    return -tf.reduce_sum(tf.stop_gradient(advantages) * rollouts.log_probs, 1)


def mean_of_others(rewards: tf.Tensor, copies: int) -> tf.Tensor:
    """Returns, for each sample, the mean reward of its row's other samples, [N].

    It does not depend on the sample itself, so as a baseline it adds no bias.
    """
    by_row = tf.reshape(rewards, [-1, copies])
    return tf.reshape(tf.reduce_sum(by_row, 1, keepdims=True) - by_row, [-1]) / (copies - 1)


def expected_risk(
    rollouts: Rollouts, rewards: tf.Tensor, copies: int, sharpness: float
) -> tf.Tensor:
    """Returns the expectation of 1 - reward over each row's distinct samples, [B].

    This is minimum risk training (Shen et al., 2016, arXiv:1512.02433).
    """
    ids = tf.reshape(rollouts.ids, [-1, copies, shape_of(rollouts.ids)[1]])
    same = tf.reduce_all(tf.equal(ids[:, None], ids[:, :, None]), -1)
    order = tf.range(copies)
    is_repeat = tf.reduce_any(same & (order[:, None] > order), -1)
    scores = sharpness * tf.reshape(tf.reduce_sum(rollouts.log_probs, 1), [-1, copies])
    probs = tf.nn.softmax(tf.where(is_repeat, -1e30, scores))
    return tf.reduce_sum(probs * (1 - tf.reshape(rewards, [-1, copies])), 1)


def relax(
    context: Context, rollouts: Rollouts, rewards: tf.Tensor, reference: tf.Tensor, length: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns RELAX's surrogate and the squared norm of its gradient at the logits, each [N].

    Grathwohl et al., 2018, arXiv:1711.00123, in its form for a series of actions: each token has a
    control variate that sees only its own noise and the past, so the estimate stays unbiased. The
    mean gradient does not depend on the critic, so lowering the norm lowers the variance.

    Args:
        reference: The reference's ids, int32 [N, any length].
        length: The length that noise is drawn for: at least T, and the same for every batch.
    """
    logits, layout, _ = rollouts.logits
    rows, time = shape_of(rollouts.ids)
    size = logits.shape[-1]
    log_probs = tf.nn.log_softmax(tf.stop_gradient(logits))
    chosen = tf.one_hot(layout.from_batch(rollouts.ids), size)
    states = layout.from_batch(rollouts.states)
    row = layout.from_batch(tf.range(rows)[:, None] + tf.zeros_like(rollouts.ids))
    in_reference = tf.reduce_max(tf.one_hot(tf.where(reference > EOS, reference, -1), size), 1)
    aligned = layout.from_batch(padded_to(reference, length)[:, :time])
    markers = tf.gather(in_reference, row), tf.one_hot(aligned, size), tf.one_hot(EOS, size)

    def noisy_logits(log_probs: tf.Tensor, site: str) -> tf.Tensor:
        """Returns logits plus Gumbel noise, drawn such that the chosen token's is the largest."""
        noise = gumbel(layout.from_batch(context.uniform([rows, length, size], site)[:, :time]))
        top = tf.reduce_sum(noise * chosen, -1, keepdims=True)
        return tf.where(chosen > 0, top, top - tf.nn.softplus(top - noise - log_probs))

    # The noise that made the choice has this distribution too, so it need not have been kept.
    free = noisy_logits(log_probs, "relax/free")
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch([free, log_probs])
        conditioned = noisy_logits(log_probs, "relax/conditioned")
        baseline = _control_variate(context, states, conditioned, markers)
        difference = _control_variate(context, states, free, markers) - baseline
    at_log_probs = tf.add_n(tape.gradient(difference, [free, log_probs]))
    at_log_probs += (tf.gather(rewards, row) - baseline)[..., None] * chosen
    gradient = at_log_probs - tf.exp(log_probs) * tf.reduce_sum(at_log_probs, -1, keepdims=True)

    def by_sample(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(layout.to_batch(tf.reduce_sum(x, -1)) * rollouts.real, 1)

    return -by_sample(tf.stop_gradient(gradient) * logits), by_sample(tf.square(gradient))


def critic_weights(hidden: int, scope: str) -> dict[str, Weight]:
    """Returns the critic's weights. Its output starts at 0, which gives plain REINFORCE."""
    weights = {
        "state/kernel": Weight((hidden, _WIDTH), stddev=1.0),
        "state/bias": Weight((_WIDTH,)),
        "output/kernel": Weight((_WIDTH, 1)),
        "output/bias": Weight(()),
    }
    if scope == CONTROL_VARIATE:
        weights["clues/kernel"] = Weight((_OVERLAPS, _WIDTH), stddev=1.0)
        weights["log_temperature"] = Weight(())
    return {f"{scope}/{name}": weight for name, weight in weights.items()}


def critic_value(
    context: Context, states: tf.Tensor, scope: str = VALUE, added: tf.Tensor | float = 0.0
) -> tf.Tensor:
    """Returns the expected reward, [...], from the decoder's states before a token, [..., D]."""
    weight = functools.partial(context.weight, exact=True)
    hidden = project(tf.math.l2_normalize(states, -1), weight(f"{scope}/state/kernel"))
    hidden = tf.tanh(hidden + weight(f"{scope}/state/bias") + added)
    # The factor keeps Adam's first steps, which all weights take at once, from overshooting.
    output = project(hidden, weight(f"{scope}/output/kernel"))[..., 0] * _WIDTH**-0.5
    return output + weight(f"{scope}/output/bias")


def _control_variate(
    context: Context, states: tf.Tensor, noisy: tf.Tensor, markers: Sequence[tf.Tensor]
) -> tf.Tensor:
    """Returns the expected reward, [...], given also a relaxed token: `noisy` logits, [..., V].

    The `markers`, each [..., V], are 1 at the reference's ids, its id here, and end-of-sequence.
    """
    weight = functools.partial(context.weight, exact=True)
    probs = tf.nn.softmax(noisy * tf.exp(-weight(f"{CONTROL_VARIATE}/log_temperature")))
    overlaps = [tf.reduce_sum(probs * marks, -1) for marks in (*markers, probs)]
    added = project(tf.stack(overlaps, -1), weight(f"{CONTROL_VARIATE}/clues/kernel"))
    return critic_value(context, states, CONTROL_VARIATE, added)
