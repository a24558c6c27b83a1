"""Lowers one core's step to an XLA program from shapes alone, or explains why that fails."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import EXAMPLE_INDEX, EXAMPLE_WEIGHT, Batch
from seqsmith.data.tensorflow_internals import parse_hlo_module
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import create_external_variables, create_variables
from seqsmith.model_fns.step.carried import create_carried
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.steps import Trainer, evaluate_batch, predict_batch
from seqsmith.model_fns.step.variables import create_training_variables
from seqsmith.pipeline.jobs.job import Job

_PYTHON_OPS = ("EagerPyFunc", "PyFunc", "PyFuncStateless")
_SHAPE_FIX = "A TPU needs static shapes: multiply by a mask rather than select with it."


def lower(job: Job, mode: str, rows: int, micro_batch_size: int | None = None) -> bytes:
    """Returns the serialized HLO of the "train", "eval" or "predict" step for one core's `rows`.

    Sums over the cores are left out, since XLA has no kernel for them away from a TPU.
    """
    task = job.task
    recipe = dataclasses.replace(job.recipe(), micro_batch_size=micro_batch_size)
    with _share_variable_buffers():
        if mode == "train":
            variables = create_training_variables(task.weights(), recipe)
        else:
            variables = create_variables(task.weights(), seed=0)
        if mode != "predict":
            variables |= create_external_variables(step_traits_of(task).external_weights)
            batch_size = rows * (job.config.runtime.num_shards or 1)
            variables |= create_carried(task, batch_size, saved=True)
        if mode == "train":
            trainer = Trainer(task, variables, tf.Variable(0, False, dtype=tf.int64), recipe)

    def step(batch: Batch, core: tf.Tensor) -> Any:
        # XLA treats an argument as a constant if a shape needs it. Infeed cannot, so hide values.
        unknown = tf.random.uniform([]) < 1
        batch = {name: tf.where(unknown, x, tf.zeros_like(x)) for name, x in batch.items()}
        shard = Shard(core, tf.identity, lambda rule: rule)
        if mode == "train":
            return trainer.train(batch, shard).scalars
        if mode == "eval":
            return evaluate_batch(task, variables, batch, recipe, shard).by_row()
        return predict_batch(task, variables, batch, recipe, score=False)

    batch = {name: tf.ones([rows, *f.shape], f.dtype) for name, f in job.features(mode).items()}
    if mode != "train":
        batch |= {EXAMPLE_WEIGHT: tf.ones([rows]), EXAMPLE_INDEX: tf.range(rows)}
    return _to_hlo(step, mode, batch, tf.constant(0))


@contextlib.contextmanager
def _share_variable_buffers() -> Iterator[None]:
    """Makes new variables of the same shape share one buffer of zeros, to save memory."""
    zeros = functools.cache(tf.zeros)

    def create(next_creator: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
        if callable(first_value := arguments["initial_value"]):
            with tf.Graph().as_default():
                value = first_value()
            arguments["initial_value"] = zeros(tuple(value.shape), value.dtype)
        return next_creator(**arguments)

    with tf.variable_creator_scope(create):
        yield


def _to_hlo(step: Callable[..., Any], mode: str, *arguments: Any) -> bytes:
    function = tf.function(step, jit_compile=True, autograph=False)
    graph = function.get_concrete_function(*arguments).graph
    failure = f"The {mode} step cannot run on a TPU"
    try:
        hlo = function.experimental_get_compiler_ir(*arguments)(stage="hlo_serialized")
    except (ValueError, tf.errors.OpError) as error:
        raise InputError(f"{failure}: {_explain_error(graph, str(error))}") from None
    # XLA accepts a size that depends on values if it knows a bound, but infeed and outfeed do not.
    for computation in parse_hlo_module(hlo).computations:
        for instruction in computation.instructions:
            if any(instruction.shape.is_dynamic_dimension):
                op = _describe_op(graph, instruction.metadata.op_name, instruction.metadata.op_type)
                raise InputError(f"{failure}: the shape of {op} depends on the data. {_SHAPE_FIX}")
    return hlo


def _explain_error(graph: tf.Graph, message: str) -> str:
    """Shortens XLA's error message to a sentence about the op that caused it."""
    unsupported = re.search(r"unsupported operations.*?: (\w+) \(", message, re.DOTALL)
    node = re.search(r"\{\{node ([^}]+)\}\}", message)
    op = _describe_op(graph, node[1] if node else "", unsupported[1] if unsupported else "")
    if unsupported and unsupported[1] in _PYTHON_OPS:
        return f"{op} calls Python (a py_function). Move that work to encode() or decode()."
    if unsupported:
        return f"XLA has no kernel for {op}. Use other ops, or move it to encode() or decode()."
    if "compile-time constant" in message:
        return f"the shape of {op} depends on the data. {_SHAPE_FIX}"
    return f"XLA refuses {op}: {message.strip().splitlines()[0]}"


def _describe_op(graph: tf.Graph, name: str, kind: str) -> str:
    """Returns an op's name and type, and the line outside TensorFlow that created it."""
    op = next((op for op in graph.get_operations() if op.name == name), None)
    frames = [f for f in (op.traceback if op else ()) if "/tensorflow/" not in f.filename]
    place = f", made at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return f"the op {name!r} ({op.type if op else kind or 'inside a loop'}{place})"
