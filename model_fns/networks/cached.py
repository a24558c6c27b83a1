"""A Transformer decoder that attends to a cache of each layer's earlier inputs.

Its spans are fixed, adaptive (Sukhbaatar et al., 2019, arXiv:1905.07799) or expiring (Sukhbaatar
et al., 2021, arXiv:2105.06548). B batch, T time, C cache, D hidden, H heads, d head size.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks.layers import Layers, attention_weights, project
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.networks.positions import mask_bias
from seqsmith.model_fns.networks.recurrent import BlockOutput, State, StreamNetwork
from seqsmith.model_fns.networks.token_layout import TokenLayout

_RELATIVE_KEYS = "decoder/relative_keys"
_INITIAL_LIFETIME = 0.1


class _Spans(NamedTuple):
    margin: tf.Tensor  # [B or none, H or 1, T, C + T], tokens until each key starts to fade
    spans: tf.Tensor  # [B], summed over the row's tokens
    penalty: tf.Tensor  # [B]


class CachedTransformer(StreamNetwork):
    """A decoder in which each token attends to the C tokens before it, but not to itself."""

    @property
    def _cache_len(self) -> int:
        return self.config.span + (self.config.ramp if self.config.attention == "expire" else 0)

    def weights(self) -> dict[str, Weight]:
        model, config = self.model, self.config
        weights = transformer_weights(dataclasses.replace(model, positions="relative"))
        del weights["decoder/relative_bias"]
        distances = config.block_len if config.attention == "expire" else config.span
        shape = (min(distances, self._cache_len), model.head_width)
        weights[_RELATIVE_KEYS] = Weight(shape, stddev=1.0)
        for scope in self.model.layer_scopes("decoder"):
            if config.attention == "adaptive":
                weights[f"{scope}/span/share"] = Weight((model.num_heads,))
            if config.attention == "expire":
                logit = math.log(_INITIAL_LIFETIME / (1 - _INITIAL_LIFETIME))
                weights[f"{scope}/span/kernel"] = Weight((model.hidden_size, 1))
                weights[f"{scope}/span/bias"] = Weight((1,), mean=logit)
        return weights

    def limits(self) -> dict[str, tuple[float, float]]:
        return {name: (0.0, 1.0) for name in self.weights() if name.endswith("/span/share")}

    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        shape = (self._cache_len, self.model.hidden_size)
        return dict.fromkeys(self.model.layer_scopes("decoder"), shape)

    def read(
        self, context: Context, ids: tf.Tensor, state: State, lengths: tf.Tensor | None = None
    ) -> BlockOutput:
        layers = Layers(context, self.model, TokenLayout(self.model.num_heads))
        real = tf.cast(tf.not_equal(ids, 0), tf.float32)
        size, time = self._cache_len, shape_of(ids)[1]
        distance = size + tf.range(time)[:, None] - tf.range(size + time)
        x = self.embed(context, ids)
        next_state, spans, penalties = {}, [], []
        if self.model.norm_place == "post":
            x = layers.norm(x, "decoder")
        for scope in self.model.layer_scopes("decoder"):
            history = tf.concat([tf.cast(state[scope], x.dtype), x], 1)
            if lengths is None:
                cache = tf.ensure_shape(history[:, time:], state[scope].shape)
            else:
                cache = tf.gather(history, lengths[:, None] + tf.range(size), batch_dims=1)
            next_state[scope] = tf.cast(cache, tf.float32)
            mask = tf.cast((distance >= 1) & (distance <= size), tf.float32)
            if self.config.attention != "fixed":
                if self.config.attention == "adaptive":
                    learned = self._adaptive(context, scope, distance, real)
                else:
                    learned = self._expiring(context, scope, history, distance, real)
                mask = tf.clip_by_value(1 + learned.margin / self.config.ramp, 0.0, 1.0) * mask
                spans.append(learned.spans)
                penalties.append(learned.penalty)
            layer = functools.partial(self._layer, scope)
            x = context.block(scope, layer, x, history, mask, context.weight(_RELATIVE_KEYS))
        if self.model.norm_place == "pre":
            x = layers.norm(x, "decoder")
        means: dict[str, Mean] = {}
        if spans:
            means["span_loss"] = Loss(self.config.span_penalty * sum(penalties))
            means["mean_span"] = Mean(sum(spans) / len(spans), tf.reduce_sum(real, 1))
        return BlockOutput(layers.dropout(x, "decoder"), next_state, means)

    def _adaptive(
        self, context: Context, scope: str, distance: tf.Tensor, real: tf.Tensor
    ) -> _Spans:
        spans = self.config.span * context.weight(f"{scope}/span/share", exact=True)
        margin = spans[:, None, None] - tf.cast(distance - 1, tf.float32)
        mean, tokens = tf.reduce_mean(spans), tf.reduce_sum(real, 1)
        return _Spans(margin, mean * tokens, mean * tf.ones_like(tokens))

    def _expiring(
        self, context: Context, scope: str, history: tf.Tensor, distance: tf.Tensor, real: tf.Tensor
    ) -> _Spans:
        config, weight = self.config, functools.partial(context.weight, exact=True)
        logits = project(tf.cast(history, tf.float32), weight(f"{scope}/span/kernel"))[..., 0]
        lifetimes = config.span * tf.sigmoid(logits + weight(f"{scope}/span/bias"))
        margin = lifetimes[:, None] - tf.cast(distance, tf.float32)
        # A fading key is before its query and in the cache, since a lifetime is 0 to `span`.
        fading = tf.cast((margin < 0) & (margin > -config.ramp), tf.float32) * real[..., None]
        penalty = tf.reduce_sum(margin * fading, [1, 2]) / (config.ramp * config.block_len)
        spans = tf.reduce_sum(lifetimes[:, self._cache_len :] * real, 1)
        return _Spans(margin[:, None], spans, penalty)

    def _layer(self, scope: str, context: Context, *inputs: tf.Tensor) -> tf.Tensor:
        x, history, mask, positions = inputs
        layers = Layers(context, self.model, TokenLayout(self.model.num_heads))

        def attention(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
            scores = tf.matmul(queries, keys, transpose_b=True)
            scores += _relative_shift(project(queries, positions, transposed=True), self._cache_len)
            weights = attention_weights(tf.cast(scores, tf.float32), mask_bias(mask > 0))
            if self.config.attention != "fixed":
                weights *= mask
                weights /= tf.reduce_sum(weights, -1, keepdims=True) + 1e-8
            weights = tf.cast(weights, x.dtype)
            rate = self.model.attention_dropout_rate
            return context.dropout(weights, rate, f"{scope}/shares") @ values

        def self_attention(y: tf.Tensor, name: str) -> tf.Tensor:
            normed = layers.norm(history, name) if self.model.norm_place == "pre" else history
            return layers.attend(y, name, layers.keys_values(normed, name), attention)

        return layers.layer(x, scope, self_attention, None)


def _relative_shift(scores: tf.Tensor, cache: int) -> tf.Tensor:
    """Shifts scores from [B, H, T, distances], the farthest first, to [B, H, T, C + T]."""
    rows, heads, time, distances = shape_of(scores)
    # Reshaping to one column fewer shifts each query's scores one key past the previous query's.
    padded = tf.pad(scores, [[0, 0], [0, 0], [0, 0], [cache - distances, time + 1]])
    flat = tf.reshape(padded, [rows, heads, time * (cache + time + 1)])
    return tf.reshape(flat[..., : time * (cache + time)], [rows, heads, time, cache + time])
