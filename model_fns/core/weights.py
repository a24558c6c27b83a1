"""Declared weights, and the variables made from them."""

from __future__ import annotations

import functools
import hashlib
import math
import re
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf

CARRIED = "carried_state/"
"""The name prefix, in a batch and in a checkpoint, of state that is carried between steps."""
TRAINING_ONLY = "training_only"
"""The scope of weights that a run trains and saves, but that are no part of the finished model."""


@dataclass(frozen=True)
class Weight:
    """Declares a float32 variable and its initial distribution. `Weight(shape)` starts at zero.

    Seqsmith creates the variable, and a task reads it with `Context.weight`. Unless a checkpoint
    supplies it, its initial value depends only on this declaration, its name and the run's seed.

    Attributes:
        mean: The mean of the initial values. If `stddev` is 0, they all equal it.
        stddev: Their standard deviation, for either distribution.
        uniform: Whether they are drawn from a uniform distribution, instead of a normal one.
    """

    shape: tuple[int, ...]
    _: KW_ONLY
    mean: float = 0.0
    stddev: float = 0.0
    uniform: bool = False

    @classmethod
    def glorot(cls, inputs: int, outputs: int) -> Weight:
        """Returns an [inputs, outputs] kernel, uniform with variance 2 / (inputs + outputs)."""
        return cls((inputs, outputs), stddev=math.sqrt(2 / (inputs + outputs)), uniform=True)


@dataclass(frozen=True)
class ExternalWeights:
    """Declares weights that are never trained or saved, but read from `checkpoint` at each start.

    A task finds each under `scope` followed by its name in the checkpoint.
    """

    checkpoint: str
    scope: str
    weights: Mapping[str, Weight]


def random_key(seed: int, name: str) -> int:
    """Returns 63 random bits that depend only on the seed and the name."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{name}".encode()).digest()[:8], "big") >> 1


def matching_names(patterns: Sequence[str], names: Collection[str], key: str) -> set[str]:
    """Returns the names that the patterns of the setting `key` match. Each must match some."""
    found: set[str] = set()
    for pattern in patterns:
        try:
            matches = {name for name in names if re.search(pattern, name)}
        except re.error as error:
            raise InputError(f"{key}: {pattern!r} is not a regular expression ({error}).") from None
        if not matches:
            example = ", ".join(list(names)[:3])
            raise InputError(f"{key}: {pattern!r} matches no variable. Names look like {example}.")
        found |= matches
    return found


def frozen_names(weights: Mapping[str, Weight], patterns: Sequence[str]) -> set[str]:
    frozen = matching_names(patterns, weights, "optimizer.freeze")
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
    """Creates a variable for each weight, whose initial value depends on the seed and its name.

    The caller will fill those named in `loaded` from a checkpoint, so they get no random values.
    """
    frozen = frozen_names(weights, freeze)
    variables = {}
    for name, weight in weights.items():
        start = Weight(weight.shape) if name in loaded else weight
        initial = functools.partial(initial_value, start, seed, name)
        variables[name] = tf.compat.v1.get_variable(
            name, weight.shape, tf.float32, initial, trainable=name not in frozen, use_resource=True
        )
    return variables


def create_external_variables(external: ExternalWeights | None) -> dict[str, tf.Variable]:
    """Creates zero variables for the runtime to fill. In a graph, no saver sees them."""
    if external is None:
        return {}
    shapes = {external.scope + name: weight.shape for name, weight in external.weights.items()}
    return {name: zero_variable(name, shape) for name, shape in shapes.items()}


def zero_variable(
    name: str, shape: Sequence[int], dtype: tf.DType | str = "float32", *, saved: bool = False
) -> tf.Variable:
    """Creates an untrained variable. Unless it is `saved`, it starts at zero in each session."""
    zeros = tf.compat.v1.zeros_initializer()
    collections = None if saved else [tf.compat.v1.GraphKeys.LOCAL_VARIABLES]
    return tf.compat.v1.get_variable(
        name,
        shape,
        tf.as_dtype(dtype),
        zeros,
        trainable=False,
        collections=collections,
        use_resource=True,
    )


def initial_value(weight: Weight, seed: int, name: str, *_: Any, **__: Any) -> tf.Tensor:
    """Returns a weight's initial value, ignoring what else TensorFlow passes to an initializer."""
    shape = tf.constant(weight.shape, tf.int32)
    mean = float(weight.mean)
    if not weight.stddev:
        return tf.fill(shape, mean)
    key = tf.constant([random_key(seed, name), 0], tf.int64)
    if weight.uniform:
        limit = math.sqrt(3) * weight.stddev
        return tf.random.stateless_uniform(shape, key, mean - limit, mean + limit)
    return tf.random.stateless_normal(shape, key, mean, weight.stddev)
