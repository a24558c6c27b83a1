"""Tells the program's own code from the installed libraries that it uses."""

import functools
import os
from collections.abc import Mapping
from typing import Any

PACKAGES = "SEQSMITH_RUN_PACKAGES"
"""The variable that lists the packages of a program that was started with -m."""

FOLDER = "SEQSMITH_RUN_FOLDER"
"""The variable that holds the folder of a program that was started as a script."""

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.path.realpath(os.__file__)), "")
# These need the real module wherever they are installed.
_ALWAYS_LIBRARIES = {"keras", "seqsmith", "tensorflow", "tensorflow_estimator", "tf_keras"}

# Both are read at the start, since a program may change its environment.
_packages = os.environ.get(PACKAGES, "").split(",")
_folder = os.environ.get(FOLDER, "")


def is_the_programs(module_globals: Mapping[str, Any]) -> bool:
    """Returns whether the module that has these globals belongs to the program."""
    # The spec has the real name of a module that runs as `__main__`.
    name = getattr(module_globals.get("__spec__"), "name", module_globals.get("__name__"))
    package = str(name).partition(".")[0]
    if package in _ALWAYS_LIBRARIES:
        return False
    path = module_globals.get("__file__")
    return package in _packages or not path or _is_the_programs_file(path)


@functools.cache
def _is_the_programs_file(path: str) -> bool:
    path = os.path.realpath(path)
    is_beside_the_script = bool(_folder) and path.startswith(os.path.join(_folder, ""))
    if is_beside_the_script and os.path.basename(_folder) not in _LIBRARY_FOLDERS:
        # A virtual environment may lie inside the program's folder, or the other way round.
        path = os.path.relpath(path, _folder)
    is_installed = not _LIBRARY_FOLDERS.isdisjoint(path.split(os.sep))
    return not is_installed and not path.startswith(_STANDARD_LIBRARY)
