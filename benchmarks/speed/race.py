"""Keeps several programs loaded, and times them in turns on the same texts."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from bench import Bench
from contenders import Contender

# Warming up takes several batches, since an engine may start more threads for those. The row is one
# that every model answers in a few tokens.
_WARM_UP_ROWS = 128
_SHORT_ROW = "translate English to German: Yes."
_FINALISTS = 2
_CLEARLY_SLOWER = 1.1


@dataclass
class Result:
    """A contender's `seconds` for each call of each round, and its last round's predictions."""

    contender: Contender
    seconds: list[float] = field(default_factory=list)
    predictions: list[str] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


class _Worker:
    """A running program, which answers as `programs/serving.py` describes."""

    def __init__(self, contender: Contender, process: subprocess.Popen, log: IO[str]) -> None:
        self.result = Result(contender)
        self._process, self._log = process, log

    def send(self, texts: list[str]) -> None:
        # If the program has ended, `receive` gives the reason.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(texts).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self) -> dict[str, Any]:
        for line in self._process.stdout:
            if line.startswith(b"{"):
                return json.loads(line)
        self._log.seek(0)
        raise RuntimeError(f"{self._process.args} failed:\n{self._log.read()[-2000:]}")

    def run_round(self, calls: list[list[str]]) -> None:
        answers = []
        for texts in calls:
            self.send(texts)
            answers.append(self.receive())
        seconds = [answer["seconds"] for answer in answers]
        self.result.seconds += seconds
        self.result.predictions = [text for answer in answers for text in answer["predictions"]]
        print(f"{self.result.contender.name}: {sum(seconds):.2f} s", file=sys.stderr, flush=True)


@contextlib.contextmanager
def _started(contender: Contender) -> Iterator[_Worker]:
    with tempfile.TemporaryFile("w+") as log:
        command = [*map(str, contender.command)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(command, **pipes, stderr=log)
        try:
            yield _Worker(contender, process, log)
        finally:
            # The end of its input makes it exit.
            process.communicate()


def race(
    bench: Bench, contenders: Sequence[Contender], calls: list[list[str]], rounds: int
) -> list[Result]:
    """Times each contender on each list of texts in `calls`, and leaves out those that fail.

    They take turns, so that a busy spell of the machine falls on all. Only the best settings of a
    peer run again after the first round.
    """
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(_started(contender)) for contender in contenders]
        for worker in started:
            worker.send([_SHORT_ROW] * min(len(calls[0]), _WARM_UP_ROWS))
        workers = []
        for worker in started:
            with bench.attempt(worker.result.contender.name):
                worker.receive()
                workers.append(worker)
        for _ in range(rounds):
            finished = []
            for worker in workers:
                with bench.attempt(worker.result.contender.name):
                    worker.run_round(calls)
                    finished.append(worker)
            results = [worker.result for worker in finished]
            workers = [worker for worker in finished if is_finalist(worker.result, results)]
    return [worker.result for worker in started if worker.result.seconds]


def is_finalist(result: Result, results: list[Result]) -> bool:
    """Returns whether this is Seqsmith, or one of a peer's fastest settings."""
    program = result.contender.program
    if program == "Seqsmith":
        return True
    fastest = sorted(x.median for x in results if x.contender.program == program)[:_FINALISTS]
    return result.median <= min(fastest[-1], _CLEARLY_SLOWER * fastest[0])


def best_of_peers(results: list[Result]) -> dict[str, Result]:
    """Returns the result of each peer's fastest setting, by the peer's name."""
    best: dict[str, Result] = {}
    for result in results:
        program = result.contender.program
        if program != "Seqsmith" and (program not in best or result.median < best[program].median):
            best[program] = result
    return best
