"""Which of TensorFlow's graph optimisers run.

The arithmetic pass orders sums differently from run to run, which would spoil exact resume. On a
CPU the others take longer than building the graph did, and make no step faster.
"""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from seqsmith.pipeline.config import RuntimeConfig
from seqsmith.pipeline.machine import runs_on_cpu


def session_config(runtime: RuntimeConfig) -> tf.compat.v1.ConfigProto:
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    rewrites = config.graph_options.rewrite_options
    rewrites.arithmetic_optimization = rewrites.OFF
    if runs_on_cpu(runtime):
        rewrites.disable_meta_optimizer = True
        # A function that is called, not inlined, would be optimised after all.
        config.graph_options.optimizer_options.do_function_inlining = True
    return config


@contextlib.contextmanager
def function_options(runtime: RuntimeConfig) -> Iterator[None]:
    """The same for the `tf.function`s that are called inside."""
    ours = {"arithmetic_optimization": False, "disable_meta_optimizer": runs_on_cpu(runtime)}
    before = tf.config.optimizer.get_experimental_options()
    tf.config.optimizer.set_experimental_options(ours)
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({name: before.get(name) for name in ours})
