"""Converts the ops that read, change or fill a shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqsmith.pipeline.onnx.builder import Builder, Value
from seqsmith.pipeline.onnx.operation import Operation, Rule, Shape


def vector(graph: Builder, scalars: Sequence[Any]) -> Value:
    """Stacks numbers and scalar values."""
    return _stack(graph, [graph.constant(x) for x in scalars], 0)


def _stack(graph: Builder, values: Sequence[Value], axis: int) -> Value:
    if all(x.constant is not None for x in values):
        return graph.constant(np.stack([np.asarray(x.constant) for x in values], axis))
    parts = [
        graph.Unsqueeze(x, [axis]) if x.constant is None else np.expand_dims(x.constant, axis)
        for x in values
    ]
    return graph.Concat(*parts, axis=axis) if len(parts) > 1 else graph.constant(parts[0])


def _unstack(graph: Builder, op: Operation) -> list[Value]:
    [x], axis = op.inputs, op.attribute("axis")
    return [graph.Gather(x, index, axis=axis) for index in range(op.attribute("num"))]


def _is_nearly_static(shape: Shape) -> bool:
    return shape.count(None) <= 1 and 0 not in shape


def _reshape_to(graph: Builder, x: Value, shape: Shape) -> Value:
    """Reshapes with a constant, in place of any reshape that has made x."""
    x, *_ = x.inputs_of("Reshape") or [x]
    return graph.Reshape(x, np.array([size or -1 for size in shape], np.int64))


def _reshape(graph: Builder, op: Operation) -> Value:
    shape = op.output_shape
    if not _is_nearly_static(shape):
        return graph.Reshape(*op.inputs, allowzero=1)
    return op.inputs[0] if shape == op.shape() else _reshape_to(graph, op.inputs[0], shape)


def _transpose(graph: Builder, op: Operation) -> Value:
    order, shape = op.constant(1), op.output_shape
    moved = [axis for axis in order if op.shape()[axis] != 1]
    if moved == sorted(moved) and _is_nearly_static(shape):
        return _reshape_to(graph, op.inputs[0], shape)
    return graph.Transpose(op.inputs[0], perm=order)


def _filled_like(number: int) -> Rule:
    def rule(graph: Builder, op: Operation) -> Value:
        return graph.Expand(np.array(number, op.dtype()), graph.Shape(op.inputs[0]))

    return rule


def _pad(graph: Builder, op: Operation) -> Value:
    x, paddings, *filler = op.inputs
    # TensorFlow gives a pair for each axis. ONNX wants all the starts, and then all the ends.
    return graph.Pad(x, graph.Reshape(graph.Transpose(paddings), [-1]), *filler)


def _range(graph: Builder, op: Operation) -> Value:
    if all(x.constant is not None for x in op.inputs):
        return graph.constant(np.arange(*map(op.constant, range(3)), dtype=op.dtype("Tidx")))
    return graph.Range(*op.inputs)


def _tile(graph: Builder, op: Operation) -> Value:
    copies = op.inputs[1].constant
    return op.inputs[0] if copies is not None and (copies == 1).all() else graph.Tile(*op.inputs)


RULES: dict[str, Rule] = {
    "BroadcastTo": lambda graph, op: graph.Expand(*op.inputs),
    "ConcatV2": lambda graph, op: graph.Concat(*op.inputs[:-1], axis=op.constant(-1)),
    "ExpandDims": lambda graph, op: graph.Unsqueeze(op.inputs[0], [op.constant(1)]),
    "Fill": lambda graph, op: graph.Expand(op.inputs[1], op.inputs[0]),
    "OnesLike": _filled_like(1),
    "Pack": lambda graph, op: _stack(graph, op.inputs, op.attribute("axis")),
    "Pad": _pad,
    "PadV2": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda graph, op: graph.Shape(op.inputs[0]),
    "Size": lambda graph, op: graph.Size(op.inputs[0]),
    "Tile": _tile,
    "Transpose": _transpose,
    "Unpack": _unstack,
    "ZerosLike": _filled_like(0),
}
