"""Decides what `import tensorflow` gives, by who asks.

The program's own code gets TensorFlow 1.15's names, and installed libraries get the real module.
A finder on `sys.meta_path` could not do that, since Python asks it only once for each module.

TensorFlow is neither imported nor patched before the program asks for it. So the program can set
environment variables first, and a helper process that needs no TensorFlow starts quickly.
"""

import builtins
import importlib
import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

from seqsmith.pipeline.programs import old_python
from seqsmith.pipeline.programs.own_code import is_the_programs

_NEED_TENSORFLOW = {"keras", "tensor2tensor", "tensorflow", "tensorflow_estimator", "tf_keras"}
# These import on behalf of their caller, as `mock.patch("tensorflow.gfile.Open")` does.
_GO_BETWEENS = {__name__, "pkgutil", "unittest.mock"}

_real_import = builtins.__import__
_real_import_module = importlib.import_module
_version_1 = True
_is_prepared = False


def install(*, version_1: bool) -> None:
    global _version_1
    _version_1 = version_1
    builtins.__import__ = _import
    importlib.import_module = _import_module


def uninstall() -> None:
    builtins.__import__ = _real_import
    importlib.import_module = _real_import_module


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    package = "" if level else name.partition(".")[0]
    if _is_for_the_program(package):
        from seqsmith.pipeline.programs import imports

        return imports.import_statement(name, fromlist or (), version_1=_version_1)
    return _real_import(name, globals, locals, fromlist, level)


def _import_module(name: str, package: str | None = None) -> Any:
    if _is_for_the_program(name.partition(".")[0]):
        from seqsmith.pipeline.programs import imports

        return imports.import_module(name, version_1=_version_1)
    return _real_import_module(name, package)


def _is_for_the_program(package: str) -> bool:
    """Prepares a package at its first import. Returns whether to serve the program's view of it."""
    if package == "numpy" and package not in sys.modules:
        _real_import(package)
        old_python.restore_numpy()
    if package not in _NEED_TENSORFLOW:
        return False
    _prepare_tensorflow()
    return package in ("keras", "tensorflow") and is_the_programs(_importer().f_globals)


def _prepare_tensorflow() -> None:
    global _is_prepared
    if _is_prepared:
        return
    _is_prepared = True  # It is set first, since preparing imports TensorFlow through this hook.
    from seqsmith.pipeline.programs.tensorflow_setup import prepare

    prepare(version_1=_version_1)


def _importer() -> FrameType:
    """Returns the frame that asks for the import. Text given to `exec` counts as its caller's."""
    frame = sys._getframe()
    while frame.f_back and (
        frame.f_globals.get("__name__") in _GO_BETWEENS or "__file__" not in frame.f_globals
    ):
        frame = frame.f_back
    return frame
