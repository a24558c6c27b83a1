"""Reads a row as a built-in task would, and measures it in tokens or in plainer units."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from seqsmith.data.coverage import LackingCharacters
from seqsmith.data.row import Row, state_of
from seqsmith.data.traits import Purpose, data_traits_of, row_encoder
from seqsmith.data.vocabulary import VocabConfig, Vocabulary
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.columns import Content
from seqsmith.pipeline.config.sections import Config

TargetValue = Content | tuple[str, ...] | float | None
CLASS_KINDS = ("label", "labels", "tags")
"""The kinds of target that name classes."""
_MAY_BE_EMPTY = ("labels", "answer")

_COUNTERS: dict[str, Callable[[str], int]] = {
    "words": lambda text: len(text.split()),
    "characters": len,
    "bytes": lambda text: len(text.encode()),
    "residues": lambda text: len("".join(text.split()).removesuffix("*")),
}


class RowInspector:
    """Measures a text in `unit`s and a record in ids, both without special tokens.

    Attributes:
        lacks_targets: Whether the task needs targets to train, and the row `typical` has none.
        target_kind: What the task reads as its target, or None if it reads none from this file.
        needs_filled_targets: Whether an empty target is a fault.
        lacking: The characters of `inputs` and of `targets` that the vocabulary lacks, if any.
    """

    def __init__(self, kind: type[BuiltInTask], config: Config, typical: Row, unit: str) -> None:
        self.kind = kind
        self.config = config
        self.unit = unit
        data, target = config.data, kind.target(config)
        self.lacks_targets = target is not None and data.targets_in(typical) not in typical
        self._target = None if self.lacks_targets else target
        self.target_kind = self._target.kind if self._target else None
        self.needs_filled_targets = self.target_kind not in (None, *_MAY_BE_EMPTY)
        self.lacking: dict[str, LackingCharacters] = {}
        limits = {"inputs": data.max_input_len, "targets": data.max_target_len}
        self.limits = limits if kind.truncates else {}

    def read(self, row: Row) -> tuple[Sequence[Content], TargetValue]:
        """Returns the row's one or two inputs, and its target. Refuses what training would."""
        data = self.config.data
        if not self.lacks_targets:
            for column in filter(None, (data.weight_column, self.config.heads.regression_column)):
                row.number(column)
        inputs = self.kind.read_inputs(row, data)
        return inputs, self._target.read(row, data.targets_in(row)) if self._target else None

    def blank(self, row: Row) -> list[str]:
        """Returns which of `inputs` and `targets` hold no text, even if the row cannot be read."""
        data = self.config.data
        columns = [("inputs", data.inputs_in(row)), ("inputs", data.pair_column)]
        if self.needs_filled_targets:
            columns.append(("targets", data.targets_in(row)))
        return [name for name, key in columns if key and key in row and _is_blank(row[key])]

    def lengths(self, inputs: Sequence[Content], target: TargetValue) -> dict[str, int]:
        first, *others = inputs
        prefix = self.config.data.prefix
        prefixed = [prefix + first] if isinstance(first, str) else [prefix, first]
        lengths = {"inputs": sum(map(self._length, [*prefixed, *others]))}
        if self.target_kind == "text":
            lengths["targets"] = self._length(cast(Content, target))
        return lengths

    def counts(self, row: Row, lengths: Mapping[str, int]) -> Mapping[str, tuple[int, int]]:
        """Returns the row's (part, whole) of each rate that training logs. May refuse the row."""
        limits = self.limits
        return {f"{k} truncated": (n > limits[k], 1) for k, n in lengths.items() if k in limits}

    def _length(self, content: Content) -> int:
        if isinstance(content, tuple):
            return len(content)
        return _COUNTERS.get(self.unit, _COUNTERS["words"])(content)


class TokenInspector(RowInspector):
    """Measures a row with the task's vocabulary, as the smallest limit that keeps the row whole."""

    def __init__(self, task: BuiltInTask, config: Config, typical: Row) -> None:
        super().__init__(type(task), config, typical, "tokens")
        vocabulary = _CachingVocabulary(task.vocabulary.model, config.vocab)
        self._task = dataclasses.replace(task, vocabulary=vocabulary)
        # The classes are not known before the end of the file, and no count depends on them.
        skips_targets = self.lacks_targets or self.target_kind in (*CLASS_KINDS, "number")
        learns = "decoder" in task.stacks or any(x.target for x in task.features().values())
        self._purpose: Purpose = "train" if learns and not skips_targets else "predict"
        # A task without targets learns to write its inputs, or parts of them, if it has a decoder.
        writes_inputs = "decoder" in task.stacks and task.target(config) is None
        self.lacking["inputs"] = LackingCharacters(task.vocabulary, written=writes_inputs)
        if self.target_kind == "text":
            self.lacking["targets"] = LackingCharacters(task.vocabulary, written=True)

    def lengths(self, inputs: Sequence[Content], target: TargetValue) -> dict[str, int]:
        lengths = super().lengths(inputs, target)
        lengths["inputs"] = self._task.input_length(inputs, lengths["inputs"])
        if "targets" in lengths:
            lengths["targets"] += 1  # End-of-sequence.
        return lengths

    def counts(self, row: Row, lengths: Mapping[str, int]) -> Mapping[str, tuple[int, int]]:
        if copies := data_traits_of(self._task).copies(row):
            state_of(row).copy = copies - 1  # Training logs the counts of a row's last copy.
            row_encoder(self._task, self._purpose)(row)
        return state_of(row).counts

    def _length(self, content: Content) -> int:
        return len(self._task.vocabulary.encode(content) if isinstance(content, str) else content)


class _CachingVocabulary(Vocabulary):
    """Avoids tokenising a text twice, once for its length and once for the task, as it is slow."""

    def __init__(self, model: bytes, config: VocabConfig) -> None:
        super().__init__(model, config)
        self._recent = functools.lru_cache(maxsize=8)(super().encode)

    def encode(self, text: str) -> list[int]:
        return list(self._recent(text))


def _is_blank(value: object) -> bool:
    items = value if isinstance(value, list) else [value]
    # Only NaN, which marks an empty cell, differs from itself.
    return all(x is None or x != x or (isinstance(x, str | bytes) and not x.strip()) for x in items)
