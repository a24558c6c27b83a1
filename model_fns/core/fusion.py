"""Marks the parts of a network for which another engine has one fused kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import Context, for_conversion

FUSED_PREFIX = "fused."


def fused(
    context: Context, name: str, function: Callable[..., tf.Tensor], *inputs: Any
) -> tf.Tensor:
    """Returns `function(*inputs)`.

    In a graph that will be converted, the result passes through an op that is named after the part
    and also reads `inputs`. The converter's rule for `name` then replaces the function's ops.
    """
    result = function(*inputs)
    if not for_conversion(context):
        return result
    return tf.identity_n([result, *inputs], name=FUSED_PREFIX + name)[0]
