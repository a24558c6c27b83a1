"""Which columns of a row a built-in task reads, before any vocabulary is applied."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from seqsmith.data.row import Row, column_in
from seqsmith.data.settings import Section, setting
from seqsmith.model_fns.decoding.search import MAX_LENGTH

Content = str | tuple[int, ...]
"""A text, or the token ids of a record without their padding."""


class Target(NamedTuple):
    """What kind of target a task learns, and a function that reads one from (row, column)."""

    kind: Literal["text", "label", "number", "token labels"]
    read: Callable[[Row, str], Content | float]


@dataclass(frozen=True, kw_only=True)
class DataConfig(Section):
    """Which columns hold the text, and how much of it is kept."""

    section = "data"

    inputs_column: str = setting("inputs", "Column of the text to read. A list is joined.")
    targets_column: str = setting(
        "targets", "Column of the label, or of the text to write, where a list is references."
    )
    pair_column: str | None = setting(None, "Column of a second text, for an encoder's tasks.")
    weight_column: str | None = setting(None, "Column of a factor for each example's loss.")
    prefix: str = setting("", "Put before every input, such as 'summarize: '.")
    max_input_len: int = setting(512, "Tokens kept of an input.", least=2, most=MAX_LENGTH)
    max_target_len: int = setting(128, "Tokens kept of a target.", least=2, most=MAX_LENGTH)

    def inputs_in(self, row: Row) -> str:
        """What this row calls the column of inputs. Plain text files have no header."""
        return column_in(row, self.inputs_column, 0)

    def targets_in(self, row: Row) -> str:
        return column_in(row, self.targets_column, 1)


def whole_numbers(row: Row, column: str, below: int) -> list[int]:
    value = row[column]
    items = list(value) if isinstance(value, list | tuple) else [value]
    if stray := [x for x in items if not (isinstance(x, int) and 0 <= x < below)]:
        raise row.error(
            f"column {column!r} holds {stray[0]!r:.40}, not a whole number from 0 to {below - 1}. "
            "Use the vocabulary and lengths that the records were made with."
        )
    return items
