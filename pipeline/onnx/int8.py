"""Converts the products with weights, and the lookups of embeddings, to int8.

Each output channel of a weight has its own scale, and so has each token's activation. A scale for
the whole batch would be faster, but one large token would cost all others their precision.
N tokens, I inputs, O outputs.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from seqsmith.pipeline.onnx.builder import CONTRIB, Builder, Value, element_type
from seqsmith.pipeline.onnx.operation import Operation, Rule
from seqsmith.pipeline.onnx.quantization import (
    AFTER,
    BALANCE,
    KERNEL,
    ROW_SCALES,
    ROWS,
    SCALES,
    is_quantized,
    is_table,
)
from seqsmith.pipeline.onnx.rules import RULES

_LEAST_GELU = -0.171
# An encoder's tensors are large, so passes over them count. In the decoder's nested loops they are
# small, so the number of ops counts.
_ENCODER_DEPTH = 1


class Int8Rules:
    """Replaces the rules of the ops that read one of `weights`."""

    def __init__(self, weights: Collection[str]) -> None:
        self._quantized = set(filter(is_quantized, weights))

    def rules(self) -> dict[str, Rule]:
        return RULES | {
            "GatherV2": self._lookup,
            "MatMul": self._product,
            "integer_product": _integer_product,
            "to_integers": _to_integers,
        }

    def _lookup(self, graph: Builder, op: Operation) -> Value | Sequence[Value]:
        table, ids, _ = op.inputs
        if table.name not in self._quantized:
            return RULES["GatherV2"](graph, op)
        rows, scales = (graph.Gather(graph.weight(table.name + x), ids) for x in (ROWS, ROW_SCALES))
        return graph.Mul(
            graph.Cast(rows, to=element_type(np.float32)), graph.Unsqueeze(scales, [-1])
        )

    def _product(self, graph: Builder, op: Operation) -> Value | Sequence[Value]:
        x, weight = op.inputs
        is_transposed = bool(op.attribute("transpose_b") or weight.inputs_of("Transpose"))
        name = (weight.inputs_of("Transpose") or [weight])[0].name
        if name not in self._quantized or is_transposed != is_table(name):
            return RULES["MatMul"](graph, op)
        if is_table(name) and (gain := _gain_behind(x)):
            x, name = graph.Div(x, graph.weight(gain + BALANCE)), name + AFTER + gain
        rows = _round_rows(graph, x, is_small=x.depth > _ENCODER_DEPTH)
        kernel, scales = graph.weight(name + KERNEL), graph.weight(name + SCALES)
        product = graph.MatMulIntegerToFloat(
            rows.integers, kernel, rows.step, scales, rows.zero, domain=CONTRIB
        )
        return graph.Mul(product, rows.ranges)


def _gain_behind(x: Value) -> str | None:
    """Returns the name of the gain of the norm that x comes from, at most scaled or reshaped."""
    while inputs := x.inputs_of("Mul") or x.inputs_of("Reshape"):
        x = inputs[0]
    inputs = x.inputs_of("RMSNormalization") or x.inputs_of("LayerNormalization")
    return inputs[1].name if inputs else None


class _Rows(NamedTuple):
    """Stands for (integers - zero) x step x ranges, where `ranges` is [..., 1]."""

    integers: Value
    zero: np.uint8
    step: float
    ranges: Value


def _round_rows(graph: Builder, x: Value, *, is_small: bool) -> _Rows:
    """Rounds float32 [N, I], or any [..., I] that is small, to uint8, each row by its own range."""
    zero, step, factors = np.uint8(128), 1 / 127, None
    if before_relu := x.inputs_of("Relu"):
        # Rounding to unsigned integers clips at 0 by itself, and has a bit more for the rest.
        x, zero, step = before_relu[0], np.uint8(0), 1 / 255
        # A product's ranges are positive, so they can wait until after the next product.
        if (parts := x.inputs_of("Mul")) and parts[0].inputs_of("MatMulIntegerToFloat"):
            x, factors = parts
        ranges = graph.Relu(graph.ReduceMax(x, [-1]))
    elif x.inputs_of("Gelu"):
        ranges = graph.Max(graph.ReduceMax(x, [-1]), -_LEAST_GELU)
    elif is_small:
        ranges = graph.ReduceMax(graph.Abs(x), [-1])
    else:
        ranges = graph.Max(graph.ReduceMax(x, [-1]), graph.Neg(graph.ReduceMin(x, [-1])))
    # A range of 0 gives arbitrary integers, whose product is then multiplied by that 0.
    if is_small:
        integers = graph.QuantizeLinear(graph.Div(x, ranges), step, zero, domain=CONTRIB)
    else:
        integers = _round_by_row(graph, x, graph.Mul(ranges, step), zero)
    return _Rows(integers, zero, step, graph.Mul(ranges, factors) if factors else ranges)


def _round_by_row(graph: Builder, x: Value, steps: Value, zero: np.integer) -> Value:
    """Returns the integers for [N, I] in one pass, given the size of each row's steps."""
    steps = graph.Reshape(steps, [-1])
    zeros = graph.Expand(zero, graph.Shape(steps))
    return graph.QuantizeLinear(x, steps, zeros, axis=0, domain=CONTRIB)


def _integer_product(graph: Builder, op: Operation) -> Value:
    rows = _round_rows(graph, op.inputs[0], is_small=True)
    product = graph.MatMulInteger(rows.integers, op.inputs[1], rows.zero)
    scales = graph.Mul(rows.ranges, rows.step)
    return graph.Mul(graph.Cast(product, to=element_type(np.float32)), scales)


def _to_integers(graph: Builder, op: Operation) -> Value:
    x, scales = op.inputs
    flat = graph.Reshape(x, [-1, op.shape()[-1]])
    return graph.Reshape(_round_by_row(graph, flat, scales, np.int8(0)), graph.Shape(x))
