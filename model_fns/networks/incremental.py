"""The Transformer's decoder, one token at a time.

B batch, K beams, H heads, d head size, S input time, T target time, V vocabulary.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from seqsmith.model_fns.core.context import on_tpu
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.networks.grid import Grid
from seqsmith.model_fns.networks.layers import KeysValues, Layers, attention_weights
from seqsmith.model_fns.networks.positions import mask_bias
from seqsmith.model_fns.networks.transformer import Output, Transformer


class State(NamedTuple):
    """All that is kept for the rows being decoded.

    Beams attend as the queries of their row, so they share its memory and its past. When a beam
    takes another's history, no key or value moves: only `ancestors` does.
    """

    memory: list[KeysValues]  # For each layer, or none; keys [B, H, d, S], values [B, H, S, d]
    memory_bias: tf.Tensor  # [B, 1, 1, S]
    past: list[KeysValues]  # For each layer; [B, H, room x K, d], every beam's at every time
    ancestors: tf.Tensor  # [B, K, T], the beam whose entry in `past` this beam sees at each time


class _Beams(Grid):
    """One token of each beam. Activations are [B x K, ...]."""

    def __init__(self, heads: int, beams: int) -> None:
        super().__init__(heads)
        self._beams = beams

    def split_heads(self, x: tf.Tensor) -> tf.Tensor:
        shape = [-1, self._beams, self._heads, x.shape[-1] // self._heads]
        return tf.transpose(tf.reshape(x, shape), [0, 2, 1, 3])

    def join_heads(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [-1, self._heads * x.shape[-1]])


class IncrementalDecoder:
    """Gives the next logits of `beams` hypotheses for each row, up to `length` tokens.

    A network without an encoder gives the number of rows in place of `memory`.
    """

    def __init__(
        self, network: Transformer, memory: Output | tf.Tensor | int, *, beams: int, length: int
    ) -> None:
        context, config = network.context, network.config
        self._network = network
        self._layers = Layers(context, config, _Beams(config.num_heads, beams))
        self._beams, self._length, self._static = beams, length, on_tpu(context)
        self._scopes = config.layer_scopes("decoder")
        last, keys = tf.constant([length - 1]), tf.range(2 * length - 1)
        self._bias_by_distance = network.position_bias("decoder", last, keys)
        # A product of few rows with a transposed matrix takes twice as long. So do the keys'.
        self._table = tf.transpose(context.weight(network.logits_table()))
        seen = []
        if isinstance(memory, Output):
            layers, segments = Layers(context, config, memory.grid), memory.segments
            for scope in self._scopes:
                seen.append(layers.keys_values(memory.values, f"{scope}/memory_attention"))
        else:
            segments = tf.ones([memory, 1], tf.int32)
        rows = shape_of(segments)[0]
        empty = tf.zeros([rows, config.num_heads, 0, config.head_width], context.dtype)
        self.state = State(
            [KeysValues(tf.linalg.matrix_transpose(keys), values) for keys, values in seen],
            mask_bias(segments[:, None, None, :] > 0),
            [KeysValues(empty, empty) for _ in self._scopes],
            tf.zeros([rows, beams, length], tf.int32) + tf.range(beams)[:, None],
        )

    def reserve(self, state: State, tokens: tf.Tensor | int) -> State:
        """Makes room for this many tokens in all."""
        more = tokens * self._beams - shape_of(state.past[0].keys)[2]
        padding = tf.convert_to_tensor([[0, 0], [0, 0], [0, more], [0, 0]])
        return state._replace(past=tf.nest.map_structure(lambda x: tf.pad(x, padding), state.past))

    def follow(self, state: State, t: tf.Tensor, parents: tf.Tensor) -> State:
        """Each beam goes on from the history, up to time t, of its parent in `parents`, [B, K]."""
        inherited = tf.gather(state.ancestors, parents, batch_dims=1)
        is_past = tf.range(self._length) <= t
        return state._replace(ancestors=tf.where(is_past, inherited, state.ancestors))

    def step(self, state: State, t: tf.Tensor, previous: tf.Tensor) -> tuple[tf.Tensor, State]:
        """From the ids at t - 1, [B, K], to float32 logits [B, K, V]."""
        network, layers, past = self._network, self._layers, []
        x = network.embed(layers, tf.reshape(previous, [-1]), t[None], "decoder")
        bias, write = self._bias(state, t), self._writer(state, t)
        has_input = tf.cast(tf.equal(tf.reduce_max(state.memory_bias, [2, 3]), 0), x.dtype)
        has_input = tf.reshape(tf.tile(has_input, [1, self._beams]), [-1, 1])

        def attend_to_past(before: KeysValues, y: tf.Tensor, scope: str) -> tf.Tensor:
            past.append(KeysValues(*map(write, before, layers.keys_values(y, scope))))
            return layers.attend(y, scope, past[-1], bias)

        def attend_to_memory(memory: KeysValues, y: tf.Tensor, scope: str) -> tf.Tensor:
            return has_input * layers.attend(
                y, scope, memory, lambda q, k, v: attention_weights(q @ k, state.memory_bias) @ v
            )

        for scope, before, memory in itertools.zip_longest(self._scopes, state.past, state.memory):
            self_attention = functools.partial(attend_to_past, before)
            memory_attention = functools.partial(attend_to_memory, memory) if memory else None
            x = layers.layer(x, scope, self_attention, memory_attention)
        logits = network.scaled_for_logits(network.finish(layers, x, "decoder")) @ self._table
        shape = [-1, self._beams, logits.shape[-1]]
        return tf.reshape(tf.cast(logits, tf.float32), shape), state._replace(past=past)

    def _bias(self, state: State, t: tf.Tensor) -> tf.Tensor:
        """[B or 1, H or 1, K, room x K]: positions, and a mask on the future and on other beams."""
        time = tf.range(shape_of(state.past[0].keys)[2]) // self._beams
        bias = tf.gather(self._bias_by_distance, time + (self._length - 1 - t), axis=3)
        if self._beams == 1:
            return bias
        beam = tf.range(tf.size(time)) % self._beams
        is_own = tf.equal(tf.gather(state.ancestors, time, axis=2), beam)
        return bias + mask_bias(is_own)[:, None]

    def _writer(self, state: State, t: tf.Tensor) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        """A function from an entry of `past` and its part for time t, [B, H, K, d], to the next."""
        rows, heads, size, _ = shape_of(state.past[0].keys)
        if self._static:
            # A TPU scatters slowly.
            is_now = tf.equal(tf.range(size) // self._beams, t)[:, None]
            return lambda x, new: tf.where(is_now, tf.tile(new, [1, 1, self._length, 1]), x)
        places = tf.where(tf.ones([rows, heads, self._beams], tf.bool))
        places += tf.cast([0, 0, t * self._beams], tf.int64)
        places = tf.reshape(places, [rows, heads, self._beams, 3])
        return lambda x, new: tf.tensor_scatter_nd_update(x, places, new)
