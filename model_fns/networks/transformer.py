"""The Transformer: an encoder, a decoder or both.

B batch, S input time, T target time, D hidden, V vocabulary.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import Context, StackRecord, forward_pass, on_tpu
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.networks.block_sparse import block_sparse_attention
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.layers import Layers, project
from seqsmith.model_fns.networks.layout import position_tables
from seqsmith.model_fns.networks.positions import (
    mask_bias,
    relative_buckets,
    same_segment,
    sinusoids,
)
from seqsmith.model_fns.networks.token_layout import TokenLayout, choose_layout

START_IDS = {"pad": 0, "zeros": 0, "bos": 2, "eos": 1}


class Tokens(NamedTuple):
    """A batch of tokens. Each field is int32 [B, time].

    A token attends only within its segment, and positions restart in each segment. `types` holds
    BERT's token types, where None means zeros.
    """

    ids: tf.Tensor
    segments: tf.Tensor
    positions: tf.Tensor
    types: tf.Tensor | None = None

    @classmethod
    def padded(cls, ids: tf.Tensor) -> Tokens:
        """Returns the tokens of rows that each hold one sequence and then padding."""
        positions = tf.broadcast_to(tf.range(shape_of(ids)[1]), tf.shape(ids))
        return cls(ids, tf.cast(tf.not_equal(ids, 0), tf.int32), positions)

    @classmethod
    def packed(cls, ids: tf.Tensor, segments: tf.Tensor) -> Tokens:
        """Returns the tokens of rows that hold several segments, numbered from 1, then padding."""
        indices = tf.range(shape_of(ids)[1])
        earlier = same_segment(segments, segments)[:, 0] & (indices[:, None] > indices)
        return cls(ids, segments, tf.reduce_sum(tf.cast(earlier, tf.int32), -1))


class Output(NamedTuple):
    """Activations in `layout`, with the segment ids of their batch, [B, time]."""

    values: tf.Tensor
    layout: TokenLayout
    segments: tf.Tensor

    def by_row(self) -> tf.Tensor:
        """Returns the values as a padded batch, [B, time, width]."""
        return self.layout.to_batch(self.values)


class Transformer:
    """One forward pass of the network that `config` describes.

    `max_input_len` decides the pattern of sparse attention, and nothing else.
    """

    def __init__(self, context: Context, config: ModelConfig, max_input_len: int = 0) -> None:
        self._max_input_len = max_input_len
        self.context = context
        self.config = config

    def encode(self, inputs: Tokens) -> Output:
        """Returns the encoder's hidden states, of width D, which are the decoder's memory."""
        return self._run_stack("encoder", inputs)

    def encode_first(self, inputs: Tokens) -> tf.Tensor:
        """Returns the encoder's hidden state at the first token of each row, [B, 1, D].

        The last layer then needs only keys and values from the other tokens.
        """
        needs_all = on_tpu(self.context) or forward_pass(self.context).needs_every_token
        first_only = not (needs_all or self._is_sparse("encoder"))
        return self._run_stack("encoder", inputs, first_only=first_only).by_row()[:, :1]

    def decode(self, targets: Tokens, memory: Output | None) -> Output:
        """Returns the float32 logits, of width V, of each target token given those before it."""
        return self.logits(self.decoder_states(targets, memory))

    def decoder_states(self, targets: Tokens, memory: Output | None) -> Output:
        """Returns the decoder's hidden states, of width D, under teacher forcing."""
        previous = targets._replace(ids=tf.pad(targets.ids, [[0, 0], [1, 0]])[:, :-1])
        return self._run_stack("decoder", previous, memory)

    def logits(self, output: Output) -> Output:
        table = self.context.weight(self.logits_table())
        logits = project(self.scale_for_logits(output.values), table, transposed=True)
        return output._replace(values=self.finish_logits(logits))

    def finish_logits(self, logits: tf.Tensor) -> tf.Tensor:
        """Returns the logits, [..., V], in float32 and with any bias added."""
        logits = tf.cast(logits, tf.float32)
        if self.config.logits_bias:
            logits += self.context.weight("logits/bias", exact=True)
        return logits

    def embed(
        self, layers: Layers, ids: tf.Tensor, positions: tf.Tensor, stack: str, types: Any = 0
    ) -> tf.Tensor:
        config, weight = self.config, functools.partial(self.context.weight, exact=True)
        is_start = tf.equal(positions, 0)
        if stack == "decoder":
            ids = tf.where(is_start, START_IDS[config.decoder_start], ids)
        x = tf.gather(weight(self._table_name(stack)), ids)
        if stack == "decoder" and config.decoder_start == "zeros":
            x *= tf.cast(~is_start, x.dtype)[..., None]
        if config.scale_embeddings:
            x *= config.hidden_size**0.5
        if stack == "encoder" and config.target_space is not None:
            x += weight("encoder/target_space")[config.target_space]
        if stack == "encoder" and config.token_types:
            x += tf.gather(weight("embeddings/token_types"), types)
        if config.positions == "learned":
            rows = positions + config.position_offset if config.position_offset else positions
            x += tf.gather(weight(position_tables(config)[stack]), rows)
        elif config.positions != "relative":
            x += sinusoids(positions, config.hidden_size, config.positions)
        if config.norm_place == "post":
            x = layers.norm(x, stack)
        return layers.dropout(tf.cast(x, self.context.dtype), f"{stack}/embeddings")

    def _table_name(self, stack: str) -> str:
        is_separate = stack == "decoder" and not self.config.share_embeddings
        return "decoder/embeddings/weights" if is_separate else "embeddings/weights"

    def position_bias(self, stack: str, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        """Returns the position bias and any causal mask, float32 [1, heads or 1, Q, K].

        `queries`, [Q], and `keys`, [K], are indices in a row. Within a segment, indices are as far
        apart as positions, so one bias serves every row.
        """
        config, causal = self.config, stack == "decoder"
        distance = queries[:, None] - keys[None, :]
        bias = mask_bias(distance >= 0)[None] if causal else tf.zeros([1, 1, 1])
        if config.positions == "relative":
            buckets = relative_buckets(distance, config, causal=causal)
            table = self.context.weight(f"{stack}/relative_bias", exact=True)
            if self.context.training or on_tpu(self.context):
                # Multiply by one-hot rows, since the gradient of a gather is slow on a TPU.
                looked_up = project(tf.one_hot(buckets, config.relative_buckets), table)
            else:
                looked_up = tf.gather(table, buckets)
            bias += tf.transpose(looked_up, [2, 0, 1])
        return bias[None]

    def _run_stack(
        self, stack: str, tokens: Tokens, memory: Output | None = None, *, first_only: bool = False
    ) -> Output:
        """Runs a stack. With `first_only`, its output holds only the first token of each row."""
        config, segments = self.config, tokens.segments
        layout = choose_layout(self.context, config.num_heads, segments)
        layers = Layers(self.context, config, layout)
        ids, positions = layout.from_batch(tokens.ids), layout.from_batch(tokens.positions)
        types = 0 if tokens.types is None else layout.from_batch(tokens.types)
        x = self.embed(layers, ids, positions, stack, types)
        layer_inputs = [segments]
        if not self._is_sparse(stack):
            indices = tf.range(shape_of(segments)[1])
            bias = self.position_bias(stack, indices, indices)
            layer_inputs = [bias + mask_bias(same_segment(segments, segments))]
        layouts = [layout]
        if memory:
            layouts.append(memory.layout)
            visible = same_segment(segments, memory.segments)
            # BigBird's input can be empty, and a fully masked softmax would attend to other inputs.
            has_input = tf.cast(layout.from_batch(tf.reduce_any(visible, [1, 3])), x.dtype)
            layer_inputs += [memory.values, mask_bias(visible), has_input[..., None]]
        scopes, last = config.layer_scopes(stack), None
        if first_only and scopes:
            segments = tf.cast(tf.equal(Tokens.padded(segments).positions, 0), tf.int32)
            layout = choose_layout(self.context, config.num_heads, segments)
            last = functools.partial(self._layer_for_some_tokens, layers.layout, layout)
            layers = Layers(self.context, config, layout)
        # Each layer of sparse attention has its own pattern, so those layers cannot share a graph.
        groups = [[scope] for scope in scopes] if self._is_sparse(stack) else [scopes]
        recorded = forward_pass(self.context)
        states = [x] if recorded.records_stacks else None
        for number, group in enumerate(groups):
            layer = functools.partial(self._layer, stack, number, layouts)
            x = recorded.run_layer_stack(group, layer, x, *layer_inputs, last=last, outputs=states)
        self.context.tag(stack, layout.to_batch(x), mask=segments > 0)
        x = self.finish_stack(layers, x, stack)
        if states is not None:
            recorded.stacks[stack] = StackRecord(states, x, layouts[0], tokens.segments)
        return Output(x, layout, segments)

    def finish_stack(self, layers: Layers, x: tf.Tensor, stack: str) -> tf.Tensor:
        if self.config.norm_place == "pre":
            x = layers.norm(x, stack)
        return layers.dropout(x, stack) if self.config.dropout_style == "t5" else x

    def _is_sparse(self, stack: str) -> bool:
        return stack == "encoder" and self.config.is_sparse_at(self._max_input_len)

    def _layer(
        self,
        stack: str,
        number: int,
        layouts: list[TokenLayout],
        context: Context,
        *inputs: tf.Tensor,
    ) -> tf.Tensor:
        """Applies a layer to `inputs`: x, its bias (segments if sparse), any memory and masks."""
        x, attention, *memory = inputs
        layers = Layers(context, self.config, layouts[0])
        if self._is_sparse(stack):
            attention = functools.partial(
                block_sparse_attention, self.config, self._max_input_len, number, attention
            )

        def self_attention(y: tf.Tensor, scope: str) -> tf.Tensor:
            return layers.attend(y, scope, layers.keys_values(y, scope), attention)

        def memory_attention(y: tf.Tensor, scope: str) -> tf.Tensor:
            states, bias, has_input = memory
            if forward_pass(self.context).given_memory is not None:
                # A traced layer would otherwise compute a gradient that no weight needs.
                states = tf.stop_gradient(states)
            keys_values = Layers(context, self.config, layouts[1]).keys_values(states, scope)
            return has_input * layers.attend(y, scope, keys_values, bias)

        scope = f"{stack}/layer_{number}"
        return layers.layer(x, scope, self_attention, memory_attention if memory else None)

    def _layer_for_some_tokens(
        self, every: TokenLayout, some: TokenLayout, context: Context, x: tf.Tensor, bias: tf.Tensor
    ) -> tf.Tensor:
        """Applies an encoder layer to x, in the layout `every`, and computes only `some` tokens."""
        sources, layers = (Layers(context, self.config, layout) for layout in (every, some))

        def self_attention(y: tf.Tensor, scope: str) -> tf.Tensor:
            source = sources.norm(x, scope) if self.config.norm_place == "pre" else x
            return layers.attend(y, scope, sources.keys_values(source, scope), bias)

        chosen = some.from_batch(every.to_batch(x))
        return layers.layer(chosen, "encoder/layer_0", self_attention, None)

    def scale_for_logits(self, x: tf.Tensor) -> tf.Tensor:
        return x * self.config.hidden_size**-0.5 if self.config.scale_logits else x

    def logits_table(self) -> str:
        return self._table_name("decoder") if self.config.tie_embeddings else "logits/weights"
