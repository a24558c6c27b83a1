"""Collects the code of the program that --script names."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from seqsmith.launch.errors import LaunchError
from seqsmith.launch.job import NOT_IN_OBJECT_NAMES
from seqsmith.launch.script import PROGRAM

_MOST_FILES, _MOST_MEGABYTES = 2_000, 20
# A folder with one of these is a virtual or conda environment, whose packages suit this machine.
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


@dataclass(frozen=True)
class Program:
    """A script and the Python files that it can import from its folder.

    Attributes:
        folder: The local folder that `python` would put on the import path.
        files: Maps each name in the job's code folder to its local file.
        on_tpu: The script's path from the job's working directory.
    """

    folder: Path
    files: dict[str, Path]
    on_tpu: str


def open_program(given: str) -> Program:
    # Python too follows a link to the script before it chooses the folder to import from.
    script = Path(os.path.realpath(os.path.expanduser(given)))
    if not os.path.isfile(script):
        raise LaunchError(f"--script {given} is no file on this machine. Name a Python file.")
    if NOT_IN_OBJECT_NAMES.search(script.name):
        raise LaunchError(f"gcloud cannot copy a file named {script}. Rename it.")
    folder = script.parent
    files = {f"{PROGRAM}/{script.name}": script}
    size = 0
    for path in _python_files(folder, frozenset()):
        files[f"{PROGRAM}/{path.relative_to(folder).as_posix()}"] = path
        size += path.stat().st_size
        if len(files) > _MOST_FILES or size > _MOST_MEGABYTES * 1e6:
            raise LaunchError(
                f"{folder} holds more than {_MOST_FILES:,} Python files or {_MOST_MEGABYTES} MB of "
                "them, and all would be sent. Give the program a folder of its own, and name its "
                "libraries with --extra_package."
            )
    return Program(folder, files, f"code/{PROGRAM}/{script.name}")


def _python_files(folder: Path, parents: frozenset[Path]) -> Iterator[Path]:
    """Yields the .py files of a folder, and of those below it that an import can name."""
    if folder.resolve() in parents or not os.access(folder, os.R_OK | os.X_OK):
        return  # It is a link that leads in a circle, or Python could not read it either.
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or NOT_IN_OBJECT_NAMES.search(path.name):
            continue
        if path.suffix == ".py" and path.is_file():
            yield path
        elif path.name.isidentifier() and path.is_dir() and not _is_environment(path):
            yield from _python_files(path, parents | {folder.resolve()})


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)
