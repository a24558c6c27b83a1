"""One op of a TensorFlow graph, as the rules that convert it see it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from seqsmith.pipeline.onnx.builder import Builder, Value

Shape = list[int | None]


@dataclass(frozen=True)
class Operation:
    """An op, with the values that its inputs were converted to."""

    op: tf.Operation
    inputs: Sequence[Value]

    def shape(self, index: int = 0) -> Shape:
        """Returns what TensorFlow knows of an input's shape, which is at least its rank."""
        return self.op.inputs[index].shape.as_list()

    @property
    def output_shape(self) -> Shape:
        return self.op.outputs[0].shape.as_list()

    def attribute(self, name: str) -> int:
        """Returns an integer or boolean attribute, or 0 if the op lacks it."""
        return int(self.op.get_attr(name)) if name in self.op.node_def.attr else 0

    def dtype(self, name: str = "T") -> np.dtype:
        return onnx_dtype(self.op.get_attr(name))

    def constant(self, index: int) -> Any:
        """Returns an input that must be constant, such as an axis, as a number or a list."""
        array = self.inputs[index].constant
        if array is None:
            raise NotImplementedError(f"Input {index} of {self.op.name} must be a constant.")
        return array.tolist()


Rule = Callable[[Builder, Operation], Value | Sequence[Value]]
"""Adds the nodes that compute an operation, and returns its output or its outputs."""


def onnx_dtype(dtype: Any) -> np.dtype:
    """Returns the type that stands for TensorFlow's. ONNX wants int64 for shapes and indices."""
    dtype = tf.as_dtype(dtype)
    return np.dtype(np.int64 if dtype.is_integer and dtype != tf.int8 else dtype.as_numpy_dtype)
