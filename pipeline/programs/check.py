"""`seqsmith run --check`: lists the names that a program uses and would not get. It runs none."""

import ast
import os
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from seqsmith.pipeline.programs.tensorflow_setup import prepare
from seqsmith.pipeline.programs.uses import find_uses

_SKIPPED_FOLDERS = ("site-packages", "dist-packages")


def python_files(path: str) -> list[str]:
    """Returns the file `path`, or the .py files under it but for hidden and installed ones."""
    if not os.path.isdir(path):
        return [path]
    found = []
    for folder, folders, files in os.walk(path):
        folders[:] = [name for name in folders if name[0] != "." and name not in _SKIPPED_FOLDERS]
        found += [os.path.join(folder, name) for name in files if name.endswith(".py")]
    return sorted(filter(os.path.isfile, found))


def check_files(files: list[str], *, version_1: bool) -> Iterator[dict[str, Any]]:
    """Yields a record for each use of a missing name, and for each file that does not parse."""
    prepare(version_1=version_1)
    from seqsmith.pipeline.programs import namespace

    root = namespace.VERSION_1 if version_1 else namespace.VERSION_2
    for file in files:
        shown = os.fsencode(file).decode(errors="backslashreplace")
        try:
            uses = find_uses(_parse(file))
        except (SyntaxError, ValueError, OSError, RecursionError) as error:
            reason = f"It cannot be read as Python 3: {getattr(error, 'msg', error)}"
            yield {"file": shown, "line": getattr(error, "lineno", None), "error": reason}
            continue
        for use in uses:
            # A missing alias is reported once, where it is bound.
            if _is_provided(root, use.alias) and not _is_provided(root, use.path):
                yield {
                    "file": shown,
                    "line": use.line,
                    "name": f"tf.{use.path}",
                    "replacement": namespace.replacement(use.path, version_1=version_1),
                }


def _parse(file: str) -> ast.Module:
    with open(file, "rb") as source, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Old code is full of invalid escape sequences.
        return ast.parse(source.read())


def _is_provided(value: Any, path: str) -> bool:
    from seqsmith.pipeline.programs.namespace import member

    for name in filter(None, path.split(".")):
        # What an object such as `FLAGS` holds is known only when the program runs.
        if not isinstance(value, ModuleType | type):
            break
        try:
            value = member(value, name)
        except (AttributeError, ImportError):
            return False
    return True
