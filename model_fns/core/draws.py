"""Random bits as a function of (key, counter, row of the global batch, position in the row)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from seqsmith.data.lazy_tensorflow import deferred, tf
from seqsmith.model_fns.core.shapes import shape_of

_PHILOX = 1
_WORDS_PER_BLOCK = 4
_POOL_SIZE = 4096
_PIECE_WIDTH = 64
# Chris Wellons's lowbias32: each input bit flips each output bit about half of the time.
_MIXING = ((16, 0x7FEB352D), (15, 0x846CA68B))

RandomStream = tuple[int, Any, Any]
"""What determines a draw: a key, a counter, and the batch's first row in the global batch."""


def philox_words(stream: RandomStream, rows: Any, words: Any) -> tf.Tensor:
    """Returns random int32 [rows, at least `words`].

    Philox is a function of a position. Starting it at this batch's first row gives each row the
    numbers that it would get as part of the whole global batch.
    """
    key, counter, first_row = stream
    blocks = (words + _WORDS_PER_BLOCK - 1) // _WORDS_PER_BLOCK
    position = tf.cast(first_row, tf.int64) * tf.cast(blocks, tf.int64)
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[rows, blocks * _WORDS_PER_BLOCK],
        key=tf.constant([key], tf.uint64),
        counter=tf.cast(tf.stack([position, counter]), tf.uint64),
        alg=_PHILOX,
        dtype=tf.int32,
    )


def mask_pool(key: int, counter: Any, rate: float, dtype: tf.DType) -> tf.Tensor:
    """Returns short masks to assemble dropout masks from: 0 at `rate`, else 1 / (1 - rate)."""
    threshold = min(round(rate * 2**32), 2**32 - 1) - 2**31
    kept = philox_words((key, counter, 0), _POOL_SIZE, _PIECE_WIDTH) >= threshold
    return tf.cast(kept, dtype) * (1 / (1 - rate))


def mask_from_pool(
    pool: tf.Tensor, stream: RandomStream, shape: Sequence[Any], indices: tf.Tensor | None
) -> tf.Tensor:
    """Returns a mask of `shape`, [rows, ..., width], or its vectors at N `indices`, [N, width].

    Drawing every element takes a tenth of a CPU's step, so only the choice of pieces is drawn.
    Two elements are independent unless they come from the same piece of the pool.
    """
    rows, *inner, width = shape
    pieces = (width + _PIECE_WIDTH - 1) // _PIECE_WIDTH
    count = math.prod(inner) * pieces
    words = philox_words(stream, rows, count)[:, :count]
    chosen = tf.reshape(words, [rows, *inner, pieces])
    if indices is not None:
        chosen = tf.gather_nd(chosen, indices)
    mask = tf.gather(pool, tf.bitwise.bitwise_and(chosen, _POOL_SIZE - 1))
    return tf.reshape(mask, [*shape_of(chosen)[:-1], pieces * _PIECE_WIDTH])[..., :width]


def hashed_words(stream: RandomStream, shape: Sequence[int]) -> tf.Tensor:
    """Returns random int32 of the static `shape`, [rows, ...], for XLA. Use the high bits.

    On a TPU, laying Philox's stream out in a tensor's shape takes minutes to compile and more
    memory than the model. Here each line and each column gets a well-mixed number, and an element
    costs two operations, which XLA fuses into whatever uses it. The low bits are less random.
    """
    key, counter, first_row = stream
    lines = math.prod(shape[1:-1])
    columns = shape[-1] if len(shape) > 1 else 1
    halves = tf.constant(divmod(key, 2**32), tf.uint32)
    first_row = tf.cast(first_row, tf.uint32)
    by_line, flips, factors = _hashes(halves, counter, first_row, shape[0], lines, columns)
    by_line = tf.reshape(by_line, [*shape[:-1], 1] if len(shape) > 1 else shape)
    return tf.bitcast(tf.bitwise.bitwise_xor(by_line, flips) * factors, tf.int32)


# It is traced once for each shape, not once for each site.
@deferred(lambda: tf.function(autograph=False))
def _hashes(
    key: tf.Tensor, counter: tf.Tensor, first_row: tf.Tensor, rows: int, lines: int, columns: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns uint32 hashes of the lines, [rows, lines], and two of [columns], the second odd."""
    low, high = (tf.cast(x, tf.uint32) for x in (counter, tf.bitwise.right_shift(counter, 32)))
    start = _mix(_mix(key[0] + low) + high)
    row, line, column = (tf.cast(tf.range(size), tf.uint32) for size in (rows, lines, columns))
    flips = _mix(column + start)
    by_line = _mix(_mix((first_row + row[:, None]) * lines + line + key[1]) + start)
    return by_line, flips, tf.bitwise.bitwise_or(_mix(flips + key[1]), 1)


def _mix(x: tf.Tensor) -> tf.Tensor:
    """Hashes uint32 numbers, one to one."""
    for shift, factor in _MIXING:
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, shift)) * factor
    return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, 16))
