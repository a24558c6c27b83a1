"""`seqsmith run`, which starts or checks a user's own program."""

import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seqsmith.launch.errors import LaunchError
from seqsmith.pipeline.programs.launcher import launch

USAGE = "seqsmith run [--tf2] SCRIPT.py [ARGS] | -m MODULE [ARGS] | --check PATH"
_FOUND_PROBLEMS = 1


def split_words(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Splits the words after `run` into our flags and `SCRIPT ARGS` or `-m MODULE ARGS`."""
    ours: list[str] = []
    rest = list(words)
    while rest and rest[0].startswith("-"):
        word = rest.pop(0)
        if word == "--":
            break
        if word in ("-m", "--m"):
            return ours, ["-m", *rest]
        if word.startswith(("-m", "--m=")):
            return ours, ["-m", word.lstrip("-")[1:].removeprefix("="), *rest]
        ours.append(word)
        if word in ("--check", "-check") and rest:
            ours.append(rest.pop(0))
    return ours, rest


def run(flags: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Checks a path, or becomes the program whose words are `flags["program"]`."""
    program, tf2 = flags["program"], bool(flags.get("tf2"))
    if bool(program) == ("check" in flags) or program == ["-m"]:
        raise LaunchError(f"Give one script, module or path to check: {USAGE}")
    _require_estimator()
    if not program:
        yield from _check(flags["check"], tf2=tf2)
        return
    if program[0] == "-m":
        _require_module(program[1])
    elif not os.path.exists(program[0]):
        raise LaunchError(f"There is no script {program[0]!r}. To run a module, give -m MODULE.")
    launch(program, tf2=tf2)


def _check(path: str, *, tf2: bool) -> Iterator[dict[str, Any]]:
    from seqsmith.pipeline.programs.check import check_files, python_files

    if not os.path.exists(path):
        raise LaunchError(f"There is no file or folder {path!r} to check.")
    if not (files := python_files(path)):
        raise LaunchError(f"{path} holds no .py file. Give the program's folder, or its script.")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    problems = list(check_files(files, version_1=not tf2))
    yield from problems
    print(f"Files checked: {len(files)}. Problems: {len(problems)}.", file=sys.stderr)
    if problems:
        sys.exit(_FOUND_PROBLEMS)


def _require_module(module: str) -> None:
    # Only the top package is looked for, since looking inside it would run its code.
    package = module.partition(".")[0]
    is_here = importlib.machinery.PathFinder.find_spec(package, [os.getcwd()])
    if not package or not (is_here or importlib.util.find_spec(package)):
        raise LaunchError(f"There is no module {module!r}. Install it, or run this in its folder.")


def _require_estimator() -> None:
    """Asks only the packages' records, since the program's process imports TensorFlow anew."""
    missing = [] if _release("tensorflow-estimator").startswith("2.15.") else ["Estimator 2.15"]
    if not _release("keras").startswith("2.") and not _release("tf-keras"):
        missing.append("tf-keras")
    if missing:
        raise LaunchError(
            f"`seqsmith run` needs {' and '.join(missing)}. In Seqsmith's folder, run "
            "pip install '.[estimator]'."
        )


def _release(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""
