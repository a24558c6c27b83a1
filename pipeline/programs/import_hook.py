"""Decides what `import tensorflow` gives, by who asks.

The program's own code gets TensorFlow 1.15's names. Installed libraries get the real module.
Nothing is imported or patched before the first import of TensorFlow, so that the program can set
environment variables first, and a helper process that needs no TensorFlow starts quickly.
"""

import builtins
import functools
import os
import site
import sysconfig
from collections.abc import Mapping, Sequence
from typing import Any

_real_import = builtins.__import__
_NEED_TENSORFLOW = ("tensorflow", "tf_keras", "keras", "tensor2tensor")
_is_prepared = False


def install() -> None:
    builtins.__import__ = _import  # type: ignore[assignment]


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    if not level and name.startswith(_NEED_TENSORFLOW):
        _prepare_tensorflow()
        is_version_1 = os.environ["SEQSMITH_RUN_API"] == "1"
        if is_version_1 and name.partition(".")[0] == "tensorflow" and _is_the_programs(globals):
            from seqsmith.pipeline.programs.namespace import import_from_version_1

            return import_from_version_1(name, fromlist or ())
    return _real_import(name, globals, locals, fromlist or (), level)


def _prepare_tensorflow() -> None:
    global _is_prepared
    if not _is_prepared:
        _is_prepared = True  # Set first, since preparing imports TensorFlow through this hook.
        # `tf.layers` and `tf.keras` of that time are Keras 2. This is read at TensorFlow's import.
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
        from seqsmith.pipeline.programs.tensorflow_setup import prepare

        prepare(version_1=os.environ["SEQSMITH_RUN_API"] == "1")


def _is_the_programs(module_globals: Mapping[str, Any] | None) -> bool:
    """Returns whether the module that has these globals is the program's own, not a library."""
    module_globals = module_globals or {}
    package = str(module_globals.get("__name__")).partition(".")[0]
    if package in ("__main__", "__mp_main__", os.environ["SEQSMITH_RUN_PACKAGE"]):
        return True
    path = module_globals.get("__file__")
    if package == "seqsmith" or not path:
        return False
    return not os.path.realpath(path).startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
