"""The small network that learns to lower a gradient's variance. N samples, T time, D hidden."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks.layers import project

VALUE, CONTROL_VARIATE = "critic_value", "critic_relax"
"""The scopes of the two kinds."""
_WIDTH = 32
_CLUES = 4


def critic_weights(hidden: int, scope: str) -> dict[str, Weight]:
    """Its output starts at zero, where either estimator is plain REINFORCE."""
    weights = {
        "state/kernel": Weight((hidden, _WIDTH), stddev=1.0),
        "state/bias": Weight((_WIDTH,)),
        "output/kernel": Weight((_WIDTH, 1)),
        "output/bias": Weight(()),
    }
    if scope == CONTROL_VARIATE:
        weights["clues/kernel"] = Weight((_CLUES, _WIDTH), stddev=1.0)
        weights["log_temperature"] = Weight(())
    return {f"{scope}/{name}": weight for name, weight in weights.items()}


def value(
    context: Context, states: tf.Tensor, scope: str = VALUE, added: tf.Tensor | float = 0.0
) -> tf.Tensor:
    """The reward that is expected from the decoder's state before a token: [..., D] to [...]."""
    weight = functools.partial(context.weight, exact=True)
    hidden = project(tf.math.l2_normalize(states, -1), weight(f"{scope}/state/kernel"))
    hidden = tf.tanh(hidden + weight(f"{scope}/state/bias") + added)
    # The factor keeps Adam's first steps, which all weights take at once, from overshooting.
    output = project(hidden, weight(f"{scope}/output/kernel"))[..., 0] * _WIDTH**-0.5
    return output + weight(f"{scope}/output/bias")


def control_variate(
    context: Context, states: tf.Tensor, noisy: tf.Tensor, wanted: Sequence[tf.Tensor]
) -> tf.Tensor:
    """The same, given a relaxed token too: logits with Gumbel noise, [..., V].

    Args:
        wanted: Each [..., V], marking the reference's ids, its id here, and end-of-sequence.
    """
    scope, weight = CONTROL_VARIATE, functools.partial(context.weight, exact=True)
    shares = tf.nn.softmax(noisy * tf.exp(-weight(f"{scope}/log_temperature")))
    clues = [tf.reduce_sum(shares * marks, -1) for marks in (*wanted, shares)]
    added = project(tf.stack(clues, -1), weight(f"{scope}/clues/kernel"))
    return value(context, states, scope, added)
