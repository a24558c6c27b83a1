"""Collects the first rows of an evaluation and their predictions, as texts for the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from seqsmith.data.row import Row
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.tasks.wrapper import built_in_of

Sample = dict[str, list[str]]
"""Maps each of `PARTS` to one row's texts."""
PARTS = ("input", "references", "prediction")
_MAX_ROWS = 20
_MAX_TEXTS = 8
_MAX_CHARACTERS = 1000


class Sampler:
    """Fills `samples` with the rows and results that an evaluation passes to `observe`."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.samples: list[Sample] = []

    def observe(self, row: Row, result: dict[str, Any]) -> None:
        if len(self.samples) == _MAX_ROWS:
            return
        built_in = built_in_of(self._task)
        parts = built_in.sample(row, result) if built_in else None
        parts = parts or _by_column(self._task, row, result)
        self.samples.append(dict(zip(PARTS, map(_shorten, parts), strict=True)))

    def record(self) -> dict[str, Any]:
        """Returns what is saved of the evaluation, as JSON values, or nothing if it had no row."""
        return {"rows": self.samples} if self.samples else {}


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
