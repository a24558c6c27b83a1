"""Writes what a run records besides its checkpoints: metrics, summaries and its duration."""

import contextlib
import datetime
import time
from collections.abc import Mapping
from typing import Any

from seqsmith.data import storage
from seqsmith.model_fns.step.summaries import summary_writer, write_scalars
from seqsmith.pipeline.checkpoints.model_dir import INVOCATIONS, METRICS, ModelDir
from seqsmith.pipeline.training import command


class RunLog:
    """Records one invocation of training, which starts at `step`. Only the chief calls it."""

    def __init__(self, folder: ModelDir, step: int) -> None:
        self._folder = folder
        self._pending_metrics: list[dict[str, Any]] = []
        self._writers: dict[str, Any] = {}
        self._open_writers = contextlib.ExitStack()
        self._earlier_invocations = folder.read_records(INVOCATIONS)
        self._start_time = time.monotonic()
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        self._invocation = {"step": step, "command": command.WORDS.get(), "started": now}

    def add_metrics(self, step: int, scalars: Mapping[str, float]) -> None:
        self._pending_metrics.append({"step": step, **scalars})
        # An object store rewrites a whole file to append to it, so we wait for a save there.
        if storage.is_local(self._folder.path):
            self._flush_metrics()

    def flush(self) -> None:
        """Stores all metrics and summaries so far."""
        self._flush_metrics()
        # The evaluations' writer flushes at once, and cannot be used inside Estimator's graph.
        if writer := self._writers.get(self._folder.path):
            writer.flush()

    def _flush_metrics(self) -> None:
        if self._pending_metrics:
            self._folder.append_records(METRICS, self._pending_metrics)
            self._pending_metrics.clear()

    def add_training_summary(self, step: int, scalars: Mapping[str, float]) -> None:
        writer = self._writer(self._folder.path)
        write_scalars(writer, step, scalars)
        if storage.is_local(self._folder.path):
            writer.flush()

    def add_evaluation_summary(self, step: int, scalars: Mapping[str, float]) -> None:
        writer = self._writer(self._folder.file("eval"))
        write_scalars(writer, step, scalars)
        writer.flush()

    def _writer(self, folder: str) -> Any:
        if folder not in self._writers:
            self._writers[folder] = summary_writer(folder)
            self._open_writers.callback(self._writers[folder].close)
        return self._writers[folder]

    def record_duration(self, step: int) -> None:
        """Records how long this invocation has taken so far, to reach `step`."""
        seconds = round(time.monotonic() - self._start_time, 3)
        current = self._invocation | {"last_step": step, "seconds": seconds}
        self._folder.write_records(INVOCATIONS, [*self._earlier_invocations, current])

    def close(self) -> None:
        self._open_writers.close()
