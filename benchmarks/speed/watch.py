"""Timing a command from outside: when each line of JSON appears, and the most memory it holds."""

import json
import pathlib
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_POLL_SECONDS = 0.01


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
        peak_gib = 0.0
        while process.returncode is None:
            time.sleep(_POLL_SECONDS)
            peak_gib = max(peak_gib, _peak_gib(process.pid))
            process.poll()
            now, lines = time.perf_counter() - start, whole_lines()[earlier:]
            times += [now] * (len(lines) - len(times))
        log.seek(0)
        if process.returncode:
            raise RuntimeError(f"{process.args} failed:\n{log.read()[-2000:]}")
        records = [json.loads(line) for line in lines if line.startswith("{")]
        return Watched(records, times, now, peak_gib, log.read())


def _peak_gib(pid: int) -> float:
    """Reads the peak so far. getrusage would count this process's memory as the child's too."""
    found = re.search(r"VmHWM:\s+(\d+) kB", pathlib.Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 2**20 if found else 0.0
