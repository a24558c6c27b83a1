"""The module that a program gets as `tensorflow`: `tf.compat.v1`, with the names of `names.py`."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import tensorflow as tf

from seqsmith.data.tensorflow_internals import private_module
from seqsmith.pipeline.programs.names import MOVED, REPLACEMENTS
from seqsmith.pipeline.programs.old_keras import keras_module
from seqsmith.pipeline.programs.own_code import is_the_programs

_PRIVATE_PACKAGES = ("compiler", "core", "python", "tools")
_ABSENT: Any = object()


class Namespace(ModuleType):
    """The module at `path` under `tf`. Names that are not in `moved` are looked up in `base`."""

    def __init__(self, path: str, base: Any, moved: Mapping[str, str]) -> None:
        super().__init__(f"tensorflow.{path}".rstrip("."), getattr(base, "__doc__", None))
        prefix = f"{path}." if path else ""
        below = (key.removeprefix(prefix) for key in moved if key.startswith(prefix))
        added = {key.partition(".")[0] for key in below}
        vars(self).update(_prefix=prefix, _base=base, _moved=moved, _added=added)

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            # The `tf` that a module of Keras has imported must not replace the program's own.
            public = [n for n in dir(self) if not n.startswith("_") and n != "tf"]
            return [n for n in public if hasattr(self, n)]
        path = self._prefix + name
        value = _resolve(self._moved[path]) if path in self._moved else self._inherited(name)
        if value is _ABSENT and name not in self._added:
            raise AttributeError(missing_here(path, version_1=self._moved is MOVED))
        # Programs patch TensorFlow's private modules, so they get the real ones where they can.
        is_wrapped = name in self._added or not _is_private(path) or self._is_private_keras()
        is_module = isinstance(value, ModuleType) and not name.startswith("_")
        if value is _ABSENT or (is_module and is_wrapped):
            value = Namespace(path, None if value is _ABSENT else value, self._moved)
            vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if self._base and _is_private(self._prefix):
            setattr(self._base, name, value)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if self._base and _is_private(self._prefix):
            vars(self._base).pop(name, None)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *self._added, *(dir(self._base) if self._base else ())})

    def _is_private_keras(self) -> bool:
        return self._moved is MOVED and self._prefix.startswith("python.keras.")

    def _inherited(self, name: str) -> Any:
        path = self._prefix + name
        if path in _PRIVATE_PACKAGES:
            return _import(f"tensorflow.{path}")
        if self._base is None:
            return _ABSENT
        if self._is_private_keras() and not name.startswith("_"):
            # In 1.15 these were the public names too, many of which Keras now keeps elsewhere.
            with contextlib.suppress(AttributeError):
                public = _resolve(path.removeprefix("python."))
                if not isinstance(public, ModuleType):
                    return public
        with contextlib.suppress(AttributeError):
            return getattr(self._base, name)
        if name.startswith("__") or not hasattr(self._base, "__path__"):
            return _ABSENT
        # A submodule that nothing has imported yet, or one such as `tensorflow.lite.python`.
        found = _import(f"{self._base.__name__}.{name}")
        is_private_too = found is _ABSENT and name == "python"
        return _import(f"tensorflow.{path}") if is_private_too else found


def _is_private(path: str) -> bool:
    return path.partition(".")[0] in _PRIVATE_PACKAGES


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return _ABSENT


@functools.cache
def _resolve(target: str) -> Any:
    module, colon, name = target.rpartition(":")
    if not colon:
        owner = tf.compat.v1
    elif module.startswith("tensorflow.python."):
        owner = private_module(module.removeprefix("tensorflow.python."))
    elif module.startswith("keras."):
        owner = keras_module(module)
    else:
        owner = importlib.import_module(module)
    return functools.reduce(getattr, filter(None, name.split(".")), owner)


def member(owner: Any, name: str) -> Any:
    """Returns `owner.name`. In a real package, that may be a module that is not imported yet."""
    is_real_package = not isinstance(owner, Namespace) and hasattr(owner, "__path__")
    if is_real_package and not hasattr(owner, name):
        _import(f"{owner.__name__}.{name}")
    return getattr(owner, name)


def replacement(path: str, *, version_1: bool) -> str | None:
    """Returns what to use for the name at `path` under `tf`, if anything is known."""
    if not version_1 and hasattr(VERSION_1, path.partition(".")[0]):
        with contextlib.suppress(AttributeError):
            functools.reduce(getattr, path.split("."), VERSION_1)
            return "`seqsmith run` without --tf2, since that name is TensorFlow 1's"
    path = path.removeprefix("compat.v1.")
    keys = [key for key in REPLACEMENTS if f"{path}.".startswith(f"{key}.")]
    return REPLACEMENTS[max(keys, key=len)] if keys else None


def missing_here(path: str, *, version_1: bool) -> str:
    """Returns the message for a name that is not provided, with the program's current line."""
    frame = sys._getframe()
    while frame.f_back and not is_the_programs(frame.f_globals):
        frame = frame.f_back
    advice = replacement(path, version_1=version_1)
    ending = f" Use {advice}." if advice else ""
    place = f"{frame.f_code.co_filename}, line {frame.f_lineno}"
    return f"{place}: `seqsmith run` does not provide tf.{path}.{ending}"


VERSION_1 = Namespace("", tf.compat.v1, MOVED)
VERSION_1.__version__ = VERSION_1.VERSION = VERSION_1.version.VERSION = "1.15.5"
VERSION_1.__file__, VERSION_1.__path__ = tf.__file__, tf.__path__
VERSION_1.compat.v1, VERSION_1.compat.v2 = VERSION_1, tf.compat.v2

# A program for TensorFlow 2 gets the real module. This serves the private modules that it lacks.
_LACKING = [key for key in MOVED if _is_private(key) and not key.startswith("python.keras")]
VERSION_2 = Namespace("", tf, {key: MOVED[key] for key in _LACKING})
