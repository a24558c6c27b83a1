"""Replaces this process with `python PROGRAM ARGS...`, set up for TensorFlow 1."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn


def program_environment(words: Sequence[str], *, tf2: bool) -> dict[str, str]:
    """Returns the environment for `python WORDS...`. The processes that it starts inherit it."""
    site = os.path.join(os.path.dirname(__file__), "site")
    defaults = {"TF_CPP_MIN_LOG_LEVEL": "2", "GRPC_VERBOSITY": "NONE"}
    if "gs://" not in " ".join([*words, os.environ.get("TFDS_DATA_DIR", "")]):
        defaults["NO_GCE_CHECK"] = "true"
    return {
        **defaults,
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")])),
        # A program that starts `python` by name gets this one.
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")]),
        "SEQSMITH_RUN_PREFIX": sys.prefix,
        "SEQSMITH_RUN_API": "2" if tf2 else "1",
        "SEQSMITH_RUN_PACKAGE": words[1].partition(".")[0] if words[0] == "-m" else "",
    }


def launch(words: Sequence[str], *, tf2: bool) -> NoReturn:
    """Starts `SCRIPT ARGS...` or `-m MODULE ARGS...`. It keeps our process id and exit status."""
    os.execve(sys.executable, [sys.executable, *words], program_environment(words, tf2=tf2))
