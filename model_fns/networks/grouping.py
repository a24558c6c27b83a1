"""Encodes a batch a few rows at a time. B batch, S input time, D hidden."""

from __future__ import annotations

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import for_conversion
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.networks.token_layout import TokenLayout
from seqsmith.model_fns.networks.transformer import Output, Tokens, Transformer

TOKENS_AT_ONCE = 256
"""About how many tokens' activations stay in a core's own cache."""


def encode_for_decoding(network: Transformer, ids: tf.Tensor) -> Output:
    """Returns the encoder's states for int32 [B, S].

    Decoding is fastest on many rows at once. On an engine that gives each batch one core, the
    encoder is fastest on few, so there it runs in a loop.
    """
    tokens = Tokens.padded(ids)
    if not for_conversion(network.context):
        return network.encode(tokens)
    (rows, time), hidden = shape_of(ids), network.config.hidden_size
    size = tf.maximum(TOKENS_AT_ONCE // time, 1)

    def add_group(start: tf.Tensor, states: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        encoded = network.encode(Tokens.padded(ids[start : start + size])).by_row()
        return start + size, tf.concat([states, encoded], 0)

    _, states = tf.while_loop(
        lambda start, _: start < rows,
        add_group,
        (0, tf.zeros([0, time, hidden])),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None, hidden])),
    )
    return Output(states, TokenLayout(network.config.num_heads), tokens.segments)
