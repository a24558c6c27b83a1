"""Which of TensorFlow's graph optimisers run.

The arithmetic pass orders sums differently from run to run, which would spoil exact resume. On a
CPU the others take longer than building the graph did, and make no step faster.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.runtimes.machine import runs_on_cpu


def session_config(runtime: RuntimeConfig) -> tf.compat.v1.ConfigProto:
    return _restricted(tf.compat.v1.ConfigProto(allow_soft_placement=True), runtime)


@contextlib.contextmanager
def function_options(runtime: RuntimeConfig) -> Iterator[None]:
    """The same for the `tf.function`s that this thread calls inside."""
    # The public switches hold for the whole process, so threads would undo each other's.
    eager = context.context()
    before = eager.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(before.config_proto_serialized)
    eager.function_call_options = context.FunctionCallOptions(
        before.executor_type, _restricted(config, runtime)
    )
    try:
        yield
    finally:
        eager.function_call_options = before


def _restricted(config: Any, runtime: RuntimeConfig) -> Any:
    rewrites = config.graph_options.rewrite_options
    rewrites.arithmetic_optimization = rewrites.OFF
    if runs_on_cpu(runtime):
        rewrites.disable_meta_optimizer = True
        # A function that is called, not inlined, would be optimised after all.
        config.graph_options.optimizer_options.do_function_inlining = True
    return config
