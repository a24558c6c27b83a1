"""Random bits as a function of (key, counter, row of the global batch, place in the row)."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from seqsmith.model_fns.core.shapes import shape_of

_PHILOX = 1
_WORDS_PER_BLOCK = 4
_STOCK, _PIECE = 4096, 64
# Chris Wellons's lowbias32: each input bit flips each output bit about half of the time.
_MIXING = ((16, 0x7FEB352D), (15, 0x846CA68B))


def philox_words(key: int, counter: Any, first_row: Any, rows: Any, words: Any) -> tf.Tensor:
    """int32 [rows, at least `words`].

    Philox is a function of a position. Starting it at this batch's first row gives each row the
    numbers that it would get as part of the whole global batch.
    """
    blocks = (words + _WORDS_PER_BLOCK - 1) // _WORDS_PER_BLOCK
    position = tf.cast(first_row, tf.int64) * tf.cast(blocks, tf.int64)
    return tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=[rows, blocks * _WORDS_PER_BLOCK],
        key=tf.constant([key], tf.uint64),
        counter=tf.cast(tf.stack([position, counter]), tf.uint64),
        alg=_PHILOX,
        dtype=tf.int32,
    )


def stock_of_masks(key: int, counter: Any, rate: float, dtype: tf.DType) -> tf.Tensor:
    """Short masks to piece larger ones together from: 0 at `rate`, else 1 / (1 - rate)."""
    threshold = min(round(rate * 2**32), 2**32 - 1) - 2**31
    kept = philox_words(key, counter, 0, _STOCK, _PIECE) >= threshold
    return tf.cast(kept, dtype) * (1 / (1 - rate))


def mask_from_stock(
    stock: tf.Tensor,
    key: int,
    counter: Any,
    first_row: Any,
    shape: Sequence[Any],
    places: tf.Tensor | None,
) -> tf.Tensor:
    """A mask of `shape`, [rows, ..., width]; or [N, width], its lines at N `places`.

    Drawing every element takes a tenth of a CPU's step, so only the pieces are drawn. Two elements
    are independent unless their pieces happen to be the same one of the stock.
    """
    rows, *inner, width = shape
    pieces = (width + _PIECE - 1) // _PIECE
    count = math.prod(inner) * pieces
    words = philox_words(key, counter, first_row, rows, count)[:, :count]
    chosen = tf.reshape(words, [rows, *inner, pieces])
    if places is not None:
        chosen = tf.gather_nd(chosen, places)
    mask = tf.gather(stock, tf.bitwise.bitwise_and(chosen, _STOCK - 1))
    return tf.reshape(mask, [*shape_of(chosen)[:-1], pieces * _PIECE])[..., :width]


def hashed_words(key: int, counter: Any, first_row: Any, shape: Sequence[int]) -> tf.Tensor:
    """int32 of the static `shape`, [rows, ...], for XLA. Use the high bits: they are the best.

    On a TPU, laying Philox's stream out in a tensor's shape takes minutes to compile and more
    memory than the model. Here each line and each column gets a well-mixed number, and an element
    costs two operations, which XLA fuses into whatever uses it.
    """
    lines, columns = math.prod(shape[1:-1]), shape[-1] if len(shape) > 1 else 1
    halves = tf.constant(divmod(key, 2**32), tf.uint32)
    first_row = tf.cast(first_row, tf.uint32)
    by_line, flips, factors = _hashes(halves, counter, first_row, shape[0], lines, columns)
    by_line = tf.reshape(by_line, [*shape[:-1], 1] if len(shape) > 1 else shape)
    return tf.bitcast(tf.bitwise.bitwise_xor(by_line, flips) * factors, tf.int32)


@tf.function(autograph=False)  # Traced once for each shape, not once for each site.
def _hashes(
    key: tf.Tensor, counter: tf.Tensor, first_row: tf.Tensor, rows: int, lines: int, columns: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """uint32 [rows, lines], [columns], and odd [columns]."""
    low, high = (tf.cast(x, tf.uint32) for x in (counter, tf.bitwise.right_shift(counter, 32)))
    start = _mixed(_mixed(key[0] + low) + high)
    row, line, column = (tf.cast(tf.range(size), tf.uint32) for size in (rows, lines, columns))
    flips = _mixed(column + start)
    by_line = _mixed(_mixed((first_row + row[:, None]) * lines + line + key[1]) + start)
    return by_line, flips, tf.bitwise.bitwise_or(_mixed(flips + key[1]), 1)


def _mixed(x: tf.Tensor) -> tf.Tensor:
    """A permutation of the uint32 numbers."""
    for shift, factor in _MIXING:
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, shift)) * factor
    return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, 16))
