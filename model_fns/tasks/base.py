"""What the built-in tasks share."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import tensorflow as tf

from seqsmith.data.features import Batch, Feature
from seqsmith.data.row import Row, column_in
from seqsmith.data.settings import Section, setting
from seqsmith.data.traits import DataTraits
from seqsmith.data.vocabulary import EOS, Vocabulary
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.traits import StepTraits, TaskWithTraits
from seqsmith.model_fns.decoding.search import MAX_LENGTH, DecodeConfig
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.heads import HEADS
from seqsmith.model_fns.objectives.losses import LossConfig

_WEIGHT = "loss_weight"
WEIGHTLESS = "rows that add nothing to the loss"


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


@dataclass(frozen=True, kw_only=True)
class BuiltInTask(TaskWithTraits):
    """A task over a vocabulary. Each further field is a section of the settings, found by type.

    Attributes:
        stacks: Those of the Transformer that it runs.
        unread: The keys of its sections that mean nothing to it.
        preset: The network if none is named.
        batch_size: Its default, if not the usual one.
        rate_from_scratch: The default with BERT's recipe.
    """

    vocabulary: Vocabulary
    model: ModelConfig
    data: DataConfig

    stacks: ClassVar[tuple[str, ...]]
    unread: ClassVar[tuple[str, ...]] = ()
    preset: ClassVar[str | None] = None
    batch_size: ClassVar[int | None] = None
    rate_from_scratch: ClassVar[float] = 1e-3

    def __post_init__(self) -> None:
        self.model.require_positions("data.max_input_len", self.data.max_input_len)

    @classmethod
    def texts(cls, row: Row, data: DataConfig) -> Iterator[str]:
        """What a vocabulary is built from."""
        yield data.prefix + row.text(data.inputs_in(row))
        if data.pair_column:
            yield row.text(data.pair_column)

    @classmethod
    def holds_ids(cls, row: Row, data: DataConfig) -> bool:
        """Whether the row is a record that another tool has tokenised already."""
        return False

    def data_traits(self) -> DataTraits:
        fields = [f.name for f in dataclasses.fields(self) if f.name not in ("vocabulary", "model")]
        sections = [getattr(self, name) for name in fields]
        cache_key = f"{type(self).__name__} {self.vocabulary.encoding_key} {sections}"
        return DataTraits(cache_key=cache_key, may_reorder=True)

    def step_traits(self) -> StepTraits:
        return StepTraits(optional_scopes=HEADS)

    def weight_feature(self) -> Mapping[str, Feature]:
        return {_WEIGHT: Feature("float32", target=True)} if self.data.weight_column else {}

    def encode_weight(self, row: Row) -> dict[str, float]:
        if not self.data.weight_column:
            return {}
        weight = row.number(self.data.weight_column)
        row.count(WEIGHTLESS, not weight)
        return {_WEIGHT: weight}


@dataclass(frozen=True, kw_only=True)
class GeneratingTask(BuiltInTask):
    """Trains a decoder on the next token, and predicts by writing text."""

    loss: LossConfig
    decoding: DecodeConfig

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        return {
            "prediction": self.vocabulary.decode(prediction["ids"].tolist()),
            "score": float(prediction["scores"]),
            "cut_off": EOS not in prediction["ids"],
        }

    def data_traits(self) -> DataTraits:
        return replace(super().data_traits(), may_reorder=not self.decoding.temperature)


def loss_weights(batch: Batch) -> tf.Tensor | float:
    """[batch], from `data.weight_column`; or 1."""
    return batch.get(_WEIGHT, 1.0)


def count_unknown(row: Row, ids: list[int], vocabulary: Vocabulary) -> None:
    row.count("unknown tokens", ids.count(vocabulary.unknown_id), of=len(ids))
