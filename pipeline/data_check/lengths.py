"""How long a row is: in a task's own tokens, or in words where there is no vocabulary."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

from seqsmith.data.row import Row, state_of
from seqsmith.data.traits import data_traits_of
from seqsmith.data.vocabulary import VocabConfig, Vocabulary
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.columns import Content
from seqsmith.pipeline.data_check.fields import Columns, Fields

_COUNTERS: dict[str, Callable[[str], int]] = {
    "words": lambda text: len(text.split()),
    "characters": len,
    "bytes": lambda text: len(text.encode()),
    "residues": lambda text: len("".join(text.split()).removesuffix("*")),
}


class Ruler:
    """Counts `unit`s of a text, and the ids of a record. Markers are not counted."""

    def __init__(self, columns: Columns, unit: str) -> None:
        self.columns = columns
        self.unit = unit
        data = columns.config.data
        limits = {"inputs": data.max_input_len, "targets": data.max_target_len}
        self.limits = limits if columns.kind.truncates else {}

    def lengths(self, fields: Fields) -> dict[str, int]:
        first, *second = fields.inputs
        prefix = self.columns.config.data.prefix
        head = [prefix + first] if isinstance(first, str) else [prefix, first]
        lengths = {"inputs": sum(map(self._count, [*head, *second]))}
        if self.columns.target_kind == "text" and isinstance(fields.target, str | tuple):
            lengths["targets"] = self._count(fields.target)
        return lengths

    def counts(self, row: Row, lengths: Mapping[str, int]) -> Mapping[str, tuple[int, int]]:
        """(part, whole) under the labels of training's log. A task may refuse the row."""
        limits = self.limits
        return {f"{k} truncated": (n > limits[k], 1) for k, n in lengths.items() if k in limits}

    def _count(self, content: Content) -> int:
        if isinstance(content, tuple):
            return len(content)
        return _COUNTERS.get(self.unit, _COUNTERS["words"])(content)


class TokenRuler(Ruler):
    """A length is the least limit that keeps the row whole. The counts are the task's own."""

    def __init__(self, columns: Columns, task: BuiltInTask) -> None:
        super().__init__(columns, "tokens")
        self._vocabulary = _Remembering(task.vocabulary.model, columns.config.vocab)
        self._task = dataclasses.replace(task, vocabulary=self._vocabulary)

    def lengths(self, fields: Fields) -> dict[str, int]:
        lengths = super().lengths(fields)
        lengths["inputs"] = self._task.input_length(fields.inputs, lengths["inputs"])
        if "targets" in lengths:
            lengths["targets"] += 1  # End-of-sequence.
        return lengths

    def counts(self, row: Row, lengths: Mapping[str, int]) -> Mapping[str, tuple[int, int]]:
        task, columns = self._task, self.columns
        # The classes are not known before the end of the file, and no count depends on them.
        skips_targets = columns.lacks_targets or columns.target_kind in ("label", "number")
        if copies := data_traits_of(task).copies(row):
            # Training logs the counts of a row's last copy.
            state_of(row).copy = copies - 1
            task.encode(row, targets=not skips_targets)
        return state_of(row).counts

    def _count(self, content: Content) -> int:
        return len(self._vocabulary.encode(content) if isinstance(content, str) else content)


class _Remembering(Vocabulary):
    """Tokenising is most of the time, and each text is asked for twice: whole, and by the task."""

    def __init__(self, model: bytes, config: VocabConfig) -> None:
        super().__init__(model, config)
        self._recent = functools.lru_cache(maxsize=8)(super().encode)

    def encode(self, text: str) -> list[int]:
        return list(self._recent(text))
