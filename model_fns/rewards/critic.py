"""The small network that learns to lower a gradient's variance. N samples, T time, D hidden."""

from collections.abc import Sequence

import tensorflow as tf

from seqsmith.model_fns.context import Context
from seqsmith.model_fns.networks.layers import project
from seqsmith.model_fns.weights import Weight

SCOPE = "critic"
_WIDTH = 32
_CLUES = 4


def critic_weights(hidden: int, *, relaxed: bool) -> dict[str, Weight]:
    """Its output starts at zero, where either estimator is plain REINFORCE."""
    weights = {
        "state/kernel": Weight((hidden, _WIDTH), stddev=1.0),
        "state/bias": Weight((_WIDTH,)),
        "output/kernel": Weight((_WIDTH, 1)),
        "output/bias": Weight(()),
    }
    if relaxed:
        weights["clues/kernel"] = Weight((_CLUES, _WIDTH), stddev=1.0)
        weights["log_temperature"] = Weight(())
    return {f"{SCOPE}/{name}": weight for name, weight in weights.items()}


def _weight(context: Context, name: str) -> tf.Tensor:
    return context.weight(f"{SCOPE}/{name}", exact=True)


def value(context: Context, states: tf.Tensor, added: tf.Tensor | float = 0.0) -> tf.Tensor:
    """The reward that is expected from the decoder's state before a token: [..., D] to [...]."""
    hidden = project(tf.math.l2_normalize(states, -1), _weight(context, "state/kernel"))
    hidden = tf.tanh(hidden + _weight(context, "state/bias") + added)
    # The factor keeps Adam's first steps, which all weights take at once, from overshooting.
    output = project(hidden, _weight(context, "output/kernel"))[..., 0] * _WIDTH**-0.5
    return output + _weight(context, "output/bias")


def control_variate(
    context: Context, states: tf.Tensor, noisy: tf.Tensor, wanted: Sequence[tf.Tensor]
) -> tf.Tensor:
    """The same, given a relaxed token too: logits with Gumbel noise, [..., V].

    Args:
        wanted: Each [..., V], marking the reference's ids, its id here, and end-of-sequence.
    """
    shares = tf.nn.softmax(noisy * tf.exp(-_weight(context, "log_temperature")))
    clues = [tf.reduce_sum(shares * marks, -1) for marks in (*wanted, shares)]
    return value(context, states, project(tf.stack(clues, -1), _weight(context, "clues/kernel")))
