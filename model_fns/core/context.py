"""What one forward pass may use: weights, the mode, random draws and tags."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import tensorflow as tf

from seqsmith.data.errors import InputError, nearest
from seqsmith.model_fns.core.draws import (
    hashed_words,
    mask_from_stock,
    philox_words,
    stock_of_masks,
)
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.core.weights import random_key

_MAX_DRAWS_PER_SITE = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Pass:
    """The circumstances of a forward pass.

    Attributes:
        first_row: Its batch's place in the global one.
        repeat: Tells apart the draws of layers that share their sites' names.
    """

    training: bool = False
    precision: str = "float32"
    recompute: bool = False
    on_tpu: bool = False
    seed: int = 0
    step: tf.Tensor | int = 0
    first_row: tf.Tensor | int = 0
    repeat: tf.Tensor | int = 0


class Offered(NamedTuple):
    """Logits for distillation. `to_batch` gives one value for each of them the shape of `mask`."""

    logits: tf.Tensor
    mask: tf.Tensor
    to_batch: Callable[[tf.Tensor], tf.Tensor]


class Context:
    """Handed to a task for each forward pass.

    A random draw is a function of (seed, step, row of the global batch, site), so it is the same
    however the batch is split, and after a restart. Give each place that draws a site of its own.
    A TPU draws other numbers than a CPU or GPU.

    Attributes:
        training: Whether this pass will be followed by an update.
        dtype: To compute in: float32 or bfloat16.
    """

    def __init__(self, weights: Mapping[str, tf.Tensor], circumstances: Pass) -> None:
        self.training = circumstances.training
        self.dtype = tf.as_dtype(circumstances.precision)
        self._pass = circumstances
        self._weights = weights
        # Cast here, so that a decoding loop does not cast at each turn.
        self._cast = {name: tf.cast(weight, self.dtype) for name, weight in weights.items()}
        self._counter = tf.cast(circumstances.step, tf.int64) * _MAX_DRAWS_PER_SITE
        self._counter += circumstances.repeat
        self._tags: dict[str, Mean] = {}
        self._logits: list[Offered] = []
        self._kept: dict[str, tf.Tensor] = {}
        self._stocks: dict[Any, tf.Tensor] = {}

    def weight(self, name: str, *, exact: bool = False) -> tf.Tensor:
        """A declared weight, in `dtype`; or in float32 if `exact`."""
        if name not in self._weights:
            raise InputError(f"weights() declares no {name!r}.{nearest(name, self._weights)}")
        return (self._weights if exact else self._cast)[name]

    def dropout(
        self, x: tf.Tensor, rate: float, site: str, *, shared_axes: Sequence[int] = ()
    ) -> tf.Tensor:
        """Dropout on [batch, ...] in training. One mask is broadcast along `shared_axes`."""
        if not self.training or not rate:
            return x
        rows, *shape = (1 if axis in shared_axes else n for axis, n in enumerate(shape_of(x)))
        source = self if 0 not in shared_axes else self._for_all_rows()
        if self._pass.on_tpu:
            threshold = min(round(rate * 2**16), 2**16 - 1) - 2**15
            kept = hashed_words(*source._stream(site), [rows, *shape]) >= threshold * 2**16
            return x * (tf.cast(kept, x.dtype) * (1 / (1 - rate)))
        mask = source._mask([rows, math.prod(shape)], x.dtype, rate, site)
        return x * tf.reshape(mask, [rows, *shape])

    def _mask(
        self,
        shape: Sequence[Any],
        dtype: tf.DType,
        rate: float,
        site: str,
        places: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Zeros and 1 / (1 - rate) of `shape`, [batch, ..., width]; or its lines at `places`."""
        # A loop's body is a graph of its own, whose tensors cannot be used outside it.
        wanted = tf.compat.v1.get_default_graph(), rate, dtype
        if wanted not in self._stocks:
            self._stocks[wanted] = stock_of_masks(*self._stream("stock")[:2], rate, dtype)
        return mask_from_stock(self._stocks[wanted], *self._stream(site), shape, places)

    def uniform(self, shape: Sequence[Any], site: str, *, draw: tf.Tensor | int = 0) -> tf.Tensor:
        """float32 of `shape`, [batch, ...], strictly between 0 and 1. A loop counts `draw` up."""
        size, stream = math.prod(shape[1:]), self._stream(site, draw)
        if self._pass.on_tpu:
            words = hashed_words(*stream, shape)
        else:
            words = philox_words(*stream, shape[0], size)[:, :size]
        # 23 bits and a half fit a float32 exactly, so nothing rounds to 1.
        fractions = (tf.cast(tf.bitwise.right_shift(words, 9) + 2**22, tf.float32) + 0.5) / 2**23
        return tf.reshape(fractions, shape)

    def tag(self, name: str, x: tf.Tensor, *, mask: tf.Tensor | None = None) -> None:
        """Logs the mean and RMS of x, [batch, ...], in training. `mask` covers its leading axes."""
        if not self.training:
            return
        x = tf.stop_gradient(tf.cast(x, tf.float32))
        weight = tf.ones(tf.shape(x)[:1]) if mask is None else tf.cast(mask, tf.float32)
        inner, masked = range(weight.shape.rank, x.shape.rank), range(1, weight.shape.rank)
        for label, values, transform in (("mean", x, None), ("rms", tf.square(x), tf.sqrt)):
            self._tags[f"activations/{name}/{label}"] = Mean(
                tf.reduce_sum(tf.reduce_mean(values, list(inner)) * weight, list(masked)),
                tf.reduce_sum(weight, list(masked)),
                transform=transform,
            )

    def mark_logits(self, logits: tf.Tensor, *, mask: tf.Tensor | None = None) -> None:
        """Offers [batch, ..., classes] for distillation. `mask` has all axes but the last."""
        mask = tf.ones(shape_of(logits)[:-1]) if mask is None else tf.cast(mask, tf.float32)
        self._logits.append(Offered(tf.cast(logits, tf.float32), mask, tf.identity))

    def _fixed(self, scope: str) -> "Context":
        """For the network under `scope`, which is not trained. Its draws are this pass's."""
        own = {k.removeprefix(scope): x for k, x in self._weights.items() if k.startswith(scope)}
        own = {name: tf.stop_gradient(weight) for name, weight in own.items()}
        return Context(own, replace(self._pass, training=False))

    def _for_all_rows(self) -> "Context":
        """For draws that every shard and micro-batch must make alike."""
        return Context({}, replace(self._pass, first_row=0))

    def _widened(self, copies: int) -> "Context":
        """For a batch in which each row of this one stands `copies` times in a row."""
        return Context(self._weights, replace(self._pass, first_row=self._pass.first_row * copies))

    def block(
        self, scope: str, function: Callable[..., tf.Tensor], *inputs: tf.Tensor
    ) -> tf.Tensor:
        """`function(context, *inputs)`, whose activations need not be kept for the backward pass.

        With `train.recompute` they are computed again instead. The function may then use only
        `inputs` and the weights under `scope/`, and its tags are not logged.
        """
        if not (self.training and self._pass.recompute):
            return function(self, *inputs)
        return self._alike([scope], function, *inputs)

    def _alike(
        self, scopes: Sequence[str], function: Callable[..., tf.Tensor], *inputs: tf.Tensor
    ) -> tf.Tensor:
        """`block` for each scope in turn. Each result is the first input of the next.

        The function sees each scope's weights under the names of the first, and is traced once:
        building a graph for every layer would be much of the wait for the first step.
        """
        prefix = f"{scopes[0]}/"
        names = [name.removeprefix(prefix) for name in self._weights if name.startswith(prefix)]

        def run(repeat: tf.Tensor, *tensors: tf.Tensor) -> tf.Tensor:
            weights = {prefix + name: weight for name, weight in zip(names, tensors, strict=False)}
            context = Context(weights, replace(self._pass, repeat=repeat))
            return function(context, *tensors[len(names) :])

        is_shared = len(scopes) > 1 and not (self._pass.on_tpu or tf.executing_eagerly())
        traced = tf.function(run, autograph=False) if is_shared else run
        for repeat, scope in enumerate(scopes):
            layer = functools.partial(traced, tf.constant(repeat, tf.int64))
            if self.training and self._pass.recompute:
                layer = tf.recompute_grad(layer)
            result = layer(*(self._weights[f"{scope}/{name}"] for name in names), *inputs)
            inputs = (result, *inputs[1:])
        return result

    def _stream(self, site: str, draw: Any = None) -> tuple[int, tf.Tensor, Any]:
        """The key, the counter and the first row of a draw."""
        counter = self._counter if draw is None else self._counter + tf.cast(draw, tf.int64)
        return random_key(self._pass.seed, site), counter, self._pass.first_row
