"""Converts slices, gathers and scatters."""

import numpy as np

from seqsmith.pipeline.onnx.builder import Builder, Value
from seqsmith.pipeline.onnx.operation import Operation, Rule
from seqsmith.pipeline.onnx.rules.shapes import vector

_TO_THE_END = np.iinfo(np.int64).max


def _element(graph: Builder, values: Value, index: int) -> Value:
    if values.constant is not None:
        return graph.constant(values.constant[index])
    return graph.Gather(values, index)


def _strided_slice(graph: Builder, op: Operation) -> Value:
    """Converts Python's indexing, x[...], with steps of 1."""
    x, begin, end, _ = op.inputs
    steps = op.constant(3)
    if set(steps) != {1}:
        raise NotImplementedError(f"{op.op.name} slices with a step.")

    def has(mask: str, entry: int) -> bool:
        return bool(op.attribute(f"{mask}_mask") >> entry & 1)

    entries = range(len(steps))
    named = sum(not (has("new_axis", i) or has("ellipsis", i)) for i in entries)
    slices, picks, new_axes = [], [], []
    axis = output_axis = 0
    for i in entries:
        if has("ellipsis", i):
            axis += len(op.shape()) - named
            output_axis += len(op.shape()) - named
        elif has("new_axis", i):
            new_axes.append(output_axis)
            output_axis += 1
        elif has("shrink_axis", i):
            picks.append((axis, _element(graph, begin, i)))
            axis += 1
        else:
            if not (has("begin", i) and has("end", i)):
                start = 0 if has("begin", i) else _element(graph, begin, i)
                stop = _TO_THE_END if has("end", i) else _element(graph, end, i)
                slices.append((start, stop, axis))
            axis += 1
            output_axis += 1
    if slices:
        x = graph.Slice(x, *(vector(graph, column) for column in zip(*slices, strict=True)))
    for axis, index in reversed(picks):
        x = graph.Gather(x, index, axis=axis)
    return graph.Unsqueeze(x, new_axes) if new_axes else x


def gather(graph: Builder, op: Operation) -> Value:
    x, indices, _ = op.inputs
    rank, batch_axes = len(op.shape()), op.attribute("batch_dims")
    axis = op.constant(2) % rank
    if not batch_axes:
        return graph.Gather(x, indices, axis=axis)
    indices = graph.Unsqueeze(indices, [-1])
    if axis == batch_axes:
        return graph.GatherND(x, indices, batch_dims=batch_axes)
    # GatherND indexes the axis after the batch's, so `axis` moves there, and the result moves back.
    batch, between = list(range(batch_axes)), list(range(batch_axes, axis))
    moved = graph.Transpose(x, perm=[*batch, axis, *between, *range(axis + 1, rank)])
    gathered = graph.GatherND(moved, indices, batch_dims=batch_axes)
    first = len(op.shape(1))
    last = first + len(between)
    order = [*batch, *range(first, last), *range(batch_axes, first)]
    return graph.Transpose(gathered, perm=[*order, *range(last, len(op.output_shape))])


def _scatter_into_zeros(graph: Builder, op: Operation) -> Value:
    """Converts ScatterNd. TensorFlow adds up at a repeated index, which the networks never give."""
    indices, updates, shape = op.inputs
    return graph.ScatterND(graph.Expand(np.array(0, op.dtype()), shape), indices, updates)


def _one_hot(graph: Builder, op: Operation) -> Value:
    indices, depth, on, off = op.inputs
    if op.attribute("axis") != -1:
        raise NotImplementedError(f"{op.op.name} puts its classes on another axis than the last.")
    classes = graph.Range(0, depth, 1)
    return graph.Where(graph.Equal(graph.Unsqueeze(indices, [-1]), classes), on, off)


RULES: dict[str, Rule] = {
    "GatherNd": lambda graph, op: graph.GatherND(*op.inputs),
    "GatherV2": gather,
    "OneHot": _one_hot,
    "ScatterNd": _scatter_into_zeros,
    "StridedSlice": _strided_slice,
    "TensorScatterMin": lambda graph, op: graph.ScatterND(*op.inputs, reduction="min"),
    "TensorScatterUpdate": lambda graph, op: graph.ScatterND(*op.inputs),
    "Where": lambda graph, op: graph.Transpose(graph.NonZero(op.inputs[0])),
}
