"""Shows a run's progress on stderr: an occasional log line and, on a terminal, a bar."""

import logging
import time
from collections.abc import Mapping

from tqdm import tqdm

from seqsmith.model_fns.step.summaries import DIAGNOSTIC
from seqsmith.pipeline.progress import shows_bars

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30
_BAR = "{desc} {n_fmt}/{total_fmt} |{bar}| {postfix}"


class TrainingProgress:
    """Shows the step, loss, learning rate, speed and time left. Log lines add task metrics."""

    def __init__(self, step: int, total: int) -> None:
        self._total = total
        self._bar = tqdm(
            desc="step",
            total=total,
            initial=step,
            bar_format=_BAR,
            disable=not shows_bars(),
            dynamic_ncols=True,
        )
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
