"""How long a row is: in a task's own tokens, or in words where there is no vocabulary."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

from seqsmith.data.row import Row, state_of
from seqsmith.data.traits import data_traits_of
from seqsmith.data.vocabulary import VocabConfig, Vocabulary
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.encoder import EncoderTask
from seqsmith.model_fns.tasks.labelling import LabellingTask
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask
from seqsmith.model_fns.tasks.stream_lm import StreamLMTask, lines_of
from seqsmith.pipeline.data_check.fields import Columns, Content, Fields, expects_targets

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
        # A stream runs on from row to row, so nothing is cut.
        self.limits = {} if issubclass(columns.kind, StreamLMTask) else limits

    def lengths(self, fields: Fields) -> dict[str, int]:
        first, *second = fields.inputs
        prefix = self.columns.config.data.prefix
        head = [prefix + first] if isinstance(first, str) else [prefix, first]
        lengths = {"inputs": sum(map(self._count, [*head, *second]))}
        if self.columns.has_target_texts and isinstance(fields.target, str | tuple):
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
        task, first = self._task, fields.inputs[0]
        if isinstance(task, StreamLMTask):
            lines = lines_of(f"{task.data.prefix}{first}")
            return {"inputs": sum(self._count(line) + 1 for line in lines)}
        markers = {"inputs": 1, "targets": 1}
        if isinstance(task, EncoderTask):
            if isinstance(first, tuple):
                return {"inputs": len(first)}
            markers["inputs"] = len(fields.inputs) + (task.vocabulary.cls_id is not None)
        elif isinstance(task, Seq2SeqTask) and task.vocabulary.is_bigbird:
            markers["inputs"] = 0
        return {name: n + markers[name] for name, n in super().lengths(fields).items()}

    def counts(self, row: Row, lengths: Mapping[str, int]) -> Mapping[str, tuple[int, int]]:
        task, columns = self._task, self.columns
        # The classes are not known before the end of the file, and no count depends on them.
        lacks_targets = expects_targets(columns.kind) and not columns.has_targets
        if copies := data_traits_of(task).copies(row):
            # Training logs the counts of a row's last copy.
            state_of(row).copy = copies - 1
            task.encode(row, targets=not (lacks_targets or isinstance(task, LabellingTask)))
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
