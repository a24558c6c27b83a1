"""Collects an evaluation's first rows and worst mistakes, as texts for the report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from seqsmith.data.row import Row
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.tasks.wrapper import built_in_of
from seqsmith.pipeline.training.confusion import Confusion

Sample = dict[str, Any]
"""Maps each of `PARTS` to one row's texts, and `correct` to whether its label is, if it has one."""
PARTS = ("input", "references", "prediction")
_MAX_ROWS = 20
_MAX_TEXTS = 8
_MAX_CHARACTERS = 1000


class Sampler:
    """Fills `samples` with the rows and results that an evaluation passes to `observe`."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._built_in = built_in_of(task)
        self.samples: list[Sample] = []
        self._mistakes: list[Sample] = []
        self._confusion = Confusion()

    def observe(self, row: Row, result: dict[str, Any]) -> None:
        verdict = self._built_in.verdict(row, result) if self._built_in else None
        marks = {"correct": verdict.truth == verdict.predicted} if verdict else {}
        if len(self.samples) < _MAX_ROWS:
            self.samples.append(self._sample(row, result) | marks)
        if verdict is None:
            return
        self._confusion.add(verdict)
        if not marks["correct"] and self._is_among_worst(verdict.confidence):
            mistake = self._sample(row, result) | marks | {"confidence": verdict.confidence}
            ranked = sorted([*self._mistakes, mistake], key=lambda x: -x["confidence"])
            self._mistakes = ranked[:_MAX_ROWS]

    def record(self) -> dict[str, Any]:
        """Returns what is saved of the evaluation, as JSON values, or nothing if it had no row.

        Beside the first `rows`, a task with verdicts has the most confident `mistakes`, if any,
        and one with a single class for each row has a `confusion` matrix.
        """
        parts = {"rows": self.samples, "mistakes": self._mistakes}
        found = {**parts, "confusion": self._confusion.matrix()}
        return {name: part for name, part in found.items() if part}

    def _is_among_worst(self, confidence: float) -> bool:
        if not math.isfinite(confidence):
            return False
        return len(self._mistakes) < _MAX_ROWS or confidence > self._mistakes[-1]["confidence"]

    def _sample(self, row: Row, result: dict[str, Any]) -> Sample:
        parts = self._built_in.sample(row, result) if self._built_in else None
        parts = parts or _by_column(self._task, row, result)
        return dict(zip(PARTS, map(_shorten, parts), strict=True))


def _by_column(task: Task, row: Row, result: Any) -> tuple[list[str], ...]:
    """Returns a row's `PARTS`. The columns named like target features are the references."""
    targets = {name.casefold() for name, feature in task.features().items() if feature.target}
    inputs: list[str] = []
    references: list[str] = []
    for column, value in row.items():
        is_target = str(column).strip().casefold() in targets
        (references if is_target else inputs).append(f"{column}: {_as_text(value)}")
    # The result may be of any type that the task's own `compare` accepts.
    outputs = result if isinstance(result, Mapping) else {"prediction": result}
    return inputs, references, [f"{name}: {_as_text(value)}" for name, value in outputs.items()]


def _as_text(value: Any) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_text, value[:_MAX_CHARACTERS]))}]"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _shorten(texts: Sequence[Any]) -> list[str]:
    kept = [
        text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}…"
        for text in map(_as_text, texts[:_MAX_TEXTS])
    ]
    if len(texts) > _MAX_TEXTS:
        kept.append(f"… and {len(texts) - _MAX_TEXTS:,} more")
    # JSON can spell half a surrogate pair, which UTF-8 cannot.
    return [text.encode(errors="replace").decode() for text in kept]
