"""Converts a task's TensorFlow graph to ONNX, in float32 or int8."""
