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
class PassOptions:
    """The options of a forward pass.

    Attributes:
        first_row: The index, in the global batch, of this batch's first row.
        layer: Gives different random draws to layers that are traced once and share their sites.
    """

    training: bool = False
    precision: str = "float32"
    recompute: bool = False
    on_tpu: bool = False
    seed: int = 0
    step: tf.Tensor | int = 0
    first_row: tf.Tensor | int = 0
    layer: tf.Tensor | int = 0


class MarkedLogits(NamedTuple):
    """Logits to distil. `to_batch` reshapes one value for each distribution like `mask`."""

    logits: tf.Tensor
    mask: tf.Tensor
    to_batch: Callable[[tf.Tensor], tf.Tensor]


class Context:
    """Gives a task its weights and its random draws during one forward pass.

    A random draw is a function of (seed, step, row of the global batch, site), so it is the same
    however the batch is split, and after a restart. A site is a name that you choose: give each
    place that draws a different one. A TPU draws other numbers than a CPU or GPU.

    Attributes:
        training: Whether this pass will be followed by an update.
        dtype: The type to compute in, float32 or bfloat16.
    """

    def __init__(self, weights: Mapping[str, tf.Tensor], options: PassOptions) -> None:
        self.training = options.training
        self.dtype = tf.as_dtype(options.precision)
        # Weights are cast here, so that a decoding loop does not cast them for each token.
        self._cast = {name: tf.cast(weight, self.dtype) for name, weight in weights.items()}
        self._pass = ForwardPass(weights, options)

    def weight(self, name: str, *, exact: bool = False) -> tf.Tensor:
        """Returns a declared weight in `dtype`, or in float32 if `exact`."""
        if name not in self._cast:
            raise InputError(f"weights() declares no {name!r}.{nearest(name, self._cast)}")
        return (self._pass.weights if exact else self._cast)[name]

    def dropout(
        self, x: tf.Tensor, rate: float, site: str, *, shared_axes: Sequence[int] = ()
    ) -> tf.Tensor:
        """Applies dropout to [batch, ...] in training, with one mask along `shared_axes`."""
        if not self.training or not rate:
            return x
        rows, *shape = (1 if axis in shared_axes else n for axis, n in enumerate(shape_of(x)))
        source = self._pass.for_all_rows()._pass if 0 in shared_axes else self._pass
        if source.options.on_tpu:
            threshold = min(round(rate * 2**16), 2**16 - 1) - 2**15
            kept = hashed_words(*source.random_stream(site), [rows, *shape]) >= threshold * 2**16
            return x * (tf.cast(kept, x.dtype) * (1 / (1 - rate)))
        mask = source.dropout_mask([rows, math.prod(shape)], x.dtype, rate, site)
        return x * tf.reshape(mask, [rows, *shape])

    def uniform(self, shape: Sequence[Any], site: str, *, draw: tf.Tensor | int = 0) -> tf.Tensor:
        """Draws float32 [batch, ...] strictly between 0 and 1. In a loop, count `draw` up."""
        size, stream = math.prod(shape[1:]), self._pass.random_stream(site, draw)
        if self._pass.options.on_tpu:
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
            self._pass.tags[f"activations/{name}/{label}"] = Mean(
                tf.reduce_sum(tf.reduce_mean(values, list(inner)) * weight, list(masked)),
                tf.reduce_sum(weight, list(masked)),
                transform=transform,
            )

    def mark_logits(self, logits: tf.Tensor, *, mask: tf.Tensor | None = None) -> None:
        """Marks [batch, ..., classes] as logits to distil. `mask` has all axes but the last."""
        mask = tf.ones(shape_of(logits)[:-1]) if mask is None else tf.cast(mask, tf.float32)
        self._pass.logits.append(MarkedLogits(tf.cast(logits, tf.float32), mask, tf.identity))

    def block(
        self, scope: str, function: Callable[..., tf.Tensor], *inputs: tf.Tensor
    ) -> tf.Tensor:
        """Returns `function(context, *inputs)`, and lets its activations be recomputed.

        With `train.recompute` they are not kept for the backward pass. The function may then use
        only `inputs` and the weights under `scope/`, and its tags are not logged.
        """
        if not (self.training and self._pass.options.recompute):
            return function(self, *inputs)
        return self._pass.run_layer_stack([scope], function, *inputs)


