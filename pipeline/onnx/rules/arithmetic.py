"""Converts elementwise ops, reductions and products."""

import numpy as np
import tensorflow as tf

from seqsmith.pipeline.onnx.builder import CONTRIB, Builder, Value, element_type
from seqsmith.pipeline.onnx.operation import Operation, Rule

_RENAMED = {
    "AddV2": "Add",
    "BiasAdd": "Add",
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "FloorMod": "Mod",
}
_SAME = (
    *("Abs", "Cos", "Equal", "Erf", "Exp", "Greater", "Less", "Log", "LogSoftmax", "Mul", "Neg"),
    *("Pow", "Relu", "Sigmoid", "Sign", "Sin", "Softmax", "Sqrt", "Sub", "Tanh"),
)
_REDUCTIONS = {"Sum": "ReduceSum", "Mean": "ReduceMean", "Max": "ReduceMax", "Min": "ReduceMin"}


def _direct(name: str) -> Rule:
    return lambda graph, op: graph.node(name, op.inputs)


def _constant(graph: Builder, op: Operation) -> Value:
    return graph.constant(tf.make_ndarray(op.op.get_attr("value")).astype(op.dtype("dtype")))


def _cast(graph: Builder, op: Operation) -> Value:
    [x], dtype = op.inputs, op.dtype("DstT")
    if dtype == op.dtype("SrcT"):
        return x
    if x.constant is not None:
        return graph.constant(x.constant.astype(dtype))
    return graph.Cast(x, to=element_type(dtype))


def _select(graph: Builder, op: Operation) -> Value:
    condition, chosen, other = op.inputs
    if op.op.type == "Select" and (missing := len(op.shape(1)) - len(op.shape())):
        # This older op aligns its condition with the first axes, and not with the last.
        condition = graph.Unsqueeze(condition, list(range(-missing, 0)))
    if op.dtype().kind == "b":  # ONNX Runtime's Where takes no booleans.
        return graph.Or(graph.And(condition, chosen), graph.And(graph.Not(condition), other))
    return graph.Where(condition, chosen, other)


def _floor_divide(graph: Builder, x: Value, divisor: Value) -> Value:
    """Divides integers and rounds down. ONNX's Div rounds towards zero."""
    return graph.Div(graph.Sub(x, graph.Mod(x, divisor)), divisor)


def _multiply_no_nan(graph: Builder, op: Operation) -> Value:
    return graph.Where(graph.Equal(op.inputs[1], 0.0), 0.0, graph.Mul(*op.inputs))


def _divide_no_nan(graph: Builder, op: Operation) -> Value:
    return graph.Where(graph.Equal(op.inputs[1], 0.0), 0.0, graph.Div(*op.inputs))


def _reduce(graph: Builder, op: Operation, name: str, x: Value) -> Value:
    axes = np.array(op.constant(1), np.int64).reshape(-1)
    return graph.node(name, [x, axes], keepdims=op.attribute("keep_dims"))[0] if len(axes) else x


def _reduction(name: str) -> Rule:
    return lambda graph, op: _reduce(graph, op, name, op.inputs[0])


def _any(graph: Builder, op: Operation, x: Value) -> Value:
    counts = _reduce(graph, op, "ReduceSum", graph.Cast(x, to=element_type(np.int64)))
    return graph.Greater(counts, 0)


def _cumulative_sum(graph: Builder, op: Operation) -> Value:
    options = {name: op.attribute(name) for name in ("exclusive", "reverse")}
    return graph.CumSum(*op.inputs, **options)


def _cross_entropy(graph: Builder, op: Operation) -> Value:
    logits, labels = op.inputs
    picked = graph.GatherElements(graph.LogSoftmax(logits), graph.Unsqueeze(labels, [1]), axis=1)
    return graph.Neg(graph.Squeeze(picked, [1]))


def matrix_product(graph: Builder, op: Operation) -> Value:
    """Converts MatMul or BatchMatMulV2, without copying a transposed operand."""
    left = op.attribute("transpose_a") or op.attribute("adj_x")
    right = op.attribute("transpose_b") or op.attribute("adj_y")
    if left or right:
        return graph.FusedMatMul(*op.inputs, transA=left, transB=right, domain=CONTRIB)
    return graph.MatMul(*op.inputs)


RULES: dict[str, Rule] = {
    **{name: _direct(name) for name in _SAME},
    **{name: _direct(renamed) for name, renamed in _RENAMED.items()},
    **{name: _reduction(renamed) for name, renamed in _REDUCTIONS.items()},
    "All": lambda graph, op: graph.Not(_any(graph, op, graph.Not(op.inputs[0]))),
    "Any": lambda graph, op: _any(graph, op, op.inputs[0]),
    "BatchMatMulV2": matrix_product,
    "Cast": _cast,
    "Const": _constant,
    "Cumsum": _cumulative_sum,
    "DivNoNan": _divide_no_nan,
    "FloorDiv": lambda graph, op: _floor_divide(graph, *op.inputs),
    "Log1p": lambda graph, op: graph.Log(graph.Add(op.inputs[0], 1.0)),
    "MatMul": matrix_product,
    "MulNoNan": _multiply_no_nan,
    "NotEqual": lambda graph, op: graph.Not(graph.Equal(*op.inputs)),
    "RightShift": lambda graph, op: _floor_divide(
        graph, op.inputs[0], graph.constant(2 ** op.constant(1))
    ),
    "Rsqrt": lambda graph, op: graph.Reciprocal(graph.Sqrt(op.inputs[0])),
    "Select": _select,
    "SelectV2": _select,
    "SparseSoftmaxCrossEntropyWithLogits": _cross_entropy,
    "Square": lambda graph, op: graph.Mul(op.inputs[0], op.inputs[0]),
}
