"""Chooses which of TensorFlow's graph optimisers run.

The arithmetic pass orders sums differently from run to run, which would spoil exact resume. On a
CPU the others take longer than building the graph did, and make no step faster.
"""

import contextlib
from typing import Any

import tensorflow as tf

from seqsmith.data.tensorflow_internals import copy_gpu_settings, function_config
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.runtimes.machine import runs_on_cpu


def session_config(runtime: RuntimeConfig) -> tf.compat.v1.ConfigProto:
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    if not runtime.use_tpu:
        copy_gpu_settings(config)
    return _restrict(config, runtime)


def function_options(runtime: RuntimeConfig) -> contextlib.AbstractContextManager[None]:
    """Returns a context that restricts the optimisers for this thread's `tf.function`s."""
    return function_config(lambda config: _restrict(config, runtime))


def _restrict(config: Any, runtime: RuntimeConfig) -> Any:
    rewrites = config.graph_options.rewrite_options
    rewrites.arithmetic_optimization = rewrites.OFF
    if runs_on_cpu(runtime):
        rewrites.disable_meta_optimizer = True
        # The runtime has passes of its own. Level 0 leaves out its folding of constants.
        options = config.graph_options.optimizer_options
        options.opt_level = options.L0
        options.do_common_subexpression_elimination = True
        # A function that is called, not inlined, would be optimised after all.
        options.do_function_inlining = True
    return config
