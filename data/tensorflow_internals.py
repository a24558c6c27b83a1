"""Every use of TensorFlow's private modules, which a new version of it may change.

Each is imported when it is needed, so that such a change breaks only the feature that uses it.
The file lies in `data` because every other package may import from there.
"""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from seqsmith.data.lazy_tensorflow import tf


def tpu_replica_id() -> tf.Tensor:
    """Returns the number of the TPU core that runs this op, which TPUEstimator does not give."""
    from tensorflow.compiler.tf2xla.python import xla

    return xla.replica_id()


def global_batch_size(tpu_context: Any) -> int:
    """Returns the batch size over all cores, from the `params["context"]` of TPUEstimator."""
    return tpu_context._internal_ctx.global_batch_size


def has_experimental_distribute(run_config: Any) -> bool:
    """Returns whether an Estimator's `RunConfig` was given `experimental_distribute`."""
    return bool(run_config._experimental_distribute)


def finish_run_config(run_config: Any, tf_config: Mapping[str, Any]) -> None:
    """Sets the cluster of an Estimator's `RunConfig`, as it does itself if it has no strategy."""
    run_config._init_distributed_setting_from_environment_var(tf_config)
    run_config._maybe_overwrite_session_config_for_distributed_training()


def uses_onednn() -> bool:
    from tensorflow.python.util import _pywrap_util_port

    return _pywrap_util_port.IsMklEnabled()


def parse_hlo_module(serialized: bytes) -> Any:
    from tensorflow.compiler.xla.service import hlo_pb2

    return hlo_pb2.HloModuleProto.FromString(serialized)


def fake_tpu_metadata(metadata: Any) -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which TPUEstimator gets `metadata` without asking a TPU for it."""
    from tensorflow.python.tpu import tpu_system_metadata as module

    return _patch(module, "_query_tpu_system_metadata", lambda *_, **__: metadata)


@contextlib.contextmanager
def function_config(edit: Callable[[Any], Any]) -> Iterator[None]:
    """Edits the `ConfigProto` of the `tf.function`s that this thread calls inside the context.

    The public switches hold for the whole process, so threads would undo each other's.
    """
    from tensorflow.python.eager import context

    eager = context.context()
    before = eager.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(before.config_proto_serialized)
    eager.function_call_options = context.FunctionCallOptions(before.executor_type, edit(config))
    try:
        yield
    finally:
        eager.function_call_options = before


def current_device() -> str:
    """Returns the device that this thread's `tf.device` scopes name, or "" if there is none."""
    from tensorflow.python.eager import context

    return context.context().device_name


def copy_gpu_settings(session_config: Any) -> None:
    """Gives a session's `ConfigProto` the visible GPUs and memory options set in `tf.config`."""
    from tensorflow.python.eager import context

    eager = context.context().config
    session_config.gpu_options.CopyFrom(eager.gpu_options)
    session_config.device_count["GPU"] = eager.device_count["GPU"]


@contextlib.contextmanager
def without_recovery() -> Iterator[None]:
    """Makes Estimator raise `UnavailableError` and `AbortedError`, as it does any other error.

    Its session would try again for ever, and TPUEstimator drops those that arise anywhere else.
    """
    from tensorflow.python.training import monitored_session
    from tensorflow_estimator.python.estimator.tpu import error_handling

    with (
        _patch(monitored_session, "_PREEMPTION_ERRORS", ()),
        _patch(error_handling, "_IGNORED_ERRORS", ()),
    ):
        yield


def without_sigint_reset() -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which TPUEstimator leaves the handler of SIGINT alone."""
    from tensorflow_estimator.python.estimator.tpu import tpu_estimator

    does_nothing = tf.compat.v1.train.SessionRunHook
    return _patch(tpu_estimator, "InstallSignalHandlerHook", does_nothing)


def default_summary_writer(writer: Any) -> contextlib.AbstractContextManager[Any]:
    """Returns a context like `writer.as_default()`, but without the flush that ends that one."""
    from tensorflow.python.ops import summary_ops_v2

    return _patch(summary_ops_v2._summary_state, "writer", writer)


def private_module(name: str) -> Any:
    """Returns the module `tensorflow.python.NAME`, for `model_fns.estimator` to patch."""
    return importlib.import_module(f"tensorflow.python.{name}")


def function_graph(op: tf.Operation, attribute: str) -> Any:
    """Returns the traced graph, with `inputs` and `outputs`, of a function that an op names."""
    return op.graph._get_function(op.get_attr(attribute).name).graph


def _patch(owner: Any, name: str, value: Any) -> contextlib.AbstractContextManager[Any]:
    from unittest import mock  # Slow to import, and inference in int8 does not need it.

    return mock.patch.object(owner, name, value)
