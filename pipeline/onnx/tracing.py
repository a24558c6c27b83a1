"""Traces one method of a task in TensorFlow, and converts the graph."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import tensorflow as tf

from seqsmith.data.features import EXAMPLE_INDEX, Batch, needed_features
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.steps import evaluate_batch, predict_batch
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.onnx.builder import Builder, Port, Value, element_type
from seqsmith.pipeline.onnx.int8 import Int8Rules
from seqsmith.pipeline.onnx.methods import SUMS, Method
from seqsmith.pipeline.onnx.operation import onnx_dtype
from seqsmith.pipeline.onnx.rules import RULES
from seqsmith.pipeline.onnx.translation import Translator


def convert_graph(job: Job, method: Method) -> tuple[onnx.ModelProto, dict[str, onnx.TensorProto]]:
    """Returns the model without its weights, and by name the initializers that need them."""
    placeholder = tf.compat.v1.placeholder
    with tf.Graph().as_default():
        weights = {name: placeholder(tf.float32, w.shape) for name, w in job.task.weights().items()}
        inputs = {EXAMPLE_INDEX: placeholder(tf.int32, [None])}
        for name, feature in needed_features(job.task, targets=method != "predict").items():
            shape = [None] if feature.padded else feature.shape
            inputs[name] = placeholder(feature.dtype, [None, *shape])
        outputs = _outputs(job, method, weights, inputs)

    graph = Builder()
    # A target's length differs from its input's. ONNX Runtime takes axes of one name to be equal.
    axes = ("batch", "time") if method == "predict" else ()
    ports = [_port(graph.placeholder(name), x, axes) for name, x in inputs.items()]
    values = [*map(graph.weight, weights), *(port.value for port in ports)]
    translator = Translator(graph, Int8Rules(weights).rules() if job.config.eval.is_int8 else RULES)
    results = translator.run([*weights.values(), *inputs.values()], values, list(outputs.values()))
    named = zip(outputs.items(), results, strict=True)
    # Every model of a task takes the same features, even if its network has no use for one.
    features = [name for name in inputs if name != EXAMPLE_INDEX and method != "finish"]
    return graph.model(
        ports, {name: _port(value, x, axes[:1]) for (name, x), value in named}, features
    )


def external_initializer(name: str, array: np.ndarray, location: str) -> onnx.TensorProto:
    """Returns an initializer whose bytes are the file `location`, beside the model."""
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=element_type(array.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


def _port(value: Value, x: tf.Tensor, axes: Sequence[str]) -> Port:
    """Describes a tensor. `axes` names its first axes, where their size is not fixed."""
    sizes = itertools.zip_longest(x.shape.as_list(), axes[: x.shape.rank])
    return Port(
        value, onnx_dtype(x.dtype), [name if size is None else size for size, name in sizes]
    )


def _outputs(
    job: Job, method: Method, weights: Mapping[str, tf.Tensor], inputs: dict[str, tf.Tensor]
) -> Batch:
    """Traces the method, and adds to `inputs` whatever it reads besides a batch."""
    recipe = dataclasses.replace(job.recipe(), on_tpu=False, converted_to=job.config.eval.precision)
    if method in ("predict", "score"):
        return predict_batch(job.task, weights, inputs, recipe, score=method == "score")
    measures = evaluate_batch(job.task, weights, inputs, recipe, Shard.of_strategy())
    by_row = measures.by_row()
    if method == "measure":
        return {SUMS: by_row}
    inputs[SUMS] = tf.compat.v1.placeholder(tf.float32, by_row.shape[1:])
    return measures.finish(inputs[SUMS])
