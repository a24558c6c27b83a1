"""Walks a TensorFlow graph with its functions, loops and branches, and converts each op."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from seqsmith.data.tensorflow_internals import function_graph
from seqsmith.model_fns.core.fusion import FUSED_PREFIX
from seqsmith.pipeline.onnx.builder import Builder, Port, Value
from seqsmith.pipeline.onnx.operation import Operation, Rule, onnx_dtype

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_LOOPS = ("While", "StatelessWhile")
_IDENTITIES = ("Identity", "IdentityN", "StopGradient", "EnsureShape", "PreventGradient")
_MARKED = re.compile(rf"{re.escape(FUSED_PREFIX)}([a-z_]*[a-z])(_\d+)?$")
_BOOL, _INT64 = np.dtype(bool), np.dtype(np.int64)


class Translator:
    """Adds ops to `graph`. `rules` has one for each type of op and each name that `fused` marks."""

    def __init__(self, graph: Builder, rules: Mapping[str, Rule]) -> None:
        self._graph = graph
        self._rules = rules

    def run(
        self,
        placeholders: Sequence[tf.Tensor],
        values: Sequence[Value],
        wanted: Sequence[tf.Tensor],
    ) -> list[Value]:
        """Returns the `wanted` tensors, given the values of their graph's placeholders."""
        done: dict[tf.Operation, Sequence[Value]] = {
            x.op: [value] for x, value in zip(placeholders, values, strict=True)
        }
        # A deep network would pass Python's limit on recursion, so this keeps a stack of its own.
        stack = [x.op for x in wanted]
        while stack:
            op = stack.pop()
            if op in done:
                continue
            marked = _MARKED.search(op.name)
            reads = op.inputs[1:] if marked else op.inputs  # The first is the plain ops' result.
            if missing := [x.op for x in reads if x.op not in done]:
                stack += [op, *reversed(missing)]
                continue
            operation = Operation(op, [done[x.op][x.value_index] for x in reads])
            done[op] = self._convert(operation, marked[1] if marked else op.type)
        return [done[x.op][x.value_index] for x in wanted]

    def _convert(self, operation: Operation, kind: str) -> Sequence[Value]:
        if kind in _IDENTITIES:
            return operation.inputs
        if kind in _CALLS:
            return self._inline(function_graph(operation.op, "f"), operation.inputs)
        if kind in _LOOPS:
            return self._loop(operation)
        if kind not in self._rules:
            raise NotImplementedError(f"No rule converts the op {kind} ({operation.op.name}).")
        result = self._rules[kind](self._graph, operation)
        return [result] if isinstance(result, Value) else result

    def _inline(self, function: tf.Graph, arguments: Sequence[Value]) -> list[Value]:
        return self.run(function.inputs, arguments, function.outputs)

    def _loop(self, operation: Operation) -> list[Value]:
        graph, op = self._graph, operation.op
        condition, step = function_graph(op, "cond"), function_graph(op, "body")
        # TensorFlow passes all that a loop reads through it, which in ONNX would copy the weights.
        carried = {i: x for i, x in enumerate(op.outputs) if not _is_unchanged(op, i)}
        values = list(operation.inputs)
        starts = [np.iinfo(np.int64).max, *self._inline(condition, values)]
        starts += [values[i] for i in carried]
        with graph.loop_body() as body:
            body.inputs = [Port(graph.placeholder(), dtype, []) for dtype in (_INT64, _BOOL)]
            for i, x in carried.items():
                values[i] = graph.placeholder()
                body.inputs.append(Port(values[i], onnx_dtype(x.dtype), [None] * x.shape.rank))
            results = self._inline(step, values)
            [goes_on] = self._inline(condition, results)
            body.outputs = [Port(goes_on, _BOOL, [])]
            body.outputs += [Port(results[i], onnx_dtype(x.dtype)) for i, x in carried.items()]
        ends = dict(zip(carried, graph.node("Loop", starts, len(carried), body=body), strict=True))
        return [ends.get(i, value) for i, value in enumerate(values)]


def _is_unchanged(loop: tf.Operation, index: int) -> bool:
    """Returns whether a loop's body returns its argument `index` as it is."""
    body = function_graph(loop, "body")
    x = body.outputs[index]
    while x.op.type == "Identity" or (x.op.type in _LOOPS and _is_unchanged(x.op, x.value_index)):
        x = x.op.inputs[x.value_index]
    return x is body.inputs[index]
