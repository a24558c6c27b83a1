"""What the parts of one run share: its folders, its interpreters, its sizes and its failures."""

import contextlib
import pathlib
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field

PROGRAMS = pathlib.Path(__file__).parent / "programs"
Command = list[object]


@dataclass(frozen=True)
class Bench:
    """`pythons` has the interpreter of each of our runtimes, and `peers` that of the peers."""

    data: pathlib.Path
    scratch: pathlib.Path
    pythons: dict[str, str]
    peers: str
    is_quick: bool
    fixed_rounds: int | None
    failures: list[str] = field(default_factory=list)

    def size(self, usual: int, *, quick: int = 2) -> int:
        return quick if self.is_quick else usual

    def rounds(self, usual: int) -> int:
        return self.fixed_rounds or self.size(usual, quick=1)

    def seqsmith(self, command: str, runtime: str = "estimator") -> Command:
        """Returns the start of a command line, in the Python that is meant for `runtime`."""
        return [self.pythons[runtime], "-m", "seqsmith.pipeline", command]

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Reports and records a failure inside the context, so that the run can go on."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            print(f"FAILED: {name}", file=sys.stderr, flush=True)
            self.failures.append(name)
