"""Imports the user's own code, only when a flag or an argument names it."""

import importlib
import os
import re
import sys
from typing import Any

from seqsmith.data.errors import InputError, nearest
from seqsmith.model_fns.core.task import Task
from seqsmith.pipeline.config.catalog import TASK_CLASSES

_IMPORT_PATH = re.compile(r"\w[\w.]*:")


def import_object(flag: str, name: str) -> Any:
    """Imports and returns `module:name`, or None if the module has no such name."""
    if not _IMPORT_PATH.match(name):
        raise InputError(f"{flag} {name}: write it as module:name.")
    module_name, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module_name), attribute, None)
    except ModuleNotFoundError as error:
        raise InputError(f"{flag} {name}: {error}. Install it, or run from its folder.") from None


def import_task(name: str) -> Task:
    """Returns an instance of the user's class that `module:Class` names."""
    if not _IMPORT_PATH.match(name):
        raise InputError(
            f"There is no task {name!r}. Use {', '.join(TASK_CLASSES)}, or your own as "
            f"module:Class.{nearest(name, TASK_CLASSES)}"
        )
    kind = import_object("--task", name)
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        module, _, class_name = name.partition(":")
        raise InputError(f"--task {name}: {module} has no subclass of Task named {class_name}.")
    try:
        return kind()
    except TypeError as error:
        raise InputError(f"--task {name}: cannot make one without arguments: {error}.") from None
