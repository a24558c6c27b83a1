"""Reads the answers to a question, and declares how a predicted answer is chosen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from seqsmith.data.row import Row
from seqsmith.data.settings import Section, setting
from seqsmith.model_fns.tasks.windows import as_texts, structured


@dataclass(frozen=True, kw_only=True)
class AnswersConfig(Section):
    """How question answering chooses a span of the context."""

    section = "answers"

    max_len: int = setting(30, "Most tokens in a predicted answer.", least=1)
    allow_empty: bool | None = setting(
        None, "Whether a question may get no answer. Default: if the data has such questions."
    )
    empty_margin: float = setting(
        0.0, "By how much the logits of no answer must exceed those of the best span."
    )


class Answer(NamedTuple):
    """Holds an answer, and the index of its first character in the context if the row gives it."""

    text: str
    start: int | None = None

    def span_in(self, context: str) -> tuple[int, int] | None:
        """Returns its (start, end) without outer spaces, or None if the context lacks it there."""
        text = self.text.strip()
        start = context.find(text) if self.start is None else self.start + self.text.index(text)
        return (
            (start, start + len(text)) if start >= 0 and context.startswith(text, start) else None
        )


def read_answers(row: Row, column: str) -> list[Answer]:
    """Returns a row's answers, of which an unanswerable question has none.

    The cell may hold a text, a dict with `text` and `answer_start`, a list of either, or such a
    dict of lists.
    """
    if column not in row and f"{column}/text" in row:  # TensorFlow Datasets' rows are flat.
        cell = {key: row.get(f"{column}/{key}") for key in ("text", "answer_start")}
    else:
        cell = structured(row[column])
    answers = []
    for item in _as_list(cell):
        texts, starts = _as_list(item), None
        if isinstance(item, Mapping):
            if "text" not in item:
                raise row.error(f"an answer in {column!r} has no 'text'. Fix or remove the row.")
            texts, starts = _as_list(item["text"]), item.get("answer_start")
        starts = [None] * len(texts) if starts is None else _as_list(starts)
        if len(starts) != len(texts):
            raise row.error(
                f"column {column!r} has {len(texts)} text(s) and {len(starts)} answer_start(s). "
                "Give one for each."
            )
        for text, start in zip(as_texts(texts, row, column), starts, strict=True):
            if text.strip():
                answers.append(Answer(text, _as_index(start, row)))
    return answers


def _as_list(value: Any) -> list[Any]:
    value = value if isinstance(value, str) else structured(value)
    return value if isinstance(value, list) else [value]


def _as_index(start: Any, row: Row) -> int | None:
    if start is None:
        return None
    number = Row({"answer_start": start}, row.place).number("answer_start")
    if not number.is_integer():
        raise row.error(f"answer_start is {start!r}, not a whole number. Fix or remove the row.")
    return int(number)
