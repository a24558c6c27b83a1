"""The user's own code, imported only when a flag or an argument names it."""

import importlib
import os
import re
import sys
from typing import Any

from seqsmith.data.errors import InputError


def is_import(name: str) -> bool:
    return bool(re.match(r"\w[\w.]*:", name))


def imported(flag: str, name: str) -> Any:
    """What `module:name` stands for, or None if the module has no such name."""
    if not is_import(name):
        raise InputError(f"{flag} {name}: write it as module:name.")
    module_name, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module_name), attribute, None)
    except ModuleNotFoundError as error:
        raise InputError(f"{flag} {name}: {error}. Install it, or run from its folder.") from None
