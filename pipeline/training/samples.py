"""The first rows of an evaluation and their predictions, as short texts for the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from seqsmith.data.row import Row
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.tasks.wrapper import built_in_of

Sample = dict[str, list[str]]
"""The texts of one row, under each of `PARTS`."""
PARTS = ("input", "references", "prediction")
_ROWS = 20
_MOST_TEXTS = 8
_MOST_CHARACTERS = 1000


class Sampler:
    """Its `observe` is an evaluation's observer, and fills `samples`."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.samples: list[Sample] = []

    def observe(self, row: Row, result: dict[str, Any]) -> None:
        if len(self.samples) == _ROWS:
            return
        built_in = built_in_of(self._task)
        parts = built_in.sample(row, result) if built_in else None
        parts = parts or _by_column(self._task, row, result)
        self.samples.append(dict(zip(PARTS, map(_shortened, parts), strict=True)))


def _by_column(task: Task, row: Row, result: Any) -> tuple[list[str], ...]:
    """Of a user's task we know only which features are targets, and columns may share names."""
    targets = {name.casefold() for name, feature in task.features().items() if feature.target}
    inputs: list[str] = []
    references: list[str] = []
    for column, value in row.items():
        is_target = str(column).strip().casefold() in targets
        (references if is_target else inputs).append(f"{column}: {_text(value)}")
    # Training itself accepts whatever the task's own `compare` does.
    outputs = result if isinstance(result, Mapping) else {"prediction": result}
    return inputs, references, [f"{name}: {_text(value)}" for name, value in outputs.items()]


def _text(value: Any) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value[:_MOST_CHARACTERS]))}]"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _shortened(texts: Sequence[Any]) -> list[str]:
    kept = [
        text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
        for text in map(_text, texts[:_MOST_TEXTS])
    ]
    if len(texts) > _MOST_TEXTS:
        kept.append(f"… and {len(texts) - _MOST_TEXTS:,} more")
    # JSON can spell half a surrogate pair, which UTF-8 cannot.
    return [text.encode(errors="replace").decode() for text in kept]
