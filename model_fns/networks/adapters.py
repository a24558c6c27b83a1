"""Multiplies by a kernel that may have a low-rank adapter beside it."""

from __future__ import annotations

from collections.abc import Callable

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import Context, forward_pass
from seqsmith.model_fns.core.lora import factor_names

Dropout = Callable[["tf.Tensor", float, str], "tf.Tensor"]
"""Applies dropout to a tensor, given the rate and the site."""


def add_adapter(
    context: Context, kernel: str, x: tf.Tensor, y: tf.Tensor, dropout: Dropout | None = None
) -> tf.Tensor:
    """Returns y, which is x W, plus the output of W's adapter if it has one.

    x is [..., inputs] and y is [..., outputs]. The adapter is never added to W itself, since the
    gradient of that sum would be as large as W.
    """
    current, names = forward_pass(context), factor_names(kernel)
    adaptation = current.options.adaptation
    if adaptation is None or names[0] not in current.weights:
        return y
    a, b = (tf.cast(current.weights[name], x.dtype) for name in names)
    if dropout:
        x = dropout(x, adaptation.dropout, names[0])
    update = tf.matmul(tf.matmul(tf.reshape(x, [-1, x.shape[-1]]), a) * adaptation.scale, b)
    return y + tf.ensure_shape(tf.reshape(update, tf.shape(y)), y.shape)
