"""Imports TensorFlow for a program: with Estimator and Keras 2, and without the noise."""

import contextlib
import gc
import importlib.util
import itertools
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

from seqsmith.pipeline.programs.own_code import is_the_programs

_KERAS_DEPRECATION = re.compile(r"(The )?`[\w.]+`.* (is deprecated|will be removed)")


def prepare(*, version_1: bool) -> None:
    # `tf.layers` and `tf.keras` of that time are Keras 2. Version 2.15 has it without being asked.
    if importlib.util.find_spec("tf_keras"):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    with _quiet_import():
        import tensorflow as tf

        from seqsmith.model_fns.estimator import load_estimator
        from seqsmith.pipeline.programs import old_keras

        _hide_deprecations()
        load_estimator()
    _bind_estimator_in_copies(tf)
    tf.get_logger().handlers[0].addFilter(_is_not_printed_by_the_root_logger)
    if version_1:
        tf.compat.v1.disable_v2_behavior()
    elif "__getattr__" not in vars(tf):
        vars(tf)["__getattr__"] = _refuse
    old_keras.restore(version_1=version_1)


@contextlib.contextmanager
def _quiet_import() -> Iterator[None]:
    """Hides what TensorFlow's libraries write to file descriptor 2 before any log level applies."""
    with contextlib.ExitStack() as stack:
        # The import makes little garbage, so searching for it only takes time.
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        if sys.stderr and os.environ.get("TF_CPP_MIN_LOG_LEVEL", "0") != "0":
            sys.stderr.flush()
            real_stderr = os.dup(2)
            stack.callback(os.close, real_stderr)
            stack.callback(os.dup2, real_stderr, 2)
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), 2)
        yield


def _bind_estimator_in_copies(tf: Any) -> None:
    """`tf.compat.v2.compat.v1` and its like are modules of their own, which programs use too."""
    for outer, inner in itertools.product(("v1", "v2"), repeat=2):
        copy = getattr(getattr(tf.compat, outer).compat, inner)
        copy.estimator = getattr(tf.compat, inner).estimator


def _hide_deprecations() -> None:
    from seqsmith.data.tensorflow_internals import private_module

    private_module("util.deprecation")._PRINT_DEPRECATION_WARNINGS = False
    private_module("util.module_wrapper")._PER_MODULE_WARNING_LIMIT = 0

    logger = logging.getLogger("tensorflow")
    logger.addFilter(lambda record: not _KERAS_DEPRECATION.match(str(record.msg)))

    # A filter of warnings would not last, since unittest puts its own first.
    show = warnings.showwarning

    def show_others(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if not _KERAS_DEPRECATION.match(str(message)):
            show(message, *args, **kwargs)

    warnings.showwarning = show_others


def _is_not_printed_by_the_root_logger(record: logging.LogRecord) -> bool:
    """TensorFlow prints its records and also passes them on, so with absl each would show twice."""
    if not logging.getLogger("tensorflow").propagate:
        return True
    for handler in logging.root.handlers:
        writer: Any = getattr(handler, "python_handler", handler)  # absl wraps its real handler.
        is_console = getattr(writer, "stream", None) in (sys.stderr, sys.stdout)
        if is_console and record.levelno >= handler.level:
            return False
    return True


def _refuse(name: str) -> NoReturn:
    if not is_the_programs(sys._getframe(1).f_globals):
        raise AttributeError(f"module 'tensorflow' has no attribute {name!r}")
    from seqsmith.pipeline.programs.namespace import missing_here

    raise AttributeError(missing_here(name, version_1=False))
