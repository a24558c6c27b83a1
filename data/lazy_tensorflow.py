"""Provides a `tf` that imports TensorFlow when one of its attributes is first read.

The import takes seconds and hundreds of megabytes, and inference in int8 does not need it. A module
that such inference imports takes `tf` from here, and reads no attribute of it at import time.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


@functools.cache
def _tensorflow() -> ModuleType:
    import tensorflow

    return tensorflow


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        # Tools that inspect a module's globals ask each for names such as `__wrapped__`.
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return getattr(_tensorflow(), name)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _LazyTensorFlow()

__all__ = ["deferred", "is_imported", "tf"]


def is_imported() -> bool:
    """Returns whether TensorFlow is imported. Until it is, no error or value can be its own."""
    return "tensorflow" in sys.modules


def deferred(get_decorator: Callable[[], Decorator]) -> Decorator:
    """Applies a decorator at the first call, as in `@deferred(lambda: tf.custom_gradient)`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def decorated() -> Callable[..., Any]:
            return get_decorator()(function)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return decorated()(*args, **kwargs)

        return call

    return decorate
