"""Shows progress on stderr: an occasional log line and, on a terminal, a bar."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping

from tqdm import tqdm

from seqsmith.model_fns.step.summaries import DIAGNOSTIC

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_BAR = "{desc} {n_fmt}/{total_fmt} |{bar}| {postfix}"


def _bar(label: str, total: int, **options: object) -> tqdm:
    shown = sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
    return tqdm(desc=label, total=total, disable=not shown, dynamic_ncols=True, **options)


@contextlib.contextmanager
def row_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Shows a bar, and yields a function that advances it by a number of rows."""
    with _bar(label, total, unit=" rows", leave=False) as bar:
        yield lambda rows: bar.update(min(rows, total - bar.n))


class TrainingProgress:
    """Shows the step, loss, learning rate, speed and time left. Log lines add task metrics."""

    def __init__(self, step: int, total: int) -> None:
        self._total = total
        self._bar = _bar("step", total, initial=step, bar_format=_BAR)
        self._previous: tuple[int, float] | None = None
        self._steps = self._seconds = self._tokens = 0.0
        self._last_line = float("-inf")

    def pause(self) -> None:
        """Leaves the time until the next update out of the speed, as it goes to graph building."""
        self._previous = None

    def update(self, step: int, scalars: Mapping[str, float]) -> None:
        now = time.monotonic()
        if self._previous:
            steps = step - self._previous[0]
            # Older steps fade, so that the speed follows a machine whose load changes.
            self._steps = 0.95 * self._steps + steps
            self._seconds = 0.95 * self._seconds + now - self._previous[1]
            self._tokens = 0.95 * self._tokens + steps * scalars["tokens"]
        self._previous = step, now
        loss = f"loss {scalars['loss']:.4g}"
        rates = [f"rate {scalars['learning_rate']:.3g}"]
        if self._tokens:
            rates.append(f"{self._tokens / self._seconds:,.0f} tokens/s")
        if self._steps:
            left = (self._total - step) * self._seconds / self._steps
            rates.append(f"{tqdm.format_interval(left)} left")
        if not self._bar.disable:
            self._bar.bar_format = _BAR.replace("{postfix}", ", ".join([loss, *rates]))
            self._bar.update(step - self._bar.n)
        if now - self._last_line >= _SECONDS_BETWEEN_LINES or step == self._total:
            names = (name for name in scalars if name != "loss" and not DIAGNOSTIC.fullmatch(name))
            metrics = [f"{name} {scalars[name]:.4g}" for name in names]
            log.info("step %d/%d, %s", step, self._total, ", ".join([loss, *metrics, *rates]))
            self._last_line = now

    def close(self) -> None:
        self._bar.close()
