"""Converts the parts of a network that `model_fns.core.fusion` marks, each to one kernel."""

from seqsmith.pipeline.onnx.builder import CONTRIB, Builder, Value
from seqsmith.pipeline.onnx.operation import Operation, Rule


def _layer_norm(graph: Builder, op: Operation) -> Value:
    return graph.LayerNormalization(op.inputs[0], *op.inputs[2:], epsilon=op.constant(1))


def _rms_norm(graph: Builder, op: Operation) -> Value:
    return graph.RMSNormalization(op.inputs[0], op.inputs[2], epsilon=op.constant(1))


RULES: dict[str, Rule] = {
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "relu": lambda graph, op: graph.Relu(*op.inputs),
    "silu": lambda graph, op: graph.QuickGelu(*op.inputs, alpha=1.0, domain=CONTRIB),
    "gelu": lambda graph, op: graph.Gelu(*op.inputs, approximate="tanh"),
    "gelu_exact": lambda graph, op: graph.Gelu(*op.inputs),
}
