"""The loss on hidden states (Shleifer and Rush, 2020, arXiv:2010.13002)."""

from __future__ import annotations

import math

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.measures import Loss
from seqsmith.model_fns.core.weights import TRAINING_ONLY, Weight
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.layers import project
from seqsmith.model_fns.objectives.losses import sum_where
from seqsmith.model_fns.tasks.distillation.sides import Side

_EPSILON = 1e-5


def matched_layers(student: int, teacher: int) -> list[int]:
    """Returns the teacher's layer, counted from 1, for each of the student's, given both depths.

    Each of the student's layers stands for a block of the teacher's, and matches that block's last.
    """
    return [math.ceil(layer * teacher / student) for layer in range(1, student + 1)]


def projection_weights(student: ModelConfig, teacher: ModelConfig, stack: str) -> dict[str, Weight]:
    """Returns the map from the student's width to the teacher's, if they differ."""
    if student.hidden_size == teacher.hidden_size:
        return {}
    return {_projection(stack): Weight.glorot(student.hidden_size, teacher.hidden_size)}


def hidden_loss(student: Side, teacher: Side, stack: str, coefficient: float) -> Loss:
    """Returns the squared error of a stack's states, as a mean over tokens, layers and width."""
    ours, theirs = student.record(stack), teacher.record(stack)
    errors = []
    layers = matched_layers(len(ours.states) - 1, len(theirs.states) - 1)
    for state, layer in zip(ours.states[1:], layers, strict=True):
        guess = _standardise(state)
        if student.model.hidden_size != teacher.model.hidden_size:
            kernel = student.context.weight(_projection(stack))
            guess = tf.cast(project(tf.cast(guess, kernel.dtype), kernel), tf.float32)
        errors.append(tf.reduce_mean(tf.square(guess - _standardise(theirs.states[layer])), -1))
    real = tf.cast(ours.segments > 0, tf.float32)
    by_token = ours.layout.to_batch(tf.add_n(errors) / len(errors))
    return Loss(sum_where(real, by_token), sum_where(real, 1.0), coefficient=coefficient)


def _projection(stack: str) -> str:
    return f"{TRAINING_ONLY}/{stack}_projection/kernel"


def _standardise(x: tf.Tensor) -> tf.Tensor:
    """Gives each token's vector a mean of 0 and a variance of 1, in float32.

    T5's residual stream grows so large that its raw error would drown every other loss.
    """
    x = tf.cast(x, tf.float32)
    x -= tf.reduce_mean(x, -1, keepdims=True)
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + _EPSILON)
