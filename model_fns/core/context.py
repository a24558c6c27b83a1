"""The context of one forward pass: its weights, mode, random draws and logged activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from seqsmith.data.errors import InputError, nearest
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.draws import (
    RandomStream,
    hashed_words,
    mask_from_pool,
    mask_pool,
    philox_words,
)
from seqsmith.model_fns.core.lora import Adaptation
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.recomputation import recomputed
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.core.weights import random_key

_MAX_DRAWS_PER_SITE = 1 << 20
_LayerWeights = tuple[tuple[str, bool], ...]
"""The name of each weight within its layer, and whether it is frozen."""


@dataclass(frozen=True, kw_only=True)
class PassOptions:
    """Describes how one forward pass runs.

    `first_row` is the index of this batch's first row in the global batch. `layer` gives different
    random draws to layers that are traced once, and so have the same site names. `converted_to`
    is the precision of the engine that the pass is traced for, if that is not TensorFlow.
    `adaptation` is set in the training steps of a LoRA run.
    """

    training: bool = False
    precision: str = "float32"
    recompute: bool = False
    on_tpu: bool = False
    converted_to: str | None = None
    seed: int = 0
    step: tf.Tensor | int = 0
    first_row: tf.Tensor | int = 0
    layer: tf.Tensor | int = 0
    adaptation: Adaptation | None = None


class MarkedLogits(NamedTuple):
    """Holds logits to distil. `to_batch` reshapes their per-token losses to match `mask`."""

    logits: tf.Tensor
    mask: tf.Tensor
    to_batch: Callable[[tf.Tensor], tf.Tensor]


class Estimates(NamedTuple):
    """Holds a regressor's outputs to distil, [batch], with its loss's weight and coefficient."""

    values: tf.Tensor
    weight: tf.Tensor | float
    coefficient: float


class StackRecord(NamedTuple):
    """Holds what an encoder or a decoder computed, for the losses that look inside it.

    Attributes:
        states: The first layer's input and then each layer's output, in `layout`. Unless the pass
            `needs_every_token`, the last may hold only the first token of each row.
        output: The last state after any final norm.
        layout: A `TokenLayout`.
        segments: The segment ids of the batch, [batch, time].
    """

    states: list[tf.Tensor]
    output: tf.Tensor
    layout: Any
    segments: tf.Tensor


class Context:
    """Gives a task its weights and its random numbers during one forward pass.

    Seqsmith passes one to `Task.measure`, `predict` and `score`. Draw random numbers here and not
    from `tf.random`: a draw depends only on the seed, the step, the row of the global batch and the
    site, so it is the same however the batch is split, and after a resume. A site is a name that
    you choose. Give each place that draws its own, or their numbers will be correlated. A TPU
    draws different numbers from a CPU or GPU.

    Attributes:
        training: True in a training step; False in evaluation, prediction and a teacher's pass.
        dtype: The type to compute in, float32 or bfloat16. Cast float features to it.
    """

    def __init__(self, weights: Mapping[str, tf.Tensor], options: PassOptions) -> None:
        self.training = options.training
        self.dtype = tf.as_dtype(options.precision)
        # Weights are cast here, so that a decoding loop does not cast them for each token.
        self._cast = {name: tf.cast(weight, self.dtype) for name, weight in weights.items()}
        self._pass = ForwardPass(weights, options)

    def weight(self, name: str, *, exact: bool = False) -> tf.Tensor:
        """Returns a weight that `Task.weights` declares, in `dtype`, or in float32 if `exact`."""
        if name not in self._cast:
            raise InputError(f"weights() declares no {name!r}.{nearest(name, self._cast)}")
        return (self._pass.weights if exact else self._cast)[name]

    def dropout(
        self, x: tf.Tensor, rate: float, site: str, *, shared_axes: Sequence[int] = ()
    ) -> tf.Tensor:
        """Zeroes a fraction `rate` of x, [batch, ...], and scales the rest by 1 / (1 - rate).

        The mask is broadcast along `shared_axes`. Outside training, x is returned unchanged.
        """
        if not self.training or not rate:
            return x
        rows, *shape = (1 if axis in shared_axes else n for axis, n in enumerate(shape_of(x)))
        source = forward_pass(self._pass.for_all_rows() if 0 in shared_axes else self)
        if source.options.on_tpu:
            threshold = min(round(rate * 2**16), 2**16 - 1) - 2**15
            kept = hashed_words(source.random_stream(site), [rows, *shape]) >= threshold * 2**16
            return x * (tf.cast(kept, x.dtype) * (1 / (1 - rate)))
        mask = source.dropout_mask([rows, math.prod(shape)], x.dtype, rate, site)
        return x * tf.reshape(mask, [rows, *shape])

    def uniform(self, shape: Sequence[Any], site: str, *, draw: tf.Tensor | int = 0) -> tf.Tensor:
        """Returns float32 numbers of `shape`, [batch, ...], uniform strictly between 0 and 1.

        Inside a loop, pass the iteration as `draw`, or every iteration gets the same numbers.
        """
        stream = self._pass.random_stream(site, draw)
        if self._pass.options.on_tpu:
            words = hashed_words(stream, shape)
        else:
            size = math.prod(shape[1:])
            words = philox_words(stream, shape[0], size)[:, :size]
        # A 23-bit integer plus 0.5 is exact in float32, so no result rounds to 0 or 1.
        fractions = (tf.cast(tf.bitwise.right_shift(words, 9) + 2**22, tf.float32) + 0.5) / 2**23
        return tf.reshape(fractions, shape)

    def tag(self, name: str, x: tf.Tensor, *, mask: tf.Tensor | None = None) -> None:
        """Logs the mean and RMS of x, [batch, ...], under `activations/NAME`, in training only.

        `mask` has the leading axes of x, such as [batch, time], and is 0 at what to leave out.
        """
        if not self.training:
            return
        x = tf.stop_gradient(tf.cast(x, tf.float32))
        weight = tf.ones(tf.shape(x)[:1]) if mask is None else tf.cast(mask, tf.float32)
        inner_axes = list(range(weight.shape.rank, x.shape.rank))
        mask_axes = list(range(1, weight.shape.rank))
        for label, values, transform in (("mean", x, None), ("rms", tf.square(x), tf.sqrt)):
            self._pass.tags[f"activations/{name}/{label}"] = Mean(
                tf.reduce_sum(tf.reduce_mean(values, inner_axes) * weight, mask_axes),
                tf.reduce_sum(weight, mask_axes),
                transform=transform,
            )

    def mark_logits(self, logits: tf.Tensor, *, mask: tf.Tensor | None = None) -> None:
        """Marks [batch, ..., classes] as logits to distil. `mask`, [batch, ...], weights them."""
        mask = tf.ones(shape_of(logits)[:-1]) if mask is None else tf.cast(mask, tf.float32)
        self._pass.logits.append(MarkedLogits(tf.cast(logits, tf.float32), mask, tf.identity))

    def block(
        self, scope: str, function: Callable[..., tf.Tensor], *inputs: tf.Tensor
    ) -> tf.Tensor:
        """Returns `function(context, *inputs)`, and lets its activations be recomputed.

        With `train.recompute`, the backward pass runs the function again, to save memory. It may
        then use only `inputs` and the weights under `scope/`, and its tags are not logged.
        """
        if not (self.training and self._pass.options.recompute):
            return function(self, *inputs)
        return self._pass.run_layer_stack([scope], function, *inputs)


class ForwardPass:
    """Holds the part of a `Context` that only Seqsmith's code uses, through `forward_pass`.

    Attributes:
        tags: The activation statistics that the task has logged.
        logits: The logits that the task has marked for distillation.
        estimates: What a regressor has marked for distillation.
        carried: The state that the task passes on to the next step.
        records_stacks: Whether a Transformer stores the latest pass of each stack in `stacks`.
        needs_every_token: Whether the last layer must compute the tokens that no head reads.
        given_memory: If set, a seq2seq task takes this for the output of its encoder.
    """

    def __init__(self, weights: Mapping[str, tf.Tensor], options: PassOptions) -> None:
        self.weights = weights
        self.options = options
        self.tags: dict[str, Mean] = {}
        self.logits: list[MarkedLogits] = []
        self.estimates: Estimates | None = None
        self.carried: dict[str, tf.Tensor] = {}
        self.records_stacks = False
        self.needs_every_token = False
        self.stacks: dict[str, StackRecord] = {}
        self.given_memory: tf.Tensor | None = None
        self._counter = tf.cast(options.step, tf.int64) * _MAX_DRAWS_PER_SITE + options.layer
        self._mask_pools: dict[Any, tf.Tensor] = {}

    def random_stream(self, site: str, draw: Any = None) -> RandomStream:
        counter = self._counter if draw is None else self._counter + tf.cast(draw, tf.int64)
        return random_key(self.options.seed, site), counter, self.options.first_row

    def dropout_mask(
        self, shape: Sequence[Any], dtype: tf.DType, rate: float, site: str, indices: Any = None
    ) -> tf.Tensor:
        """Returns a scaled mask of `shape`, [batch, ..., width], or its vectors at `indices`."""
        # A loop's body is a graph of its own, whose tensors cannot be used outside it.
        key = tf.compat.v1.get_default_graph(), rate, dtype
        if key not in self._mask_pools:
            self._mask_pools[key] = mask_pool(*self.random_stream("stock")[:2], rate, dtype)
        return mask_from_pool(self._mask_pools[key], self.random_stream(site), shape, indices)

    def is_frozen(self, name: str) -> bool:
        """Returns whether LoRA freezes this weight."""
        return self.options.adaptation is not None and name in self.options.adaptation.frozen

    def frozen(self, scope: str = "", shared: Sequence[str] = ()) -> Context:
        """Returns a context without dropout or gradients, over `scope`'s weights and `shared`."""
        names = [*shared, *(name for name in self.weights if name.startswith(scope))]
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
        self,
        scopes: Sequence[str],
        function: Callable[..., tf.Tensor],
        *inputs: tf.Tensor,
        last: Callable[..., tf.Tensor] | None = None,
        outputs: list[tf.Tensor] | None = None,
    ) -> tf.Tensor:
        """Applies `function(context, x, *others)` to x with each scope's weights in turn.

        The function sees each scope's weights under the names of the first, and is traced once:
        building a graph for every layer would be much of the wait for the first step. If `last` is
        given, it takes the function's place for the last scope. Each layer's output is appended to
        `outputs`, if that is given. Layers that LoRA treats differently are traced apart.
        """
        options, prefix = self.options, f"{scopes[0]}/"

        def run(
            body: Callable[..., tf.Tensor], names: _LayerWeights, number: tf.Tensor, *tensors: Any
        ) -> tf.Tensor:
            # A function's gradient covers all of its inputs, but for those that it stops itself.
            weights = {
                prefix + name: tf.stop_gradient(weight) if is_frozen else weight
                for (name, is_frozen), weight in zip(names, tensors, strict=False)
            }
            context = Context(weights, replace(options, layer=number))
            return body(context, *tensors[len(names) :])

        @functools.cache
        def shared(names: _LayerWeights) -> Callable[..., tf.Tensor]:
            body = functools.partial(run, function, names)
            if len(scopes) > 1 and not (options.on_tpu or tf.executing_eagerly()):
                return tf.function(body, autograph=False)
            return body

        x, *others = inputs
        for number, scope in enumerate(scopes):
            names = self._layer_weights(scope)
            is_last = scope == scopes[-1]
            body = functools.partial(run, last, names) if last and is_last else shared(names)
            layer: Callable[..., tf.Tensor] = functools.partial(body, tf.constant(number, tf.int64))
            if options.training and options.recompute:
                is_lean = options.adaptation and not (options.on_tpu or tf.executing_eagerly())
                layer = recomputed(layer) if is_lean else tf.recompute_grad(layer)
            x = layer(*(self.weights[f"{scope}/{name}"] for name, _ in names), x, *others)
            if outputs is not None:
                outputs.append(x)
        return x

    def _layer_weights(self, scope: str) -> _LayerWeights:
        names = [name for name in self.weights if name.startswith(f"{scope}/")]
        return tuple((name.removeprefix(f"{scope}/"), self.is_frozen(name)) for name in names)


def forward_pass(context: Context) -> ForwardPass:
    return context._pass


def on_tpu(context: Context) -> bool:
    """Returns whether the pass runs on a TPU, where every shape must be static."""
    return context._pass.options.on_tpu


def for_conversion(context: Context) -> bool:
    """Returns whether the pass is traced to be converted for another engine, and not to be run."""
    return context._pass.options.converted_to is not None
