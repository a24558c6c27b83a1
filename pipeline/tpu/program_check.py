"""Runs `seqsmith run --check` on a program before it is sent to a TPU."""

import logging
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

log = logging.getLogger(__name__)

_MOST_SHOWN = 10


def warn_of_missing_names(folder: Path, flags: Sequence[str]) -> None:
    """Logs what the check finds. It only warns, since the program may never import those files.

    The check has a process of its own, because it patches TensorFlow as `seqsmith run` does.
    """
    command = [sys.executable, "-m", "seqsmith.pipeline", "run", *flags, "--check", str(folder)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode == 0:
        return
    findings = done.stdout.splitlines()
    if not findings:
        log.warning("The program could not be checked: %s", done.stderr.strip())
        return
    shown = findings[:_MOST_SHOWN]
    if len(findings) > len(shown):
        shown.append(
            f"... and {len(findings) - len(shown)} more, which seqsmith run --check lists."
        )
    log.warning(
        "The job will fail if it reaches one of these places, which run --check found:\n%s",
        "\n".join(shown),
    )
