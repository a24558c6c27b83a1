"""Converts the products with weights, and the lookups of embeddings, to int8.

Each output channel of a weight has its own scale, and so has each token's activation. A scale for
the whole batch would be faster, but one large token would cost all others their precision.
N tokens, I inputs, O outputs.
"""

from collections.abc import Collection

import numpy as np

from seqsmith.pipeline.onnx.builder import CONTRIB, Builder, Value, element_type
from seqsmith.pipeline.onnx.operation import Operation, Rule
from seqsmith.pipeline.onnx.quantization import KERNEL, ROWS, SCALES, is_quantized, is_table
from seqsmith.pipeline.onnx.rules import RULES

_SMALLEST_RANGE = 1e-20


class Int8Rules:
    """Replaces the rules of the ops that read one of `weights`."""

    def __init__(self, weights: Collection[str]) -> None:
        self._quantized = set(filter(is_quantized, weights))

    def rules(self) -> dict[str, Rule]:
        return RULES | {"MatMul": self._product, "GatherV2": self._lookup}

    def _lookup(self, graph: Builder, op: Operation) -> Value:
        table, ids, _ = op.inputs
        if table.name not in self._quantized:
            return RULES["GatherV2"](graph, op)
        rows, scales = (graph.Gather(graph.weight(table.name + x), ids) for x in (ROWS, SCALES))
        return graph.Mul(
            graph.Cast(rows, to=element_type(np.float32)), graph.Unsqueeze(scales, [-1])
        )

    def _product(self, graph: Builder, op: Operation) -> Value:
        x, weight = op.inputs
        is_transposed = bool(op.attribute("transpose_b") or weight.inputs_of("Transpose"))
        name = (weight.inputs_of("Transpose") or [weight])[0].name
        if name not in self._quantized or is_transposed != is_table(name):
            return RULES["MatMul"](graph, op)
        rounded, row_scales, zero = _round_rows(graph, x)
        kernel, scales = graph.weight(name + KERNEL), graph.weight(name + SCALES)
        product = graph.MatMulIntegerToFloat(rounded, kernel, 1.0, scales, zero, domain=CONTRIB)
        return graph.Mul(product, row_scales)


def _round_rows(graph: Builder, x: Value) -> tuple[Value, Value, np.uint8]:
    """Returns float32 [N, I] as uint8, with each row's scale, [N, 1], and the integer for 0."""
    factors = None
    if before_relu := x.inputs_of("Relu"):
        # Rounding to unsigned integers clips at 0 by itself, and then has a bit more for the rest.
        x, zero, steps = before_relu[0], np.uint8(0), 255
        # A product's row scales are positive, so they can be applied after the next product.
        if (parts := x.inputs_of("Mul")) and parts[0].inputs_of("MatMulIntegerToFloat"):
            x, factors = parts
        largest = graph.Max(graph.ReduceMax(x, [1]), _SMALLEST_RANGE)
    else:
        zero, steps = np.uint8(128), 127
        lowest = graph.Neg(graph.ReduceMin(x, [1]))
        largest = graph.Max(graph.ReduceMax(x, [1]), lowest, _SMALLEST_RANGE)
    scales = graph.Mul(largest, 1 / steps)
    flat = graph.Squeeze(scales, [1])
    rounded = graph.QuantizeLinear(x, flat, graph.Expand(zero, graph.Shape(flat)), axis=0)
    return rounded, graph.Mul(scales, factors) if factors else scales, zero
