"""Learning rates as functions of the step t, which counts from 0."""

import math

import tensorflow as tf

from seqsmith.optimizers.config import OptimizerConfig


def learning_rate_at(
    step: tf.Tensor | int, config: OptimizerConfig, train_steps: int | None
) -> tf.Tensor:
    """Returns the learning rate at a global step. `config` must come from `with_defaults`."""
    t = tf.cast(step, tf.float32)
    warmup = float(config.warmup_steps or 0)
    ramp = tf.minimum(t / warmup, 1.0) if warmup else 1.0
    inverse_root = tf.math.rsqrt(tf.maximum(t, max(warmup, 1.0)))
    progress = tf.minimum(t / (train_steps or math.inf), 1.0)

    if config.schedule == "constant":
        factor = ramp
    elif config.schedule == "inverse_sqrt":
        factor = inverse_root
    elif config.schedule == "bigbird":
        factor = (config.hidden_size or 1) ** -0.5 * ramp * inverse_root
    elif config.schedule == "pegasus":
        factor = 100.0 * tf.math.rsqrt(tf.maximum(t, 10_000.0))
        if warmup:
            factor = tf.minimum(factor, (t + 1.0) / warmup)
    elif config.schedule == "linear":
        # As in BERT, the decay is counted from step 0, not from the end of the warm-up.
        factor = tf.where(t < warmup, ramp, 1.0 - progress)
    else:
        span = max((train_steps or 0) - warmup, 1.0)
        angle = math.pi * tf.clip_by_value((t - warmup) / span, 0.0, 1.0)
        factor = ramp * 0.5 * (1.0 + tf.cos(angle))
    return config.learning_rate * tf.convert_to_tensor(factor)
