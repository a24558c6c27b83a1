"""Converts the search for the largest values along the last axis.

ONNX Runtime compares one value at a time in TopK and ArgMax, but many in ReduceMax. So a long axis,
such as a vocabulary, is cut into blocks, and only the K with the largest maxima are searched.
"""

import math
from collections.abc import Sequence

import numpy as np

from seqsmith.pipeline.onnx.builder import Builder, Value
from seqsmith.pipeline.onnx.operation import Operation, Rule

_BLOCK = 128
_LEAST_SAVING = 4


def _is_long(op: Operation, count: int) -> bool:
    return op.dtype().kind == "f" and (op.shape()[-1] or 0) >= _LEAST_SAVING * _BLOCK * count


def _top_k_by_blocks(graph: Builder, op: Operation, count: int) -> Sequence[Value]:
    """Returns the values and the indices. Of equal values the earlier comes first, as in TopK."""
    x, (*leading, size) = op.inputs[0], op.shape()
    assert size is not None
    same = [0] * len(leading)  # In a Reshape, 0 keeps the size of an axis.
    blocks = math.ceil(size / _BLOCK)
    if size % _BLOCK:
        x = graph.Pad(x, [0, -size % _BLOCK], -np.inf, [-1])
    x = graph.Reshape(x, [*same, blocks, _BLOCK])
    _, chosen = graph.node("TopK", [graph.ReduceMax(x, [-1], keepdims=0), [count]], 2)
    chosen, _ = graph.node("TopK", [chosen, [count]], 2, largest=0)
    searched = graph.GatherND(x, graph.Unsqueeze(chosen, [-1]), batch_dims=len(leading))
    flat = graph.Reshape(searched, [*same, count * _BLOCK])
    values, places = graph.node("TopK", [flat, [count]], 2)
    starts = graph.GatherElements(graph.Mul(chosen, _BLOCK), graph.Div(places, _BLOCK), axis=-1)
    return values, graph.Add(starts, graph.Mod(places, _BLOCK))


def _top_k(graph: Builder, op: Operation) -> Sequence[Value]:
    x, count = op.inputs
    if count.constant is not None and _is_long(op, int(count.constant)):
        return _top_k_by_blocks(graph, op, int(count.constant))
    return graph.node("TopK", [x, graph.Reshape(count, [1])], 2)


def _arg_max(graph: Builder, op: Operation) -> Value:
    axis = op.constant(1)
    if axis in (-1, len(op.shape()) - 1) and _is_long(op, 1):
        return graph.Squeeze(_top_k_by_blocks(graph, op, 1)[1], [-1])
    return graph.ArgMax(op.inputs[0], axis=axis, keepdims=0)


RULES: dict[str, Rule] = {"ArgMax": _arg_max, "TopKV2": _top_k}
