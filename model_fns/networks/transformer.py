"""The Transformer: an encoder, a decoder or both.

B batch, S input time, T target time, D hidden, V vocabulary.
"""

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from seqsmith.model_fns.core.context import Context, forward_pass
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.networks.block_sparse import block_sparse_attention
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.grid import Grid, grid_of
from seqsmith.model_fns.networks.layers import Layers, project
from seqsmith.model_fns.networks.positions import (
    mask_bias,
    relative_buckets,
    same_segment,
    sinusoids,
)

START_IDS = {"pad": 0, "zeros": 0, "bos": 2}


class Tokens(NamedTuple):
    """Each is int32 [B, time]. A token sees only its own segment; positions restart in each.

    `types` tells the texts of a pair apart. None stands for zeros.
    """

    ids: tf.Tensor
    segments: tf.Tensor
    positions: tf.Tensor
    types: tf.Tensor | None = None

    @classmethod
    def padded(cls, ids: tf.Tensor) -> "Tokens":
        """One sequence in each row, followed by zeros."""
        positions = tf.broadcast_to(tf.range(shape_of(ids)[1]), tf.shape(ids))
        return cls(ids, tf.cast(tf.not_equal(ids, 0), tf.int32), positions)

    @classmethod
    def packed(cls, ids: tf.Tensor, segments: tf.Tensor) -> "Tokens":
        """Several sequences in each row, numbered from 1, followed by zeros."""
        indices = tf.range(shape_of(ids)[1])
        earlier = same_segment(segments, segments)[:, 0] & (indices[:, None] > indices)
        return cls(ids, segments, tf.reduce_sum(tf.cast(earlier, tf.int32), -1))


class Output(NamedTuple):
    """A stack's result, as an activation of `grid`, and the segment ids of its batch, [B, time]."""

    values: tf.Tensor
    grid: Grid
    segments: tf.Tensor

    def by_row(self) -> tf.Tensor:
        """[B, time, width]."""
        return self.grid.to_batch(self.values)


