"""Declared weights, and the variables made from them."""

import functools
import hashlib
import math
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import tensorflow as tf

from seqsmith.data.errors import InputError

CARRIED = "carried_state/"
"""Starts the name of what a task carries between steps: in a batch, and in a checkpoint."""


@dataclass(frozen=True)
class Weight:
    """A float32 variable's shape, and the distribution that it starts from: zeros by default."""

    shape: tuple[int, ...]
    _: KW_ONLY
    mean: float = 0.0
    stddev: float = 0.0
    uniform: bool = False

    @classmethod
    def glorot(cls, inputs: int, outputs: int) -> "Weight":
        """An [inputs, outputs] kernel, uniform with variance 2 / (inputs + outputs)."""
        return cls((inputs, outputs), stddev=math.sqrt(2 / (inputs + outputs)), uniform=True)


@dataclass(frozen=True)
class ExternalWeights:
    """Weights that are never trained or saved, but read from `checkpoint` at every start.

    A task finds each under `scope` followed by its name in the checkpoint.
    """

    checkpoint: str
    scope: str
    weights: Mapping[str, Weight]


def random_key(seed: int, name: str) -> int:
    """63 bits that depend on the seed and the name alone."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:8], "big") >> 1


def frozen_names(weights: Mapping[str, Weight], patterns: Sequence[str]) -> set[str]:
    """The weights that the patterns freeze. Each must match some, and some must be left."""
    frozen: set[str] = set()
    for pattern in patterns:
        matches = {name for name in weights if re.search(pattern, name)}
        if not matches:
            raise InputError(
                f"optimizer.freeze: {pattern!r} matches no variable. "
                f"Names look like {', '.join(list(weights)[:3])}."
            )
        frozen |= matches
    if len(frozen) == len(weights):
        raise InputError("No variable is left to train. Narrow optimizer.freeze.")
    return frozen


def create_variables(
    weights: Mapping[str, Weight],
    *,
    seed: int,
    freeze: Sequence[str] = (),
    loaded: Container[str] = (),
) -> dict[str, tf.Variable]:
    """One variable for each weight. Its first value is a function of (seed, name).

    Args:
        loaded: Those that the caller will fill from a checkpoint. No time is spent drawing them.
    """
    frozen = frozen_names(weights, freeze)
    return {
        name: tf.compat.v1.get_variable(
            name,
            weight.shape,
            tf.float32,
            functools.partial(
                first_value, Weight(weight.shape) if name in loaded else weight, seed, name
            ),
            trainable=name not in frozen,
            use_resource=True,
        )
        for name, weight in weights.items()
    }


def create_external_variables(borrowed: ExternalWeights | None) -> dict[str, tf.Variable]:
    """Zeros for the runtime to fill. In a graph they are local, so that no saver sees them."""
    if borrowed is None:
        return {}
    return {
        borrowed.scope + name: local_variable(borrowed.scope + name, weight.shape, tf.float32)
        for name, weight in borrowed.weights.items()
    }


def local_variable(name: str, shape: Sequence[int], dtype: tf.DType) -> tf.Variable:
    """A variable of a graph that starts at zero in each session and is never saved."""
    return tf.compat.v1.get_variable(
        name,
        shape,
        dtype,
        tf.compat.v1.zeros_initializer(),
        trainable=False,
        collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES],
        use_resource=True,
    )


def first_value(weight: Weight, seed: int, name: str, *_: Any, **__: Any) -> tf.Tensor:
    """Passes over the further arguments that TensorFlow gives an initializer."""
    shape, mean = tf.constant(weight.shape, tf.int32), float(weight.mean)
    if not weight.stddev:
        return tf.fill(shape, mean)
    key = tf.constant([random_key(seed, name), 0], tf.int64)
    if weight.uniform:
        reach = math.sqrt(3) * weight.stddev
        return tf.random.stateless_uniform(shape, key, mean - reach, mean + reach)
    return tf.random.stateless_normal(shape, key, mean, weight.stddev)
