"""Timing a command from outside: when each line of JSON appears, and the most memory it holds."""

import json
import os
import pathlib
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Watched:
    """`times` are the seconds from the start to each of `lines`."""

    lines: list[dict[str, Any]]
    times: list[float]
    seconds: float
    peak_gib: float
    log: str


def watch(command: Sequence[object], lines_in: pathlib.Path | None = None) -> Watched:
    """Runs a command. Its lines are those that it adds to the file `lines_in`, or else prints."""
    with tempfile.NamedTemporaryFile() as printed, tempfile.TemporaryFile("w+") as log:
        path = lines_in or pathlib.Path(printed.name)

        def whole_lines() -> list[str]:
            return path.read_text().split("\n")[:-1] if path.exists() else []

        earlier, start, times = len(whole_lines()), time.perf_counter(), []
        process = subprocess.Popen([*map(str, command)], stdout=printed, stderr=log)
        while process.returncode is None:
            time.sleep(_POLL_SECONDS)
            ended, status, usage = os.wait4(process.pid, os.WNOHANG)
            process.returncode = os.waitstatus_to_exitcode(status) if ended else None
            now, lines = time.perf_counter() - start, whole_lines()[earlier:]
            times += [now] * (len(lines) - len(times))
        log.seek(0)
        if process.returncode:
            raise RuntimeError(f"{process.args} failed:\n{log.read()[-2000:]}")
        records = [json.loads(line) for line in lines if line.startswith("{")]
        return Watched(records, times, now, usage.ru_maxrss / 2**20, log.read())