class Transformer:
    """One forward pass of the network that `config` describes.

    `max_input_len` decides the pattern of sparse attention, and nothing else.
    """

    def __init__(self, context: Context, config: ModelConfig, max_input_len: int = 0) -> None:
        self._max_input_len = max_input_len
        self.context = context
        self.config = config

    def encode(self, inputs: Tokens) -> Output:
        """The memory, of width D."""
        return self._stack("encoder", inputs)

    def decode(self, targets: Tokens, memory: Output | None) -> Output:
        """float32, of width V: the logits of each target token, given those before it."""
        return self.logits(self.decoder_states(targets, memory))

    def decoder_states(self, targets: Tokens, memory: Output | None) -> Output:
        """What those logits are computed from, of width D."""
        previous = targets._replace(ids=tf.pad(targets.ids, [[0, 0], [1, 0]])[:, :-1])
        return self._stack("decoder", previous, memory)

    def logits(self, output: Output) -> Output:
        table = self.context.weight(self.logits_table())
        logits = project(self.scaled_for_logits(output.values), table, transposed=True)
        return output._replace(values=tf.cast(logits, tf.float32))

    def embed(
        self, layers: Layers, ids: tf.Tensor, positions: tf.Tensor, stack: str, types: Any = 0
    ) -> tf.Tensor:
        config, weight = self.config, functools.partial(self.context.weight, exact=True)
        starts = tf.equal(positions, 0)
        if stack == "decoder":
            ids = tf.where(starts, START_IDS[config.decoder_start], ids)
        x = tf.gather(weight(self._table(stack)), ids)
        if stack == "decoder" and config.decoder_start == "zeros":
            x *= tf.cast(~starts, x.dtype)[..., None]
        if config.scale_embeddings:
            x *= config.hidden_size**0.5
        if stack == "encoder" and config.target_space is not None:
            x += weight("encoder/target_space")[config.target_space]
        if stack == "encoder" and config.token_types:
            x += tf.gather(weight("embeddings/token_types"), types)
        if config.positions == "learned":
            x += tf.gather(weight("embeddings/positions"), positions)
        elif config.positions != "relative":
            x += sinusoids(positions, config.hidden_size, config.positions)
        if config.norm_place == "post":
            x = layers.norm(x, stack)
        return layers.dropout(tf.cast(x, self.context.dtype), f"{stack}/embeddings")

    def _table(self, stack: str) -> str:
        is_own = stack == "decoder" and not self.config.share_embeddings
        return "decoder/embeddings/weights" if is_own else "embeddings/weights"

    def position_bias(self, stack: str, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        """Indices [Q] and [K] to float32 [1, heads or 1, Q, K], with the causal mask if any.

        Within a segment, indices are as far apart as positions, so one bias serves every row.
        """
        config, causal = self.config, stack == "decoder"
        distance = queries[:, None] - keys[None, :]
        bias = mask_bias(distance >= 0)[None] if causal else tf.zeros([1, 1, 1])
        if config.positions == "relative":
            buckets = relative_buckets(distance, config, causal=causal)
            table = self.context.weight(f"{stack}/relative_bias", exact=True)
            # A product with one-hot rows, since the gradient of a gather is slow on a TPU.
            looked_up = project(tf.one_hot(buckets, config.relative_buckets), table)
            bias += tf.transpose(looked_up, [2, 0, 1])
        return bias[None]

    def _stack(self, stack: str, tokens: Tokens, memory: Output | None = None) -> Output:
        config, segments = self.config, tokens.segments
        grid = grid_of(self.context, config.num_heads, segments)
        layers = Layers(self.context, config, grid)
        ids, positions = grid.from_batch(tokens.ids), grid.from_batch(tokens.positions)
        types = 0 if tokens.types is None else grid.from_batch(tokens.types)
        x = self.embed(layers, ids, positions, stack, types)
        seen = [segments]
        if not self._is_sparse(stack):
            indices = tf.range(shape_of(segments)[1])
            bias = self.position_bias(stack, indices, indices)
            seen = [bias + mask_bias(same_segment(segments, segments))]
        grids = [grid]
        if memory:
            grids.append(memory.grid)
            visible = same_segment(segments, memory.segments)
            # With an empty input, which BigBird's can be, a softmax would look at all the others.
            has_input = tf.cast(grid.from_batch(tf.reduce_any(visible, [1, 3])), x.dtype)
            seen += [memory.values, mask_bias(visible), has_input[..., None]]
        scopes = config.layer_scopes(stack)
        # Each layer of sparse attention has its own pattern, so those layers cannot share a graph.
        groups = [[scope] for scope in scopes] if self._is_sparse(stack) else [scopes]
        for number, group in enumerate(groups):
            layer = functools.partial(self._layer, stack, number, grids)
            x = forward_pass(self.context).run_layer_stack(group, layer, x, *seen)
        self.context.tag(stack, grid.to_batch(x), mask=segments > 0)
        return Output(self.finish(layers, x, stack), grid, segments)

    def finish(self, layers: Layers, x: tf.Tensor, stack: str) -> tf.Tensor:
        if self.config.norm_place == "pre":
            x = layers.norm(x, stack)
        return layers.dropout(x, stack) if self.config.dropout_style == "t5" else x

    def _is_sparse(self, stack: str) -> bool:
        return stack == "encoder" and self.config.is_sparse_at(self._max_input_len)

    def _layer(
        self, stack: str, number: int, grids: list[Grid], context: Context, *inputs: tf.Tensor
    ) -> tf.Tensor:
        """`inputs`: x; its bias, or if `sparse` its segments; then any memory and its masks."""
        x, pattern, *memory = inputs
        layers = Layers(context, self.config, grids[0])
        if self._is_sparse(stack):
            pattern = functools.partial(
                block_sparse_attention, self.config, self._max_input_len, number, pattern
            )

        def self_attention(y: tf.Tensor, scope: str) -> tf.Tensor:
            return layers.attend(y, scope, layers.keys_values(y, scope), pattern)

        def memory_attention(y: tf.Tensor, scope: str) -> tf.Tensor:
            states, bias, has_input = memory
            keys_values = Layers(context, self.config, grids[1]).keys_values(states, scope)
            return has_input * layers.attend(y, scope, keys_values, bias)

        scope = f"{stack}/layer_{number}"
        return layers.layer(x, scope, self_attention, memory_attention if memory else None)

    def scaled_for_logits(self, x: tf.Tensor) -> tf.Tensor:
        return x * self.config.hidden_size**-0.5 if self.config.scale_logits else x

    def logits_table(self) -> str:
        return self._table("decoder") if self.config.tie_embeddings else "logits/weights"
