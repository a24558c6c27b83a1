"""The module that a program gets as `tensorflow`: `tf.compat.v1`, with the names of `names.py`."""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import tensorflow as tf

from seqsmith.pipeline.programs.names import MOVED, REPLACEMENTS

_REAL_PACKAGES = ("compat", "compiler", "core", "python", "tools")


class Namespace(ModuleType):
    """A module at `path` under `tf`. Names that were not moved are looked up in `base`."""

    def __init__(self, path: str, base: Any) -> None:
        super().__init__(f"tensorflow.{path}".rstrip("."))
        self._prefix = f"{path}." if path else ""
        self._base = base

    def __getattr__(self, name: str) -> Any:
        path = self._prefix + name
        value = _moved(path) if path in MOVED else getattr(self._base, name, None)
        if value is None and not any(key.startswith(f"{path}.") for key in MOVED):
            caller = sys._getframe(1)
            raise AttributeError(missing(path, caller.f_code.co_filename, caller.f_lineno))
        if value is None or (isinstance(value, ModuleType) and path.startswith("contrib")):
            value = Namespace(path, value)
        setattr(self, name, value)
        return value


def _moved(path: str) -> Any:
    target = MOVED[path]
    if ":" in target:
        return pkgutil.resolve_name(target)
    return functools.reduce(getattr, target.split("."), tf.compat.v1)


def missing(path: str, file: str, line: int) -> str:
    """Returns the message for a name that is not provided."""
    advice = [text for key, text in REPLACEMENTS.items() if f"{path}.".startswith(f"{key}.")]
    ending = f" Use {advice[-1]}." if advice else ""
    return f"{file}, line {line}: `seqsmith run` does not provide tf.{path}.{ending}"


VERSION_1 = Namespace("", tf.compat.v1)
vars(VERSION_1).update(__version__="1.15.5", VERSION="1.15.5", compat=tf.compat)


def import_from_version_1(name: str, fromlist: Sequence[str]) -> Any:
    """Does what `__import__` does, for a name that starts with `tensorflow`."""
    _, *parts = name.split(".")
    if parts and parts[0] in _REAL_PACKAGES:
        module = importlib.__import__(name, fromlist=fromlist)
        setattr(VERSION_1, parts[0], sys.modules[f"tensorflow.{parts[0]}"])
        return module if fromlist else VERSION_1
    module = functools.reduce(getattr, parts, VERSION_1)
    return module if fromlist else VERSION_1
