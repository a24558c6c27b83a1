"""BigBird's block-sparse attention (Zaheer et al., 2020, arXiv:2007.14062), with its random plan.

B batch, H heads, T time, d head size; n blocks of b tokens, of which a batch fills the first m.
The first and the last block see everything. Any other sees those two, itself, its neighbours and
its random blocks. As upstream, a block that is drawn although it is seen anyway counts twice.
"""

import functools
import math

import numpy as np
import tensorflow as tf

from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.layers import attention_weights
from seqsmith.model_fns.networks.positions import mask_bias, same_segment

_PRETRAINED_LENGTHS = (1024, 2048, 3072, 4096)
_RANDOM_WITHIN = 1024
_NO_BLOCK = -1


def random_plan(length: int, block: int, count: int, heads: int, layer: int) -> np.ndarray:
    """int [H, n, count]: each block's random blocks, and -1 where there are too few to draw.

    The draws are made in upstream's order from its generator, since a checkpoint was trained with
    exactly these. Where upstream has no plan and crashes, they come from all the blocks.
    """
    blocks, random = length // block, np.random.RandomState(layer)
    plan = np.full([heads, max(blocks, max(_PRETRAINED_LENGTHS) // block), count], _NO_BLOCK)
    if length in _PRETRAINED_LENGTHS:
        for head in range(heads):
            for row in range(1, plan.shape[1] - 1):
                far = [i for i in range(1, _RANDOM_WITHIN // block) if abs(i - row) > 1]
                drawn = list(random.permutation(far))[:count]
                plan[head, row, : len(drawn)] = drawn
        return plan[:, :blocks]
    end = min(blocks, 2 * count + 5)
    for row in range(1, blocks):
        seen = {0, end - 1, row - 1, row, row + 1}
        seen |= {end - 2} if row == 1 else {1} if row == end - 2 else set()
        for head in range(heads):
            drawn = [i for i in random.permutation(end) if i not in seen][:count]
            plan[head, row, : len(drawn)] = drawn
    return plan[:, :blocks]


@functools.cache
def _visible_blocks(length: int, block: int, count: int, heads: int, layer: int) -> np.ndarray:
    """int32 [H, n, 5 + count]: what each block sees, filled up with n, which stands for none."""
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
    """[B, H, T, d] from three of that shape, and segment ids [B, T], for any T <= `max_length`.

    The pattern is that of `max_length`, so a row's result does not depend on its batch's length.
    """
    size, (rows, heads, time, width) = config.block_size, shape_of(queries)
    blocks, filled = math.ceil(max_length / size), (time + size - 1) // size
    plan = _visible_blocks(blocks * size, size, config.random_blocks, heads, layer)
    # Every block that the batch does not fill is the one block of padding after it.
    visible = tf.minimum(tf.constant(plan)[:, :filled], filled)
    seen = plan.shape[-1] * size
    padding = (filled + 1) * size - time

    def in_blocks(x: tf.Tensor) -> tf.Tensor:
        """[B, H, T, d] to [B, H, m + 1, b, d]."""
        x = tf.pad(x, [[0, 0], [0, 0], [0, padding], [0, 0]])
        return tf.reshape(x, [rows, heads, filled + 1, size, width])

    def gathered(x: tf.Tensor) -> tf.Tensor:
        """[B, H, T, d] to [B, H, m, seen, d]."""
        flat = tf.reshape(in_blocks(x), [rows, heads * (filled + 1), size * width])
        picked = tf.gather(flat, visible + (filled + 1) * tf.range(heads)[:, None, None], axis=1)
        return tf.reshape(picked, [rows, heads, filled, seen, width])

    ids = tf.reshape(tf.pad(segments, [[0, 0], [0, padding]]), [rows, filled + 1, size])
    seen_ids = tf.reshape(tf.gather(ids, visible, axis=1), [rows, heads, filled, 1, seen])
    blocked = in_blocks(queries)
    allowed = tf.equal(ids[:, None, :filled, :, None], seen_ids)
    result = _attend(blocked[:, :, :filled], gathered(keys), gathered(values), allowed)

    for block in {0, blocks - 1}:
        place = tf.minimum(block, filled)
        allowed = same_segment(ids[:, place], segments)
        everything = _attend(blocked[:, :, place], keys, values, allowed)
        is_here = tf.equal(tf.range(filled), block)[:, None, None]
        result = tf.where(is_here, everything[:, :, None], result)
    return tf.reshape(result, [rows, heads, filled * size, width])[:, :, :time]


def _attend(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    scores = tf.matmul(query, key, transpose_b=True)
    return tf.matmul(attention_weights(scores, mask_bias(mask)), value)
