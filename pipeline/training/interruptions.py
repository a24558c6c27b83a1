"""Ends a run on a signal or a stall, without ending the process."""

import concurrent.futures
import contextlib
import contextvars
import signal
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

Result = TypeVar("Result")
_THREAD_NAME = "seqsmith-training"
_TICK_SECONDS = 0.1


class Interrupted(KeyboardInterrupt):
    """Reports that a signal has stopped training. `outcome` says what is saved."""

    def __init__(self, signal_number: int, outcome: str) -> None:
        name = signal.Signals(signal_number).name
        super().__init__(f"Stopped by {name}. {outcome}: run the same command to go on.")
        self.exit_status = 128 + signal_number


class _Abandoned(BaseException):
    """Unwinds work that nobody waits for any longer, past any `except Exception` in a task."""


class Supervisor:
    """Runs work in a thread, while the caller's thread watches for signals and for a stall.

    Neither a signal handler nor an exception can reach a thread that is inside TensorFlow. So the
    caller never enters it, and can leave a stuck step behind.
    """

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._quiet_seconds = 0.0
        self._signals: list[int] = []
        self._is_abandoned = False

    @property
    def signal_number(self) -> int:
        """Returns the first SIGINT or SIGTERM received, else 0. The work should save and stop."""
        return self._signals[0] if self._signals else 0

    def heartbeat(self) -> None:
        """Reports progress. It ends abandoned work, so the work calls it before it writes."""
        if self._is_abandoned:
            raise _Abandoned
        self._quiet_seconds = 0.0

    def run(self, work: Callable[[], Result]) -> Result:
        """Returns the result of `work`, or raises its error.

        Raises:
            Interrupted: At a second signal.
            TimeoutError: If there is no `heartbeat` for too long.
        """
        outcome: concurrent.futures.Future[Result] = concurrent.futures.Future()

        def report() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        # An executor's thread would not do, since Python waits for those when it exits.
        thread = threading.Thread(
            target=contextvars.copy_context().run, args=(report,), name=_THREAD_NAME, daemon=True
        )
        try:
            with self._recording_signals():
                thread.start()
                self._wait_for(thread)
        finally:
            self._is_abandoned = True
        return outcome.result()

    def _wait_for(self, thread: threading.Thread) -> None:
        while thread.is_alive():
            if len(self._signals) > 1:
                raise Interrupted(self._signals[1], "The steps since the last checkpoint are lost")
            if 0 < self._stall_seconds < self._quiet_seconds:
                raise TimeoutError(
                    f"No step has finished for {self._stall_seconds:g} seconds, so the run is "
                    "ended. Run the same command to go on, or raise runtime.stall_seconds."
                )
            thread.join(_TICK_SECONDS)
            # Time is counted in ticks, not by the clock, so that being suspended is not a stall.
            self._quiet_seconds += _TICK_SECONDS

    @contextlib.contextmanager
    def _recording_signals(self) -> Iterator[None]:
        with contextlib.ExitStack() as handlers:
            # Python lets only the main thread handle signals.
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    # None is a handler from outside Python, which could not be put back.
                    if (earlier := signal.getsignal(number)) is not None:
                        handlers.callback(signal.signal, number, earlier)
                        signal.signal(number, lambda received, _: self._signals.append(received))
            yield


def has_abandoned_work() -> bool:
    """Returns whether work that a `Supervisor` has left behind is still running."""
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())
