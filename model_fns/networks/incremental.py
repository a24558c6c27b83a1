"""The Transformer's decoder, one token at a time.

B batch, K beams, H heads, d head size, S input time, T target time, V vocabulary.
"""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.networks.caches import (
    GrowingPast,
    Memory,
    Past,
    RoundedMemory,
    empty_past,
    memory_cache,
)
from seqsmith.model_fns.networks.layers import Layers
from seqsmith.model_fns.networks.positions import mask_bias
from seqsmith.model_fns.networks.token_layout import TokenLayout
from seqsmith.model_fns.networks.transformer import Output, Transformer


class State(NamedTuple):
    """The key-value cache of the rows that are being decoded.

    A row's beams attend as K queries over one shared memory and one shared past. When a beam takes
    over another's history, only `ancestors` changes, and no key or value is copied.
    """

    memory: list[Memory | RoundedMemory]  # For each layer, or none
    memory_bias: tf.Tensor  # [B, 1, 1, S]
    past: list[Past | GrowingPast]  # For each layer
    ancestors: tf.Tensor  # [B, K, T], the beam whose entry in `past` each beam reads at each time


class _BeamLayout(TokenLayout):
    """Lays out one token of each beam. Activations are [B x K, ...]."""

    def __init__(self, heads: int, beams: int) -> None:
        super().__init__(heads)
        self._beams = beams

    def split_heads(self, x: tf.Tensor) -> tf.Tensor:
        shape = [-1, self._beams, self._heads, x.shape[-1] // self._heads]
        return tf.transpose(tf.reshape(x, shape), [0, 2, 1, 3])

    def join_heads(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [-1, self._heads * x.shape[-1]])


class IncrementalDecoder:
    """Computes next-token logits for `beams` hypotheses in each row, up to `length` tokens.

    For a network without an encoder, pass the number of rows as `memory`.
    """

    def __init__(
        self, network: Transformer, memory: Output | tf.Tensor | int, *, beams: int, length: int
    ) -> None:
        context, config = network.context, network.config
        self._network = network
        self._layers = Layers(context, config, _BeamLayout(config.num_heads, beams))
        self._beams, self._length = beams, length
        self._scopes = config.layer_scopes("decoder")
        last, keys = tf.constant([length - 1]), tf.range(2 * length - 1)
        self._bias_by_distance = network.position_bias("decoder", last, keys)
        # With few rows, transpose_b doubles a matmul's time, so this is transposed once.
        self._table = tf.transpose(context.weight(network.logits_table()))
        projected = []
        if isinstance(memory, Output):
            layers, segments = Layers(context, config, memory.layout), memory.segments
            for scope in self._scopes:
                projected.append(layers.keys_values(memory.values, f"{scope}/memory_attention"))
        else:
            segments = tf.ones([memory, 1], tf.int32)
        rows = shape_of(segments)[0]
        self.state = State(
            [memory_cache(context, source) for source in projected],
            mask_bias(segments[:, None, None, :] > 0),
            [empty_past(context, rows, config.num_heads, config.head_width) for _ in self._scopes],
            tf.zeros([rows, beams, length], tf.int32) + tf.range(beams)[:, None],
        )

    def reserve(self, state: State, tokens: tf.Tensor | int) -> State:
        """Grows the cache to hold `tokens` tokens in all."""
        return state._replace(past=[past.reserve(tokens * self._beams) for past in state.past])

    def follow(self, state: State, t: tf.Tensor, parents: tf.Tensor) -> State:
        """Gives each beam the history, up to time t, of its parent in `parents`, [B, K]."""
        inherited = tf.gather(state.ancestors, parents, batch_dims=1)
        is_past = tf.range(self._length) <= t
        return state._replace(ancestors=tf.where(is_past, inherited, state.ancestors))

    def step(self, state: State, t: tf.Tensor, previous: tf.Tensor) -> tuple[tf.Tensor, State]:
        """Returns float32 logits, [B, K, V], and the next state, from the ids at t - 1, [B, K]."""
        network, layers, past = self._network, self._layers, []
        x = network.embed(layers, tf.reshape(previous, [-1]), t[None], "decoder")
        bias = self._attention_bias(state, t)
        has_input = tf.cast(tf.equal(tf.reduce_max(state.memory_bias, [2, 3]), 0), x.dtype)
        has_input = tf.reshape(tf.tile(has_input, [1, self._beams]), [-1, 1])

        def attend_to_past(cache: Past | GrowingPast, y: tf.Tensor, scope: str) -> tf.Tensor:
            past.append(cache.write(network.context, t, layers.keys_values(y, scope)))
            return layers.attend_with(y, scope, functools.partial(past[-1].attend, bias=bias))

        def attend_to_memory(memory: Memory | RoundedMemory, y: tf.Tensor, scope: str) -> tf.Tensor:
            attention = functools.partial(memory.attend, network.context, bias=state.memory_bias)
            return has_input * layers.attend_with(y, scope, attention)

        for scope, cache, memory in itertools.zip_longest(self._scopes, state.past, state.memory):
            self_attention = functools.partial(attend_to_past, cache)
            memory_attention = functools.partial(attend_to_memory, memory) if memory else None
            x = layers.layer(x, scope, self_attention, memory_attention)
        logits = network.scale_for_logits(network.finish_stack(layers, x, "decoder")) @ self._table
        shape = [-1, self._beams, logits.shape[-1]]
        return tf.reshape(network.finish_logits(logits), shape), state._replace(past=past)

    def _attention_bias(self, state: State, t: tf.Tensor) -> tf.Tensor:
        """Returns the position, causal and beam bias, [B or 1, H or 1, K, entries of the past]."""
        time = tf.range(state.past[0].entries(t, self._beams)) // self._beams
        bias = tf.gather(self._bias_by_distance, time + (self._length - 1 - t), axis=3)
        if self._beams == 1:
            return bias
        beam = tf.range(tf.size(time)) % self._beams
        is_own = tf.equal(tf.gather(state.ancestors, time, axis=2), beam)
        return bias + mask_bias(is_own)[:, None]
