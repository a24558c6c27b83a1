"""The base of the encoder tasks, which read a text, a pair of texts or a BERT record."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from seqsmith.data.errors import InputError
from seqsmith.data.row import Row
from seqsmith.model_fns.core.traits import StepTraits
from seqsmith.model_fns.networks.text_encoder import INPUT_NAMES, TextEncoder
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.columns import Content, DataConfig, whole_numbers

_MIN_INPUT_LEN = 5


class EncoderTask(BuiltInTask):
    """Puts heads on the encoder `network`, and uses that encoder's features."""

    stacks = ("encoder",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data.max_input_len < _MIN_INPUT_LEN:
            raise InputError(f"This task needs a --max_input_len of at least {_MIN_INPUT_LEN}.")

    @functools.cached_property
    def network(self) -> TextEncoder:
        return TextEncoder(self.vocabulary, self.model, self.data.max_input_len)

    @classmethod
    def holds_ids(cls, row: Row, data: DataConfig) -> bool:
        return "input_ids" in row and data.inputs_column not in row

    @classmethod
    def read_inputs(cls, row: Row, data: DataConfig) -> tuple[Content, ...]:
        if not cls.holds_ids(row, data):
            return super().read_inputs(row, data)
        length = sum(whole_numbers(row, "input_mask", 2))
        return (tuple(whole_numbers(row, "input_ids", 2**31)[:length]),)

    def input_length(self, inputs: Sequence[Content], tokens: int) -> int:
        if isinstance(inputs[0], tuple):
            return len(inputs[0])  # A record holds its special tokens already.
        return tokens + sum(self.network.layout(len(inputs) > 1))

    def step_traits(self) -> StepTraits:
        return replace(super().step_traits(), token_features=("input_mask",))

    def encode_inputs(self, row: Row, network: TextEncoder | None = None) -> dict[str, list[int]]:
        """Returns the features of a row's texts, or of a record that BERT's own scripts made."""
        if not self.holds_ids(row, self.data):
            return (network or self.network).tokenize(*self.texts(row, self.data), row=row)
        mask = whole_numbers(row, "input_mask", 2)
        length = sum(mask)
        ids = whole_numbers(row, "input_ids", self.vocabulary.size)
        types = whole_numbers(row, "segment_ids", max(self.model.token_types, 2))
        if not len(ids) == len(mask) == len(types) or 0 in mask[:length]:
            names = ", ".join(INPUT_NAMES)
            raise row.error(f"{names} must be equally long, with any padding last.")
        if length > self.data.max_input_len:
            raise row.error(f"it has {length} tokens. Raise --max_input_len to that.")
        return dict(zip(INPUT_NAMES, (ids[:length], mask[:length], types[:length]), strict=True))
