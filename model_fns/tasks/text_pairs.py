"""A row's input and targets, as text or as token ids, whichever of the two the row holds."""

from collections.abc import Iterator

from seqsmith.data.row import Integers, Row
from seqsmith.data.vocabulary import EOS, PAD, Vocabulary
from seqsmith.model_fns.tasks.columns import DataConfig


class TextPair:
    """Ids are given without end-of-sequence, and the input's text without the prefix."""

    def __init__(self, row: Row, config: DataConfig, vocabulary: Vocabulary) -> None:
        self._row = row
        self._prefix = config.prefix
        self._vocabulary = vocabulary
        self._inputs, self._targets = config.inputs_in(row), config.targets_in(row)
        self._has_ids = has_ids(row, config)

    def input_text(self) -> str:
        if self._has_ids:
            return self._vocabulary.decode(self._ids(self._inputs))
        return self._row.text(self._inputs)

    def references(self) -> list[str]:
        if self._has_ids:
            return [self._vocabulary.decode(self._ids(self._targets))]
        return self._row.texts(self._targets)

    def input_ids(self) -> list[int]:
        if self._has_ids:
            return self._vocabulary.encode(self._prefix) + self._ids(self._inputs)
        return self._vocabulary.encode(self._prefix + self.input_text())

    def target_ids(self) -> list[int]:
        """Of the first reference."""
        if self._has_ids:
            return self._ids(self._targets)
        return self._vocabulary.encode(self.references()[0])

    def _ids(self, column: str) -> list[int]:
        value, size = self._row[column], self._vocabulary.size
        if not isinstance(value, Integers | int):
            raise self._row.error(f"column {column!r} must hold token ids, as the other one does.")
        ids = without_padding([value] if isinstance(value, int) else list(value))
        if PAD in ids or EOS in ids:
            raise self._row.error(
                f"column {column!r} goes on after padding or end-of-sequence. "
                "Generate the records without packing."
            )
        if outside := [i for i in ids if not 0 <= i < size]:
            raise self._row.error(
                f"column {column!r} holds the id {outside[0]}, but the vocabulary has {size}. "
                "Use the one that the records were made with."
            )
        return ids


def without_padding(ids: list[int]) -> list[int]:
    """Removes end-of-sequence and padding from the end of the list, and returns it."""
    while ids and ids[-1] in (PAD, EOS):
        ids.pop()
    return ids


def has_ids(row: Row, config: DataConfig) -> bool:
    columns = config.inputs_in(row), config.targets_in(row)
    return any(isinstance(row.get(column), Integers) for column in columns)


def texts_of(row: Row, config: DataConfig) -> Iterator[str]:
    """The input, with its prefix, and each reference."""
    if has_ids(row, config):
        raise row.error("it holds token ids, not text. Name their vocabulary with --vocab.")
    yield config.prefix + row.text(config.inputs_in(row))
    is_plain_text = len(row) == 1
    yield from [] if is_plain_text else row.texts(config.targets_in(row))
