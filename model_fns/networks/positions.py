"""How a Transformer knows where a token is, and which tokens it may see."""

import numpy as np
import tensorflow as tf

from seqsmith.model_fns.networks.config import ModelConfig

# Finite, so that a row that may see nothing gets a uniform softmax and not NaN.
_HIDDEN = -1e9


def frequencies(width: int, kind: str) -> np.ndarray:
    """float32 [width / 2], in radians for each position."""
    half = width // 2
    steps = half if kind == "sinusoidal_transformers" else max(half - 1, 1)
    return (10_000.0 ** (-np.arange(half) / steps)).astype(np.float32)


def sinusoids(positions: tf.Tensor, width: int, kind: str) -> tf.Tensor:
    """int32 [...] to float32 [..., width]: all the sines, then all the cosines."""
    angles = tf.cast(positions, tf.float32)[..., None] * frequencies(width, kind)
    return tf.concat([tf.sin(angles), tf.cos(angles)], -1)


def relative_buckets(distance: tf.Tensor, config: ModelConfig, *, causal: bool) -> tf.Tensor:
    """T5's bucket for each int32 distance, query less key: exact nearby, logarithmic beyond."""
    max_distance = config.relative_max_distance
    one_way = config.relative_buckets if causal else config.relative_buckets // 2
    exact = one_way // 2
    # A table, since a device's logarithm can round a distance on a boundary either way.
    n = np.arange(max_distance + 1)
    steps = np.log(np.maximum(n, exact) / exact) / np.log(max_distance / exact) * (one_way - exact)
    far = np.minimum(exact + (steps + 1e-9).astype(int), one_way - 1)
    table = np.where(n < exact, n, far).astype(np.int32)
    if causal:
        return tf.gather(table, tf.clip_by_value(distance, 0, max_distance))
    ahead = one_way * tf.cast(distance < 0, tf.int32)
    return ahead + tf.gather(table, tf.minimum(tf.abs(distance), max_distance))


def mask_bias(visible: tf.Tensor) -> tf.Tensor:
    """0 where `visible`, and a number that the softmax turns into 0 elsewhere."""
    return tf.cast(~visible, tf.float32) * _HIDDEN


def same_segment(queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Segment ids [batch, Q] and [batch, K] to bool [batch, 1, Q, K]. Padding is segment 0."""
    return tf.equal(queries[:, None, :, None], keys[:, None, None, :])
