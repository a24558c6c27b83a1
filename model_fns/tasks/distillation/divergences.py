"""Divergences between a student's and a teacher's distributions.

Each takes float32 logits, [..., classes], and returns [...]. Only the student gets a gradient. In
the formulas, p is the teacher's distribution and q the student's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from seqsmith.data.lazy_tensorflow import tf

_SMALLEST_PROBABILITY = 1e-30

Formula = Callable[["tf.Tensor", "tf.Tensor"], tuple["tf.Tensor", "tf.Tensor"]]
"""Returns a divergence, [...], and its gradient with respect to the student's logits."""


def fused_kl(student: tf.Tensor, teacher: tf.Tensor, temperature: float) -> tf.Tensor:
    """Returns KL(p || q) by TensorFlow's fused kernel. It rounds differently from `forward_kl`."""
    log_probs = tf.nn.log_softmax(tf.stop_gradient(teacher) / temperature)
    probs = tf.exp(log_probs)
    entropy = -tf.reduce_sum(tf.math.multiply_no_nan(log_probs, probs), -1)
    return tf.nn.softmax_cross_entropy_with_logits(probs, student / temperature) - entropy


def forward_kl(student: tf.Tensor, teacher: tf.Tensor, temperature: float = 1.0) -> tf.Tensor:
    """Returns KL(p || q), after dividing both models' logits by the temperature."""
    if temperature != 1:
        student, teacher = student * (1 / temperature), teacher * (1 / temperature)
    return _apply(_forward_kl, student, teacher)


def generalised_divergence(student: tf.Tensor, teacher: tf.Tensor, beta: float) -> tf.Tensor:
    """Returns beta KL(p || m) + (1 - beta) KL(q || m), where m = beta p + (1 - beta) q.

    That vanishes at both ends, so a beta of 0 gives KL(p || q) instead, and 1 gives KL(q || p).
    """
    if beta == 0:
        return _apply(_forward_kl, student, teacher)
    if beta == 1:
        return _apply(_reverse_kl, student, teacher)
    return _apply(functools.partial(_jensen_shannon, beta=beta), student, teacher)


def _apply(formula: Formula, student: tf.Tensor, teacher: tf.Tensor) -> tf.Tensor:
    """Uses a formula's own gradient, which takes fewer passes over the classes than autodiff."""

    @tf.custom_gradient
    def divergence(ours: tf.Tensor, theirs: tf.Tensor) -> tuple[tf.Tensor, Any]:
        value, gradient = formula(ours, theirs)
        return value, lambda upstream: (gradient * upstream[..., None], None)

    return divergence(student, tf.stop_gradient(teacher))


def _softmax(logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the probabilities, [..., classes], and the logarithm of their normaliser, [...]."""
    # On a CPU, softmax is much faster than log_softmax. The largest probability cannot underflow.
    probs = tf.nn.softmax(logits)
    return probs, tf.reduce_max(logits, -1) - tf.math.log(tf.reduce_max(probs, -1))


def _expectation(probs: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.math.multiply_no_nan(values, probs), -1)


def _forward_kl(student: tf.Tensor, teacher: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    (q, q_normaliser), (p, p_normaliser) = _softmax(student), _softmax(teacher)
    return _expectation(p, teacher - student) + (q_normaliser - p_normaliser), q - p


def _reverse_kl(student: tf.Tensor, teacher: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    (q, q_normaliser), (_, p_normaliser) = _softmax(student), _softmax(teacher)
    gaps = student - teacher
    mean_gap = _expectation(q, gaps)
    return mean_gap + (p_normaliser - q_normaliser), q * (gaps - mean_gap[..., None])


def _jensen_shannon(
    student: tf.Tensor, teacher: tf.Tensor, beta: float
) -> tuple[tf.Tensor, tf.Tensor]:
    (q, q_normaliser), (p, p_normaliser) = _softmax(student), _softmax(teacher)
    log_mixture = tf.math.log(tf.maximum(beta * p + (1 - beta) * q, _SMALLEST_PROBABILITY))
    gaps = student - log_mixture
    mean_gap = _expectation(q, gaps)
    of_teacher = _expectation(p, teacher - log_mixture) - p_normaliser
    value = beta * of_teacher + (1 - beta) * (mean_gap - q_normaliser)
    return value, (1 - beta) * q * (gaps - mean_gap[..., None])
