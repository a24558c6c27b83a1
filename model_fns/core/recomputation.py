"""Recomputes a function in the backward pass, when some of its inputs are frozen weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from seqsmith.data.lazy_tensorflow import tf


def recomputed(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Does what `tf.recompute_grad` does in a graph, but without any tensor of an input's size.

    That function copies each input, and gives zeros as the gradient of one that has none. This one
    orders the passes by a control dependency instead, which XLA would ignore.
    """

    @tf.custom_gradient
    def call(*inputs: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradient(upstream: tf.Tensor) -> list[tf.Tensor | None]:
            with tf.control_dependencies([upstream]):
                late = [tf.identity(x) for x in inputs]
            sources = {number: x for number, x in enumerate(late) if x.dtype.is_floating}
            with tf.GradientTape() as tape:
                tape.watch(sources)
                output = function(*late)
            gradients = tape.gradient(output, sources, upstream)
            return [gradients.get(number) for number in range(len(inputs))]

        return function(*inputs), gradient

    return call
