"""The keys and values that a decoder attends to, in the form that each engine reads fastest.

B batch, K beams, H heads, d head size, S input time, T target time. Queries and outputs are
[B, H, K, d]. The past has an entry for every beam at every time, in order of time.
"""

from __future__ import annotations

from typing import NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import Context, for_conversion, forward_pass, on_tpu
from seqsmith.model_fns.core.fusion import fused
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.networks.layers import KeysValues, attention_weights

# An x86 processor without VNNI saturates on two products of 8-bit numbers.
_LARGEST_ROUNDED = 63


class Memory(NamedTuple):
    """The input's keys, [B, H, d, S], and values, [B, H, S, d]."""

    keys: tf.Tensor
    values: tf.Tensor

    def attend(self, context: Context, queries: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        return attention_weights(queries @ self.keys, bias) @ self.values


class RoundedMemory(NamedTuple):
    """`Memory` in int8, with scales of [B, H, 1, S]. In float32 it outweighs an int8 decoder."""

    keys: tf.Tensor
    key_scales: tf.Tensor
    values: tf.Tensor
    value_scales: tf.Tensor

    def attend(self, context: Context, queries: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        scores = fused(context, "integer_product", _float_product, queries, self.keys)
        weights = attention_weights(scores * self.key_scales, bias) * self.value_scales
        # The ReLU changes nothing, but tells the converter that it need not spend a bit on a sign.
        return fused(context, "integer_product", _float_product, tf.nn.relu(weights), self.values)


def memory_cache(context: Context, source: KeysValues) -> Memory | RoundedMemory:
    # With few rows, a product takes twice as long if it has to transpose the keys itself.
    transpose = tf.linalg.matrix_transpose
    if forward_pass(context).options.converted_to != "int8":
        return Memory(transpose(source.keys), source.values)
    (keys, key_scales), (values, value_scales) = (_rounded(context, x) for x in source)
    return RoundedMemory(transpose(keys), key_scales, values, value_scales)


def _rounded(context: Context, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns x, [B, H, S, d], as int8, and the scale of each vector, [B, H, 1, S]."""
    scales = tf.maximum(tf.reduce_max(x, -1), -tf.reduce_min(x, -1)) / _LARGEST_ROUNDED
    return fused(context, "to_integers", _to_integers, x, scales), scales[:, :, None]


def _to_integers(x: tf.Tensor, scales: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.round(tf.math.divide_no_nan(x, scales[..., None])), tf.int8)


def _float_product(x: tf.Tensor, integers: tf.Tensor) -> tf.Tensor:
    return x @ tf.cast(integers, x.dtype)


class Past(NamedTuple):
    """A past with room for tokens to come, which TensorFlow writes in place.

    Its keys and values are [B, H, capacity x K, d].
    """

    keys: tf.Tensor
    values: tf.Tensor

    def reserve(self, entries: tf.Tensor | int) -> Past:
        padding = [[0, 0], [0, 0], [0, entries - shape_of(self.keys)[2]], [0, 0]]
        return Past(*(tf.pad(x, tf.convert_to_tensor(padding)) for x in self))

    def entries(self, t: tf.Tensor, beams: int) -> tf.Tensor | int:
        """Returns how many entries attention reads at time t."""
        return shape_of(self.keys)[2]

    def write(self, context: Context, t: tf.Tensor, new: KeysValues) -> Past:
        rows, heads, size, _ = shape_of(self.keys)
        beams = new.keys.shape[2]
        pairs = zip(self, new, strict=True)
        if on_tpu(context):
            # A scatter is slow on a TPU.
            is_now = tf.equal(tf.range(size) // beams, t)[:, None]
            copies = [1, 1, size // beams, 1]
            return Past(*(tf.where(is_now, tf.tile(x, copies), old) for old, x in pairs))
        indices = tf.where(tf.ones([rows, heads, beams], tf.bool))
        indices = tf.reshape(
            indices + tf.cast([0, 0, t * beams], tf.int64), [rows, heads, beams, 3]
        )
        return Past(*(tf.tensor_scatter_nd_update(old, indices, x) for old, x in pairs))

    def attend(self, queries: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        scores = tf.matmul(queries, self.keys, transpose_b=True)
        return attention_weights(scores, bias) @ self.values


class GrowingPast(NamedTuple):
    """A past for an engine that cannot write in place, and would copy all of it for each token.

    Only `recent` is copied. It joins `settled` when the loop next reserves room.
    """

    settled: KeysValues
    recent: KeysValues

    def reserve(self, entries: tf.Tensor | int) -> GrowingPast:
        # A loop may change only a length that is unknown in tracing, so this 0 is computed.
        none = 0 * tf.convert_to_tensor(entries)
        nothing = KeysValues(*(x[:, :, :none] for x in self.recent))
        return GrowingPast(_joined(self.settled, self.recent), nothing)

    def entries(self, t: tf.Tensor, beams: int) -> tf.Tensor | int:
        return (t + 1) * beams

    def write(self, context: Context, t: tf.Tensor, new: KeysValues) -> GrowingPast:
        return GrowingPast(self.settled, _joined(self.recent, new))

    def attend(self, queries: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        scores = tf.concat([tf.matmul(queries, x.keys, transpose_b=True) for x in self], -1)
        weights, start = attention_weights(scores, bias), shape_of(self.settled.keys)[2]
        return (
            weights[..., :start] @ self.settled.values + weights[..., start:] @ self.recent.values
        )


def _joined(first: KeysValues, second: KeysValues) -> KeysValues:
    return KeysValues(*(tf.concat(pair, 2) for pair in zip(first, second, strict=True)))


def empty_past(
    context: Context, rows: tf.Tensor | int, heads: int, width: int
) -> Past | GrowingPast:
    empty = tf.zeros([rows, heads, 0, width], context.dtype)
    if for_conversion(context):
        return GrowingPast(KeysValues(empty, empty), KeysValues(empty, empty))
    return Past(empty, empty)
