"""Replaces this process with `python PROGRAM ARGS...`, set up for an Estimator program.

The set-up travels in the environment, so the Python processes that the program starts get it too.
"""

import importlib.metadata
import os
import shutil
import sys
from collections.abc import Sequence
from typing import NoReturn

from seqsmith.pipeline.programs import own_code

_SITE = os.path.join(os.path.dirname(__file__), "site")


def launch(words: Sequence[str], *, tf2: bool) -> NoReturn:
    """Starts `SCRIPT ARGS...` or `-m MODULE ARGS...`. It keeps our process id and exit status."""
    os.execve(sys.executable, [sys.executable, *words], program_environment(words, tf2=tf2))


def program_environment(words: Sequence[str], *, tf2: bool) -> dict[str, str]:
    """Returns the environment for `python WORDS...`."""
    defaults = {"TF_CPP_MIN_LOG_LEVEL": "3", "GRPC_VERBOSITY": "NONE"}
    if not _may_use_the_cloud(words):
        defaults["NO_GCE_CHECK"] = "true"
    is_module = words[0] == "-m"
    return {
        **defaults,
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [_SITE, os.environ.get("PYTHONPATH")])),
        "PATH": _search_path(),
        "SEQSMITH_RUN_PREFIX": sys.prefix,
        "SEQSMITH_RUN_API": "2" if tf2 else "1",
        own_code.PACKAGES: ",".join(_packages_installed_with(words[1])) if is_module else "",
        own_code.FOLDER: "" if is_module else os.path.dirname(os.path.realpath(words[0])),
    }


def _may_use_the_cloud(words: Sequence[str]) -> bool:
    """Returns whether TensorFlow may need the credentials of a Google Cloud machine."""
    if "gs://" in " ".join([*words, os.environ.get("TFDS_DATA_DIR", "")]):
        return True
    # A program may name its bucket in its own code, so on such a machine the lookup stays on.
    try:
        with open("/sys/class/dmi/id/product_name", encoding="utf-8") as file:
            return file.read().startswith("Google")
    except OSError:
        return False


def _search_path() -> str:
    """Returns a PATH on which a program that starts `python` by name gets this one."""
    folder, path = os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)
    found = filter(None, map(shutil.which, ("python", "python3")))
    is_first = {os.path.dirname(python) for python in found} == {folder}
    return path if is_first else os.pathsep.join([folder, path])


def _packages_installed_with(module: str) -> list[str]:
    """Returns the top-level package of `module`, and the others of the same distribution."""
    package = module.partition(".")[0]
    owners = importlib.metadata.packages_distributions()
    ours = set(owners.get(package, ()))
    return sorted({package, *(name for name in owners if ours.intersection(owners[name]))})
