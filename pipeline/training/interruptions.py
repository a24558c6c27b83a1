"""Ends a run on a signal or a stall."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator

log = logging.getLogger(__name__)


class Interrupted(KeyboardInterrupt):
    """Reports that training was asked to stop, and has saved its state."""

    def __init__(self, signal_number: int, step: int) -> None:
        name = signal.Signals(signal_number).name
        super().__init__(f"Stopped by {name}. Step {step} is saved: run the same command to go on.")
        self.exit_status = 128 + signal_number


class Supervisor:
    """Records a stop signal, and ends the process if there is no `heartbeat` for too long.

    Attributes:
        signal_number: The first SIGINT or SIGTERM received, else 0. A second one acts at once.
    """

    def __init__(self, stall_seconds: float) -> None:
        self.signal_number = 0
        self._stall_seconds = stall_seconds
        self._quiet_seconds = 0.0

    def heartbeat(self) -> None:
        self._quiet_seconds = 0.0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        def record_signal(number: int, _: object) -> None:
            self.signal_number = number
            handlers.close()

        with contextlib.ExitStack() as watchdog, contextlib.ExitStack() as handlers:
            # Python lets only the main thread handle signals.
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    earlier = signal.signal(number, record_signal) or signal.SIG_DFL
                    handlers.callback(signal.signal, number, earlier)
            if self._stall_seconds:
                finished = threading.Event()
                watchdog.callback(finished.set)
                threading.Thread(target=self._watch, args=(finished,), daemon=True).start()
            yield

    def _watch(self, finished: threading.Event) -> None:
        # Time is counted in ticks, not by the clock, so that being suspended is not a stall.
        tick = min(1.0, self._stall_seconds)
        while not finished.wait(tick):
            self._quiet_seconds += tick
            if self._quiet_seconds > self._stall_seconds:
                log.error(
                    "No step has finished for %g seconds, so the run is ended. Run the same "
                    "command to go on, or raise runtime.stall_seconds.",
                    self._stall_seconds,
                )
                # The main thread is stuck inside TensorFlow, where no exception can reach it.
                os._exit(1)
