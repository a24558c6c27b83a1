"""Which places of a batch a network computes. B batch, T time, N tokens, H heads, d head size."""

from typing import Any

import tensorflow as tf

from seqsmith.model_fns.core.context import Context, forward_pass, on_tpu
from seqsmith.model_fns.core.shapes import shape_of

# Fewer distinct sizes mean fewer kernels for oneDNN to build and keep.
_TOKEN_MULTIPLE = 16


class Grid:
    """Every place, padding too, as a TPU's static shapes need. Activations are [B, T, ...]."""

    def __init__(self, heads: int) -> None:
        self._heads = heads

    def from_batch(self, x: tf.Tensor) -> tf.Tensor:
        """[B, T, ...] to an activation."""
        return x

    def to_batch(self, x: tf.Tensor) -> tf.Tensor:
        """An activation to [B, T, ...]. What padding holds means nothing."""
        return x

    def split_heads(self, x: tf.Tensor) -> tf.Tensor:
        """An activation of width H x d to [B, H, T, d]."""
        shape = [*shape_of(x)[:2], self._heads, x.shape[-1] // self._heads]
        return tf.transpose(tf.reshape(x, shape), [0, 2, 1, 3])

    def join_heads(self, x: tf.Tensor) -> tf.Tensor:
        """[B, H, T, d] to an activation of width H x d."""
        rows, _, time, width = shape_of(x)
        return tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [rows, time, self._heads * width])

    def dropout(
        self, context: Context, x: tf.Tensor, rate: float, site: str, *, over_time: bool
    ) -> tf.Tensor:
        """With `over_time`, one mask serves a whole row."""
        return context.dropout(x, rate, site, shared_axes=(1,) if over_time else ())


class RealTokens(Grid):
    """The real tokens, then a few places of padding. Activations are [N, ...].

    Only attention sees the batch's rows. No other product is spent on padding, and so batches need
    no grouping by length, which would change the updates.
    """

    def __init__(self, heads: int, segments: tf.Tensor, *, training: bool) -> None:
        super().__init__(heads)
        # A SavedModel warns of any custom gradient in it.
        self._move = _moved if training else lambda lines, there, _: tf.gather(lines, there)
        self._rows, self._time = shape_of(segments)
        real, padding = (tf.where(compare(segments, 0)) for compare in (tf.not_equal, tf.equal))
        count = tf.shape(real)[0] + 1
        places = tf.concat([real, padding], 0)[: count + -count % _TOKEN_MULTIPLE]
        self._places = tf.cast(places, tf.int32)
        # The places that are left out borrow the last token, which is padding too.
        tokens, head = tf.shape(places)[0], tf.range(heads)
        token = tokens - 1 + self.to_batch(tf.range(1 - tokens, 1))
        self._by_row = tf.reshape(token[:, None] * heads + head[:, None], [-1])
        row, time = self._places[:, :1], self._places[:, 1:]
        self._by_token = tf.reshape((row * heads + head) * self._time + time, [-1])

    def from_batch(self, x: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(x, self._places)

    def to_batch(self, x: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(self._places, x, [self._rows, self._time, *x.shape[1:]])

    def split_heads(self, x: tf.Tensor) -> tf.Tensor:
        width = x.shape[-1] // self._heads
        moved = self._move(tf.reshape(x, [-1, width]), self._by_row, self._by_token)
        return tf.reshape(moved, [self._rows, self._heads, self._time, width])

    def join_heads(self, x: tf.Tensor) -> tf.Tensor:
        moved = self._move(tf.reshape(x, [-1, x.shape[-1]]), self._by_token, self._by_row)
        return tf.reshape(moved, [-1, self._heads * x.shape[-1]])

    def dropout(
        self, context: Context, x: tf.Tensor, rate: float, site: str, *, over_time: bool
    ) -> tf.Tensor:
        if not context.training or not rate:
            return x
        shape, places = [self._rows, self._time], self._places
        if over_time:
            shape, places = shape[:1], places[:, :1]
        return x * forward_pass(context).dropout_mask(
            [*shape, x.shape[-1]], x.dtype, rate, site, places
        )


def grid_of(context: Context, heads: int, segments: tf.Tensor) -> Grid:
    if on_tpu(context):
        return Grid(heads)
    return RealTokens(heads, segments, training=context.training)


@tf.custom_gradient
def _moved(lines: tf.Tensor, there: tf.Tensor, back: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """A gather whose gradient is a gather too, not a slow scatter. Padding has no gradient."""
    return tf.gather(lines, there), lambda gradient: (tf.gather(gradient, back), None, None)