class ForwardPass:
    """The part of a `Context` that only Seqsmith's own code uses, through `forward_pass`.

    Attributes:
        tags: The activation statistics that the task has logged.
        logits: The logits that it has marked for distillation.
        carried: The state that it passes on to the next step.
    """

    def __init__(self, weights: Mapping[str, tf.Tensor], options: PassOptions) -> None:
        self.weights = weights
        self.options = options
        self.tags: dict[str, Mean] = {}
        self.logits: list[MarkedLogits] = []
        self.carried: dict[str, tf.Tensor] = {}
        self._counter = tf.cast(options.step, tf.int64) * _MAX_DRAWS_PER_SITE + options.layer
        self._stocks: dict[Any, tf.Tensor] = {}

    def random_stream(self, site: str, draw: Any = None) -> tuple[int, tf.Tensor, Any]:
        """Returns the key, the counter and the first row that determine a draw."""
        counter = self._counter if draw is None else self._counter + tf.cast(draw, tf.int64)
        return random_key(self.options.seed, site), counter, self.options.first_row

    def dropout_mask(
        self, shape: Sequence[Any], dtype: tf.DType, rate: float, site: str, indices: Any = None
    ) -> tf.Tensor:
        """Returns a scaled mask of `shape`, [batch, ..., width], or its vectors at `indices`."""
        # A loop's body is a graph of its own, whose tensors cannot be used outside it.
        key = tf.compat.v1.get_default_graph(), rate, dtype
        if key not in self._stocks:
            self._stocks[key] = stock_of_masks(*self.random_stream("stock")[:2], rate, dtype)
        return mask_from_stock(self._stocks[key], *self.random_stream(site), shape, indices)

    def frozen(self, scope: str = "") -> Context:
        """Returns a context, without dropout or gradients, over the weights under `scope`."""
        names = [name for name in self.weights if name.startswith(scope)]
        weights = {name.removeprefix(scope): tf.stop_gradient(self.weights[name]) for name in names}
        return Context(weights, replace(self.options, training=False))

    def for_all_rows(self) -> Context:
        """Returns a context whose draws are the same in every shard and micro-batch."""
        return Context({}, replace(self.options, first_row=0))

    def with_rows_repeated(self, copies: int) -> Context:
        """Returns a context for a batch in which each row is repeated `copies` times."""
        first_row = self.options.first_row * copies
        return Context(self.weights, replace(self.options, first_row=first_row))

    def run_layer_stack(
        self, scopes: Sequence[str], function: Callable[..., tf.Tensor], *inputs: tf.Tensor
    ) -> tf.Tensor:
        """Applies `function(context, x, *others)` to x with each scope's weights in turn.

        The function sees each scope's weights under the names of the first, and is traced once:
        building a graph for every layer would be much of the wait for the first step.
        """
        options, prefix = self.options, f"{scopes[0]}/"
        names = [name.removeprefix(prefix) for name in self.weights if name.startswith(prefix)]

        def run(number: tf.Tensor, *tensors: tf.Tensor) -> tf.Tensor:
            weights = {prefix + name: weight for name, weight in zip(names, tensors, strict=False)}
            context = Context(weights, replace(options, layer=number))
            return function(context, *tensors[len(names) :])

        trace_once = len(scopes) > 1 and not (options.on_tpu or tf.executing_eagerly())
        traced = tf.function(run, autograph=False) if trace_once else run
        x, *others = inputs
        for number, scope in enumerate(scopes):
            layer = functools.partial(traced, tf.constant(number, tf.int64))
            if options.training and options.recompute:
                layer = tf.recompute_grad(layer)
            x = layer(*(self.weights[f"{scope}/{name}"] for name in names), x, *others)
        return x


def forward_pass(context: Context) -> ForwardPass:
    return context._pass


def on_tpu(context: Context) -> bool:
    """Returns whether the pass runs on a TPU, where every shape must be static."""
    return context._pass.options.on_tpu
