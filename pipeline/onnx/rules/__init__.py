"""The rule that converts each kind of TensorFlow op. B batch, V vocabulary."""

from seqsmith.pipeline.onnx.rules import arithmetic, fused, indexing, philox, selection, shapes

RULES = (
    arithmetic.RULES | fused.RULES | indexing.RULES | philox.RULES | selection.RULES | shapes.RULES
)
