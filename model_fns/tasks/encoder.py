"""What an encoder's tasks share: one text or a pair, under BERT's feature names.

`input_ids`, `input_mask` and `segment_ids` are int32 [batch, time]: `[CLS] a [SEP] b [SEP]`, ones
over all that, and ones over `b [SEP]`. A vocabulary without those tokens gives `a </s> b </s>`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.row import Row
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.traits import StepTraits
from seqsmith.model_fns.networks.transformer import Output, Tokens, Transformer
from seqsmith.model_fns.tasks.base import BuiltInTask, DataConfig, count_unknown

_NAMES = ("input_ids", "input_mask", "segment_ids")
_SHORTEST = 5


@dataclass(frozen=True, kw_only=True)
class EncoderTask(BuiltInTask):
    stacks = ("encoder",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data.max_input_len < _SHORTEST:
            raise InputError(f"This task needs a --max_input_len of at least {_SHORTEST}.")

    @classmethod
    def holds_ids(cls, row: Row, data: DataConfig) -> bool:
        return "input_ids" in row and data.inputs_column not in row

    def input_features(self) -> dict[str, Feature]:
        return dict.fromkeys(_NAMES, Feature("int32", (self.data.max_input_len,), padded=True))

    def step_traits(self) -> StepTraits:
        return replace(super().step_traits(), token_features=("input_mask",))

    def encode_inputs(
        self, row: Row, ids_of: Callable[[str], list[int]] | None = None
    ) -> dict[str, list[int]]:
        if self.holds_ids(row, self.data):
            return self._as_recorded(row)
        vocabulary, texts = self.vocabulary, list(self.texts(row, self.data))
        first, second = [*map(ids_of or vocabulary.encode, texts), []][:2]
        start = [] if vocabulary.cls_id is None else [vocabulary.cls_id]
        room = self.data.max_input_len - len(start) - len(texts)
        row.count("inputs truncated", len(first) + len(second) > room)
        row.count("inputs empty", not all(map(str.strip, texts)))
        count_unknown(row, first + second, vocabulary)
        # As in BERT, the longer text loses tokens first.
        second = second[: max(room - len(first), room // 2)]
        first = [*start, *first[: room - len(second)], vocabulary.sep_id]
        second += [vocabulary.sep_id] * (len(texts) - 1)
        types = [0] * len(first) + [1] * len(second)
        return dict(zip(_NAMES, (first + second, [1] * len(types), types), strict=True))

    def _as_recorded(self, row: Row) -> dict[str, list[int]]:
        """From a record that BERT's own scripts made."""
        mask = whole_numbers(row, "input_mask", 2)
        length = sum(mask)
        ids = whole_numbers(row, "input_ids", self.vocabulary.size)
        types = whole_numbers(row, "segment_ids", max(self.model.token_types, 2))
        if not len(ids) == len(mask) == len(types) or 0 in mask[:length]:
            raise row.error(f"{', '.join(_NAMES)} must be equally long, with any padding last.")
        if length > self.data.max_input_len:
            raise row.error(f"it has {length} tokens. Raise --max_input_len to that.")
        return dict(zip(_NAMES, (ids[:length], mask[:length], types[:length]), strict=True))

    def run_encoder(self, context: Context, batch: Batch) -> Output:
        types = tf.minimum(batch["segment_ids"], max(self.model.token_types - 1, 0))
        # Not the ids say what is real: BERT's masking may put id 0 inside a text.
        tokens = Tokens.padded(batch["input_mask"])._replace(ids=batch["input_ids"], types=types)
        return Transformer(context, self.model, self.data.max_input_len).encode(tokens)


def whole_numbers(row: Row, column: str, below: int) -> list[int]:
    value = row[column]
    items = list(value) if isinstance(value, list | tuple) else [value]
    if stray := [x for x in items if not (isinstance(x, int) and 0 <= x < below)]:
        raise row.error(
            f"column {column!r} holds {stray[0]!r:.40}, not a whole number from 0 to {below - 1}. "
            "Use the vocabulary and lengths that the records were made with."
        )
    return items
