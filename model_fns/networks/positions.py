"""Position encodings and attention masks."""

from __future__ import annotations

import numpy as np

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.networks.config import ModelConfig

# The bias is finite, so that a fully masked query gets a uniform softmax and not NaN.
_MASKED = -1e9


def frequencies(width: int, kind: str) -> np.ndarray:
    """Returns the sinusoids' frequencies, float32 [width / 2], in radians per position."""
    half = width // 2
    steps = half if kind == "sinusoidal_transformers" else max(half - 1, 1)
    return (10_000.0 ** (-np.arange(half) / steps)).astype(np.float32)


def sinusoids(positions: tf.Tensor, width: int, kind: str) -> tf.Tensor:
    """Encodes int32 positions, [...], as float32 [..., width]: the sines, then the cosines."""
    angles = tf.cast(positions, tf.float32)[..., None] * frequencies(width, kind)
    return tf.concat([tf.sin(angles), tf.cos(angles)], -1)


def relative_buckets(distance: tf.Tensor, config: ModelConfig, *, causal: bool) -> tf.Tensor:
    """Returns T5's bucket for each distance, query minus key: exact nearby, logarithmic beyond."""
    max_distance = config.relative_max_distance
    per_side = config.relative_buckets if causal else config.relative_buckets // 2
    exact = per_side // 2
    # Look buckets up, since a device's logarithm can round a distance on a boundary either way.
    n = np.arange(max_distance + 1)
    steps = np.log(np.maximum(n, exact) / exact) / np.log(max_distance / exact) * (per_side - exact)
    far = np.minimum(exact + (steps + 1e-9).astype(int), per_side - 1)
    table = np.where(n < exact, n, far).astype(np.int32)
    if causal:
        return tf.gather(table, tf.clip_by_value(distance, 0, max_distance))
    ahead = per_side * tf.cast(distance < 0, tf.int32)
    return ahead + tf.gather(table, tf.minimum(tf.abs(distance), max_distance))


def mask_bias(visible: tf.Tensor) -> tf.Tensor:
    """Returns an attention bias, which is 0 where `visible` and very negative elsewhere."""
    return tf.cast(~visible, tf.float32) * _MASKED


def same_segment(queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Compares segment ids [B, Q] and [B, K] as bool [B, 1, Q, K]. Padding is segment 0."""
    return tf.equal(queries[:, None, :, None], keys[:, None, None, :])
