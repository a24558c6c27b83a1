"""Changes a setting of the whole process for only as long as some call of ours needs it."""

import contextlib
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager


class SharedOverride:
    """Enters `override()` for the first block that enters this, and exits it after the last.

    Blocks in several threads end in any order. If each restored the value that it had found, one
    would undo the change while another still ran, and the last would make it permanent.
    """

    def __init__(self, override: Callable[[], AbstractContextManager[None]]) -> None:
        self._override = override
        self._lock = threading.Lock()
        self._blocks = 0
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._blocks:
                self._undo.enter_context(self._override())
            self._blocks += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._blocks -= 1
            if not self._blocks:
                self._undo.close()
