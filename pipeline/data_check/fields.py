"""What a built-in task reads of a row, before any vocabulary is applied."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from seqsmith.data.row import Row
from seqsmith.data.vocabulary import EOS, PAD
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.encoder import EncoderTask, whole_numbers
from seqsmith.model_fns.tasks.labelling import ClassificationTask, LabellingTask, label_of
from seqsmith.model_fns.tasks.pretraining import PretrainingTask
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask
from seqsmith.model_fns.tasks.stream_lm import StreamLMTask
from seqsmith.pipeline.config.sections import Config

Content = str | tuple[int, ...]
"""A text, or a record's token ids without their padding."""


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


def expects_targets(kind: type[BuiltInTask]) -> bool:
    return issubclass(kind, Seq2SeqTask | LabellingTask) and not issubclass(kind, PretrainingTask)


@dataclass(frozen=True)
class Columns:
    """How one task reads one file."""

    kind: type[BuiltInTask]
    config: Config
    has_targets: bool

    @classmethod
    def of(cls, kind: type[BuiltInTask], config: Config, first: Row) -> "Columns":
        """`first` says whether the file has targets."""
        is_labelled = issubclass(kind, StreamLMTask) and bool(config.lm.labels)
        is_there = config.data.targets_in(first) in first
        return cls(kind, config, is_there and (is_labelled or expects_targets(kind)))

    @property
    def has_target_texts(self) -> bool:
        return self.has_targets and issubclass(self.kind, Seq2SeqTask)

    def read(self, row: Row) -> Fields:
        if self.has_targets or not expects_targets(self.kind):
            for column in (self.config.data.weight_column, self.config.heads.regression_column):
                if column:
                    row.number(column)
        return Fields(self.inputs(row), self._target(row) if self.has_targets else None)

    def inputs(self, row: Row) -> tuple[Content, ...]:
        data = self.config.data
        if self.holds_ids(row) and issubclass(self.kind, EncoderTask):
            length = sum(whole_numbers(row, "input_mask", 2))
            return (tuple(whole_numbers(row, "input_ids", 2**31)[:length]),)
        column = data.inputs_in(row)
        if self.holds_ids(row):
            return (_ids(row, column),)
        columns = [column, data.pair_column] if data.pair_column else [column]
        return tuple(map(row.text, columns))

    def blank(self, row: Row) -> list[str]:
        """Which of `inputs` and `targets` hold no text, even if the row cannot be read."""
        data = self.config.data
        columns = [("inputs", data.inputs_in(row)), ("inputs", data.pair_column)]
        columns += [("targets", data.targets_in(row))] * self.has_targets
        return [name for name, key in columns if key and key in row and _is_blank(row[key])]

    def _target(self, row: Row) -> Content | float:
        column = self.config.data.targets_in(row)
        if issubclass(self.kind, ClassificationTask):
            heads = self.config.heads
            return (
                heads.labels[heads.index_of(row, column)] if heads.labels else label_of(row, column)
            )
        if issubclass(self.kind, LabellingTask):
            return row.number(column)
        return _ids(row, column) if self.holds_ids(row) else row.texts(column)[0]

    def holds_ids(self, row: Row) -> bool:
        return self.kind.holds_ids(row, self.config.data)


def _is_blank(value: object) -> bool:
    items = value if isinstance(value, list) else [value]
    return all(x is None or x != x or (isinstance(x, str | bytes) and not x.strip()) for x in items)


def _ids(row: Row, column: str) -> tuple[int, ...]:
    ids = whole_numbers(row, column, 2**31)
    while ids and ids[-1] in (PAD, EOS):
        ids.pop()
    return tuple(ids)
