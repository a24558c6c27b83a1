"""The sublayers of a Transformer. B batch, T time, D hidden, H heads, d head size."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import Context, on_tpu
from seqsmith.model_fns.core.fusion import fused
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.networks.adapters import add_adapter
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.gelu import lean_gelu
from seqsmith.model_fns.networks.token_layout import TokenLayout

ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "relu": lambda x: tf.nn.relu(x),
    "gelu": lambda x: tf.nn.gelu(x, approximate=True),
    "gelu_exact": lambda x: tf.nn.gelu(x),
    "silu": lambda x: x * tf.sigmoid(x),
}

Attention = Callable[["tf.Tensor", "tf.Tensor", "tf.Tensor"], "tf.Tensor"]
"""Computes attention's output from queries, keys and values. All four are [B, H, T, d]."""
Sublayer = Callable[["tf.Tensor", str], "tf.Tensor"]
"""Computes a residual branch from its input and the scope of its weights."""


class KeysValues(NamedTuple):
    """The keys and values of an attention layer, each [B, H, T, d]."""

    keys: tf.Tensor
    values: tf.Tensor


def project(x: tf.Tensor, kernel: tf.Tensor, *, transposed: bool = False) -> tf.Tensor:
    """Projects [..., in] to [..., out] with a 2-D matmul, so that the gradient is 2-D too."""
    if x.shape.rank == 2:
        return tf.matmul(x, kernel, transpose_b=transposed)
    flat = tf.matmul(tf.reshape(x, [-1, x.shape[-1]]), kernel, transpose_b=transposed)
    return tf.reshape(flat, [*shape_of(x)[:-1], flat.shape[-1]])


def attention_weights(scores: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Returns softmax(scores + bias), computed in float32, in the dtype of `scores`."""
    return tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32) + bias), scores.dtype)


def _normalise(
    x: tf.Tensor, epsilon: float, gamma: tf.Tensor, beta: tf.Tensor | None = None
) -> tf.Tensor:
    """Applies LayerNorm, or RMSNorm if there is no `beta`."""
    y = tf.cast(x, tf.float32)
    if beta is not None:
        y -= tf.reduce_mean(y, -1, keepdims=True)
    y = y * tf.math.rsqrt(tf.reduce_mean(tf.square(y), -1, True) + epsilon) * gamma
    return tf.cast(y if beta is None else y + beta, x.dtype)


class Layers:
    """Applies sublayers with a context's weights, whose names start with the `scope` given.

    Activations are in `layout`, with D as their last axis.
    """

    def __init__(self, context: Context, config: ModelConfig, layout: TokenLayout) -> None:
        self.layout = layout
        self.context = context
        self.config = config

    def norm(self, x: tf.Tensor, scope: str) -> tf.Tensor:
        """Normalises the last axis, in float32."""
        kind = self.config.norm
        names = ("gamma", "beta") if kind == "layer" else ("gamma",)
        weights = [self.context.weight(f"{scope}/LayerNorm/{name}", exact=True) for name in names]
        return fused(
            self.context, f"{kind}_norm", _normalise, x, self.config.norm_epsilon, *weights
        )

    def activate(self, x: tf.Tensor) -> tf.Tensor:
        name = self.config.activation
        # A TPU's compiler fuses these ops itself, and bfloat16 would round 1 - gate coarsely.
        is_plain = x.dtype == tf.float32 and not on_tpu(self.context)
        if name == "gelu" and self.context.training and is_plain:
            return lean_gelu(x)
        return fused(self.context, name, ACTIVATIONS[name], x)

    def dropout(self, x: tf.Tensor, site: str, rate: float | None = None) -> tf.Tensor:
        """Applies dropout, at the network's general rate unless `rate` is given."""
        rate = self.config.dropout if rate is None else rate
        shared = self.config.dropout_style == "pegasus"
        return self.layout.dropout(self.context, x, rate, site, over_time=shared)

    def layer(
        self, x: tf.Tensor, scope: str, self_attention: Sublayer, memory_attention: Sublayer | None
    ) -> tf.Tensor:
        """Applies one Transformer layer, with the attention sublayers that the caller gives."""
        x = self._residual(x, f"{scope}/self_attention", self_attention)
        if memory_attention:
            x = self._residual(x, f"{scope}/memory_attention", memory_attention)
        return self._residual(x, f"{scope}/ffn", self._feed_forward)

    def _residual(self, x: tf.Tensor, scope: str, sublayer: Sublayer) -> tf.Tensor:
        if self.config.norm_place == "post":
            return self.norm(x + self.dropout(sublayer(x, scope), f"{scope}/output"), scope)
        return x + self.dropout(sublayer(self.norm(x, scope), scope), f"{scope}/output")

    def _feed_forward(self, x: tf.Tensor, scope: str) -> tf.Tensor:
        dense = functools.partial(self.dense, biased=self.config.ffn_bias)
        hidden = self.activate(dense(x, f"{scope}/dense"))
        if self.config.gated:
            hidden *= dense(x, f"{scope}/linear")
        hidden = self.dropout(hidden, f"{scope}/hidden", self.config.activation_dropout_rate)
        return dense(hidden, f"{scope}/dense_1")

    def keys_values(self, x: tf.Tensor, scope: str) -> KeysValues:
        return KeysValues(self._heads(x, f"{scope}/k_proj"), self._heads(x, f"{scope}/v_proj"))

    def attend(
        self, x: tf.Tensor, scope: str, source: KeysValues, attention: tf.Tensor | Attention
    ) -> tf.Tensor:
        """Applies multi-head attention. `attention` is a function, or a bias, [B, H, T, keys]."""

        def of_queries(queries: tf.Tensor) -> tf.Tensor:
            if callable(attention):
                return attention(queries, *source)
            scores = tf.matmul(queries, source.keys, transpose_b=True)
            weights = attention_weights(scores, attention)
            shared = (0, 1) if self.config.dropout_style == "pegasus" else ()
            weights = self.context.dropout(
                weights, self.config.attention_dropout_rate, f"{scope}/shares", shared_axes=shared
            )
            return tf.matmul(weights, source.values)

        return self.attend_with(x, scope, of_queries)

    def attend_with(
        self, x: tf.Tensor, scope: str, attention: Callable[[tf.Tensor], tf.Tensor]
    ) -> tf.Tensor:
        """Applies the projections around a function from queries to outputs, both [B, H, T, d]."""
        queries = self._heads(x, f"{scope}/q_proj")
        if self.config.scale_attention:
            queries *= self.config.head_width**-0.5
        joined = self.layout.join_heads(attention(queries))
        return self.dense(joined, f"{scope}/output_proj", biased=self.config.attention_bias)

    def dense(self, x: tf.Tensor, scope: str, *, biased: bool) -> tf.Tensor:
        kernel = f"{scope}/kernel"
        dropout = functools.partial(self.layout.dropout, self.context, over_time=False)
        y = add_adapter(self.context, kernel, x, project(x, self.context.weight(kernel)), dropout)
        return y + self.context.weight(f"{scope}/bias") if biased else y

    def _heads(self, x: tf.Tensor, scope: str) -> tf.Tensor:
        return self.layout.split_heads(self.dense(x, scope, biased=self.config.attention_bias))
