"""BigBird's block-sparse attention (Zaheer et al., 2020, arXiv:2007.14062).

B batch, H heads, T time, d head size; n blocks of b tokens, of which a batch fills the first m.
The first and last blocks are global. Every other block attends to those two, itself, its neighbours
and its random blocks. As in BigBird's code, a random block that is visible anyway counts twice.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.layers import attention_weights
from seqsmith.model_fns.networks.positions import mask_bias, same_segment

_PRETRAINED_LENGTHS = (1024, 2048, 3072, 4096)
_RANDOM_RANGE = 1024
_NO_BLOCK = -1


def random_plan(length: int, block: int, count: int, heads: int, layer: int) -> np.ndarray:
    """Returns each block's random blocks, int [H, n, count], with -1 where too few can be drawn.

    The generator and the order of draws are those of BigBird's code, since checkpoints were trained
    with exactly these blocks. Where that code has no plan and crashes, any block may be drawn.
    """
    blocks, random = length // block, np.random.RandomState(layer)
    plan = np.full([heads, max(blocks, max(_PRETRAINED_LENGTHS) // block), count], _NO_BLOCK)
    if length in _PRETRAINED_LENGTHS:
        for head in range(heads):
            for row in range(1, plan.shape[1] - 1):
                far = [i for i in range(1, _RANDOM_RANGE // block) if abs(i - row) > 1]
                drawn = list(random.permutation(far))[:count]
                plan[head, row, : len(drawn)] = drawn
        return plan[:, :blocks]
    end = min(blocks, 2 * count + 5)
    for row in range(1, blocks):
        excluded = {0, end - 1, row - 1, row, row + 1}
        if row in (1, end - 2):
            excluded |= {1, end - 2}
        for head in range(heads):
            drawn = [i for i in random.permutation(end) if i not in excluded][:count]
            plan[head, row, : len(drawn)] = drawn
    return plan[:, :blocks]


@functools.cache
def _visible_blocks(length: int, block: int, count: int, heads: int, layer: int) -> np.ndarray:
    """Returns the blocks that each block attends to, int32 [H, n, 5 + count], padded with n."""
    blocks = length // block
    fixed = np.full([blocks, 5], _NO_BLOCK)
    for row in range(1, blocks - 1):
        near = sorted({0, row - 1, row, row + 1, blocks - 1})
        fixed[row, : len(near)] = near
    drawn = random_plan(length, block, count, heads, layer)
    visible = np.concatenate([np.broadcast_to(fixed, [heads, blocks, 5]), drawn], -1)
    return np.where(visible == _NO_BLOCK, blocks, visible).astype(np.int32)


def block_sparse_attention(
    config: ModelConfig,
    max_length: int,
    layer: int,
    segments: tf.Tensor,
    queries: tf.Tensor,
    keys: tf.Tensor,
    values: tf.Tensor,
) -> tf.Tensor:
    """Returns the attention output. It and the queries, keys and values are [B, H, T, d].

    `segments` is [B, T], for any T <= `max_length`. The pattern is always that of `max_length`, so
    a row's result does not depend on the length of its batch.
    """
    size, (rows, heads, time, width) = config.block_size, shape_of(queries)
    blocks, filled = math.ceil(max_length / size), (time + size - 1) // size
    plan = _visible_blocks(blocks * size, size, config.random_blocks, heads, layer)
    # One block of padding, at index m, stands in for every block that the batch does not fill.
    visible = tf.minimum(tf.constant(plan)[:, :filled], filled)
    num_keys = plan.shape[-1] * size
    padding = (filled + 1) * size - time

    def to_blocks(x: tf.Tensor) -> tf.Tensor:
        """Pads and reshapes [B, H, T, d] to [B, H, m + 1, b, d]."""
        x = tf.pad(x, [[0, 0], [0, 0], [0, padding], [0, 0]])
        return tf.reshape(x, [rows, heads, filled + 1, size, width])

    def to_visible(x: tf.Tensor) -> tf.Tensor:
        """Gathers from [B, H, T, d] what each block attends to, [B, H, m, num_keys, d]."""
        flat = tf.reshape(to_blocks(x), [rows, heads * (filled + 1), size * width])
        picked = tf.gather(flat, visible + (filled + 1) * tf.range(heads)[:, None, None], axis=1)
        return tf.reshape(picked, [rows, heads, filled, num_keys, width])

    ids = tf.reshape(tf.pad(segments, [[0, 0], [0, padding]]), [rows, filled + 1, size])
    key_ids = tf.reshape(tf.gather(ids, visible, axis=1), [rows, heads, filled, 1, num_keys])
    by_block = to_blocks(queries)
    mask = tf.equal(ids[:, None, :filled, :, None], key_ids)
    result = _attend(by_block[:, :, :filled], to_visible(keys), to_visible(values), mask)

    for block in {0, blocks - 1}:
        index = tf.minimum(block, filled)
        mask = same_segment(ids[:, index], segments)
        global_output = _attend(by_block[:, :, index], keys, values, mask)
        is_this_block = tf.equal(tf.range(filled), block)[:, None, None]
        result = tf.where(is_this_block, global_output[:, :, None], result)
    return tf.reshape(result, [rows, heads, filled * size, width])[:, :, :time]


def _attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    scores = tf.matmul(query, key, transpose_b=True)
    return tf.matmul(attention_weights(scores, mask_bias(mask)), value)
