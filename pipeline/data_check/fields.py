"""What a built-in task reads of a row, before any vocabulary is applied."""

import hashlib
from typing import NamedTuple

from seqsmith.data.row import Row
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.columns import Content
from seqsmith.pipeline.config.sections import Config


class Fields(NamedTuple):
    """`inputs` has two entries for a pair. `target` is None in a file without targets."""

    inputs: tuple[Content, ...]
    target: Content | float | None = None


def is_empty(content: Content | float | None) -> bool:
    return content == () or (isinstance(content, str) and not content.strip())


def digest(*contents: Content | float | None) -> int:
    """64 bits that ignore case and spacing. Never 0."""
    plain = [" ".join(x.casefold().split()) if isinstance(x, str) else x for x in contents]
    return int.from_bytes(hashlib.blake2b(repr(plain).encode(), digest_size=8).digest(), "big") or 1


class Columns:
    """Reads the rows of one file as one task would. `first` shows whether the file has targets.

    Attributes:
        target: What the task takes from the file as its target, or None.
        lacks_targets: Whether the task needs targets to train, and the file has none.
    """

    def __init__(self, kind: type[BuiltInTask], config: Config, first: Row) -> None:
        self.kind = kind
        self.config = config
        wanted = kind.target(config)
        self.lacks_targets = wanted is not None and config.data.targets_in(first) not in first
        self.target = None if self.lacks_targets else wanted
        self.target_kind = self.target.kind if self.target else None

    def read(self, row: Row) -> Fields:
        data = self.config.data
        if not self.lacks_targets:
            for column in filter(None, (data.weight_column, self.config.heads.regression_column)):
                row.number(column)
        inputs = self.kind.read_inputs(row, data)
        return Fields(inputs, self.target.read(row, data.targets_in(row)) if self.target else None)

    def blank(self, row: Row) -> list[str]:
        """Returns which of `inputs` and `targets` hold no text, even if the row cannot be read."""
        data = self.config.data
        columns = [("inputs", data.inputs_in(row)), ("inputs", data.pair_column)]
        if self.target:
            columns.append(("targets", data.targets_in(row)))
        return [name for name, key in columns if key and key in row and _is_blank(row[key])]


def _is_blank(value: object) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(x is None or x != x or (isinstance(x, str | bytes) and not x.strip()) for x in items)
