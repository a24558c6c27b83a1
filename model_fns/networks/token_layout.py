"""Padded and unpadded layouts of activations. B batch, T time, N tokens, H heads, d head size."""

from __future__ import annotations

from typing import Any

from seqsmith.data.lazy_tensorflow import deferred, tf
from seqsmith.data.rounding import round_up
from seqsmith.model_fns.core.context import Context, for_conversion, forward_pass, on_tpu
from seqsmith.model_fns.core.shapes import shape_of

_TOKEN_MULTIPLE = 16
_TOKEN_COUNTS_PER_DOUBLING = 16


class TokenLayout:
    """Keeps the padding, as a TPU's static shapes require. Activations are [B, T, ...]."""

    def __init__(self, heads: int) -> None:
        self._heads = heads

    def from_batch(self, x: tf.Tensor) -> tf.Tensor:
        """Converts [B, T, ...] to this layout."""
        return x

    def to_batch(self, x: tf.Tensor) -> tf.Tensor:
        """Converts from this layout to [B, T, ...]. The values at padding are arbitrary."""
        return x

    def split_heads(self, x: tf.Tensor) -> tf.Tensor:
        """Converts an activation of width H x d to [B, H, T, d]."""
        shape = [*shape_of(x)[:2], self._heads, x.shape[-1] // self._heads]
        return tf.transpose(tf.reshape(x, shape), [0, 2, 1, 3])

    def join_heads(self, x: tf.Tensor) -> tf.Tensor:
        """Converts [B, H, T, d] to an activation of width H x d."""
        rows, _, time, width = shape_of(x)
        return tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [rows, time, self._heads * width])

    def dropout(
        self, context: Context, x: tf.Tensor, rate: float, site: str, *, over_time: bool
    ) -> tf.Tensor:
        """Applies dropout. With `over_time`, all tokens of a row share one mask."""
        return context.dropout(x, rate, site, shared_axes=(1,) if over_time else ())


class UnpaddedLayout(TokenLayout):
    """Keeps the real tokens, followed by a few padding tokens. Activations are [N, ...].

    Only attention works on padded rows. No other matrix product is spent on padding, so batches
    need no bucketing by length, which would change the updates.
    """

    def __init__(self, context: Context, heads: int, segments: tf.Tensor) -> None:
        super().__init__(heads)
        # Only training needs the custom gradient, and a SavedModel would warn about it.
        self._gather = _permute if context.training else lambda x, indices, _: tf.gather(x, indices)
        self._rows, self._time = shape_of(segments)
        real, padding = (tf.where(compare(segments, 0)) for compare in (tf.not_equal, tf.equal))
        count = tf.shape(real)[0] + 1
        if not for_conversion(context):
            count = round_up(count, _TOKEN_MULTIPLE, per_doubling=_TOKEN_COUNTS_PER_DOUBLING)
        indices = tf.concat([real, padding], 0)[:count]
        self._indices = tf.cast(indices, tf.int32)
        # Padding that was dropped reads from the last token, which is also padding.
        tokens = tf.shape(indices)[0]
        head = tf.range(heads)
        token = tokens - 1 + self.to_batch(tf.range(1 - tokens, 1))
        self._to_padded = tf.reshape(token[:, None] * heads + head[:, None], [-1])
        row, time = self._indices[:, :1], self._indices[:, 1:]
        self._to_unpadded = tf.reshape((row * heads + head) * self._time + time, [-1])

    def from_batch(self, x: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(x, self._indices)

    def to_batch(self, x: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(self._indices, x, [self._rows, self._time, *x.shape[1:]])

    def split_heads(self, x: tf.Tensor) -> tf.Tensor:
        width = x.shape[-1] // self._heads
        x = self._gather(tf.reshape(x, [-1, width]), self._to_padded, self._to_unpadded)
        return tf.reshape(x, [self._rows, self._heads, self._time, width])

    def join_heads(self, x: tf.Tensor) -> tf.Tensor:
        x = self._gather(tf.reshape(x, [-1, x.shape[-1]]), self._to_unpadded, self._to_padded)
        return tf.reshape(x, [-1, self._heads * x.shape[-1]])

    def dropout(
        self, context: Context, x: tf.Tensor, rate: float, site: str, *, over_time: bool
    ) -> tf.Tensor:
        if not context.training or not rate:
            return x
        shape, indices = [self._rows, self._time], self._indices
        if over_time:
            shape, indices = shape[:1], indices[:, :1]
        shape.append(x.shape[-1])
        return x * forward_pass(context).dropout_mask(shape, x.dtype, rate, site, indices)


def choose_layout(context: Context, heads: int, segments: tf.Tensor) -> TokenLayout:
    if on_tpu(context):
        return TokenLayout(heads)
    return UnpaddedLayout(context, heads, segments)


@deferred(lambda: tf.custom_gradient)
def _permute(x: tf.Tensor, indices: tf.Tensor, inverse: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Gathers with a gradient that is a gather too, not a slow scatter. Padding gets none."""
    return tf.gather(x, indices), lambda gradient: (tf.gather(gradient, inverse), None, None)
