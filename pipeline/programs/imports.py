"""Carries out the program's own imports of TensorFlow and Keras, in each of Python's forms."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

from seqsmith.pipeline.programs import namespace
from seqsmith.pipeline.programs.old_keras import keras_module


def import_statement(name: str, fromlist: Sequence[str], *, version_1: bool) -> Any:
    """Does what `__import__` does, for a name under `tensorflow` or `keras`."""
    module = import_module(name, version_1=version_1)
    package, _, path = name.partition(".")
    if package == "keras":
        return importlib.__import__(module.__name__, fromlist=fromlist)
    if not fromlist:
        return import_module(package, version_1=version_1)
    # Python would turn a failure here into a message of its own, without the replacement.
    for member in fromlist:
        if member != "*" and not hasattr(module, member):
            value = _find(f"{path}.{member}".lstrip("."), ImportError, version_1=version_1)
            setattr(module, member, value)
    return module


def import_module(name: str, *, version_1: bool) -> Any:
    """Does what `importlib.import_module` does, for a name under `tensorflow` or `keras`."""
    package, _, path = name.partition(".")
    if package == "keras":
        return keras_module(name)
    if version_1:
        return _find(path, ModuleNotFoundError, version_1=True)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return _find(path, ModuleNotFoundError, version_1=False)


def _find(path: str, error: type[ImportError], *, version_1: bool) -> Any:
    value = namespace.VERSION_1 if version_1 else namespace.VERSION_2
    for name in filter(None, path.split(".")):
        try:
            parent, value = value, namespace.member(value, name)
        except AttributeError:
            message = namespace.missing_here(path, version_1=version_1)
            raise error(message, name=f"tensorflow.{path}") from None
        if not version_1:
            _bind_in_the_real_module(parent, name, value)
    return value


def _bind_in_the_real_module(parent: Any, name: str, value: Any) -> None:
    """An import with `as` reads its result from the attributes of the real modules."""
    real = sys.modules.get(parent.__name__)
    if real and not hasattr(real, name):
        setattr(real, name, sys.modules.get(f"{parent.__name__}.{name}", value))
