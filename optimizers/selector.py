"""Builds optimizers by name, for the training step and for BigBird's and BERT's entry points."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from seqsmith.optimizers.adafactor import AdafactorOptimizer
from seqsmith.optimizers.adam import Adam, SteppingAdamWeightDecay, gradient_descent
from seqsmith.optimizers.clipping import ClippingOptimizer
from seqsmith.optimizers.config import OptimizerConfig
from seqsmith.optimizers.rule import Rate, RuleOptimizer, read_step
from seqsmith.optimizers.schedules import learning_rate_at

_NOT_DECAYED = ("LayerNorm", "layer_norm", "bias")
_T5_MIN_DIM_SIZE_TO_FACTOR = 128
_BIGBIRD_KEYS = {
    "optimizer": "name",
    "optimizer_beta1": "beta1",
    "optimizer_beta2": "beta2",
    "optimizer_epsilon": "epsilon",
    "weight_decay_rate": "weight_decay",
}


def select_rule(config: OptimizerConfig, learning_rate: Rate) -> RuleOptimizer:
    """Returns the optimizer that `config` names. It advances the global step that it is given."""
    if config.name == "sgd":
        return gradient_descent(learning_rate)
    if config.name == "adam":
        return Adam(learning_rate, config.beta1, config.beta2, config.epsilon)
    if config.name == "adam_weight_decay":
        return SteppingAdamWeightDecay(
            learning_rate,
            config.weight_decay,
            config.beta1,
            config.beta2,
            config.epsilon,
            _NOT_DECAYED,
            bias_correction=config.bias_correction,
        )
    return AdafactorOptimizer(
        multiply_by_parameter_scale=config.name != "adafactor_unscaled",
        learning_rate=learning_rate,
        beta1=config.momentum,
        min_dim_size_to_factor=_min_dim_size_to_factor(config),
    )


def _min_dim_size_to_factor(config: OptimizerConfig) -> int | None:
    if config.min_dim_size_to_factor is None and config.name == "adafactor_t5":
        return _T5_MIN_DIM_SIZE_TO_FACTOR
    return config.min_dim_size_to_factor


def get_optimizer(params: Mapping[str, Any], learning_rate: Rate) -> tf.compat.v1.train.Optimizer:
    """Returns an optimizer by name, as BigBird does. It advances the global step passed to it.

    Args:
        params: `optimizer` is Adafactor, Adam, AdamWeightDecay or SGD; any other name raises
            ValueError. Optional: `optimizer_beta1`, `optimizer_beta2`, `optimizer_epsilon`,
            `weight_decay_rate`, and `use_tpu`, which adds `CrossShardOptimizer`.
        learning_rate: A number, tensor or callable.
    """
    if "optimizer" not in params:
        raise ValueError('params has no "optimizer": use Adafactor, Adam, AdamWeightDecay or SGD.')
    settings = {ours: params[theirs] for theirs, ours in _BIGBIRD_KEYS.items() if theirs in params}
    config = OptimizerConfig(**settings)
    if config.name == "adam":
        # BigBird's checkpoints hold the slots of TensorFlow's Adam, which counts its own steps.
        optimizer = tf.compat.v1.train.AdamOptimizer(
            learning_rate, config.beta1, config.beta2, config.epsilon
        )
    else:
        optimizer = select_rule(config, learning_rate)
    return tf.compat.v1.tpu.CrossShardOptimizer(optimizer) if params.get("use_tpu") else optimizer


def create_optimizer(
    loss: tf.Tensor,
    init_lr: float,
    num_train_steps: int,
    num_warmup_steps: int | None,
    use_tpu: bool,
    *,
    optimizer: str = "AdamWeightDecay",
) -> tf.Operation:
    """Returns BERT's training op: linear warm-up and decay, clipping to norm 1, and step += 1.

    Unlike BERT's, it always uses the rate of the step before the update, and on a TPU it clips
    the mean gradient of all shards, so that the number of shards does not change the update.

    Args:
        optimizer: Any name that `get_optimizer` takes. Adafactor runs at the constant rate
            `init_lr` and without the global clipping, since it clips its own updates.
    """
    config = OptimizerConfig(
        name=optimizer, learning_rate=init_lr, schedule="linear", warmup_steps=num_warmup_steps
    )
    step = tf.compat.v1.train.get_or_create_global_step()
    if config.name.startswith("adafactor"):
        chosen = select_rule(config, init_lr)
    else:
        rate = learning_rate_at(read_step(step), config, num_train_steps)
        chosen = ClippingOptimizer(select_rule(config, rate), clip_norm=1.0)
    if use_tpu:
        chosen = tf.compat.v1.tpu.CrossShardOptimizer(chosen)
    return chosen.minimize(loss, global_step=step)


def describe(config: OptimizerConfig) -> str:
    """Returns the optimizer's name and the settings that apply to it, as a line for the log."""
    shown: dict[str, Any] = {}
    if config.name.startswith("adafactor"):
        shown["parameter scale"] = config.name != "adafactor_unscaled"
        shown["momentum"] = config.momentum
        shown["min_dim_size_to_factor"] = _min_dim_size_to_factor(config)
    elif config.name != "sgd":
        shown = {"beta1": config.beta1, "beta2": config.beta2, "epsilon": config.epsilon}
    if config.name == "adam_weight_decay":
        shown |= {"weight_decay": config.weight_decay, "bias_correction": config.bias_correction}
    shown |= {"clip_norm": config.clip_norm, "clip_value": config.clip_value}
    return ", ".join([config.name, *(f"{k} {v}" for k, v in shown.items() if v is not None)])
