"""The base classes of the built-in tasks."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.readers import Data
from seqsmith.data.row import Row
from seqsmith.data.settings import Section, Settings
from seqsmith.data.traits import DataTraits
from seqsmith.data.vocabulary import EOS, Vocabulary
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.traits import StepTraits, TaskWithTraits
from seqsmith.model_fns.decoding.config import DecodeConfig
from seqsmith.model_fns.decoding.loop import Decoded
from seqsmith.model_fns.decoding.rules import NEG_INF
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.objectives.losses import LossConfig
from seqsmith.model_fns.tasks.columns import Content, DataConfig, Target, TextPair, is_blank

_NETWORK_SCOPES = ("embeddings", "encoder", "decoder", "logits")
_WEIGHT = "loss_weight"
ZERO_WEIGHT_ROWS = "rows that add nothing to the loss"


class Footprint(NamedTuple):
    """Tells the memory estimate about a task, beyond the sizes of its network.

    Attributes:
        has_attention: False for an LSTM.
        cached_tokens: How many tokens before its block each token of a stream attends to.
        generates: Whether its decoder, if it has one, predicts by generating text.
        masked_tokens: Returns, for a row's length, at how many tokens an encoder computes logits.
    """

    has_attention: bool = True
    cached_tokens: int = 0
    generates: bool = True
    masked_tokens: Callable[[float], float] = lambda length: 0


class Verdict(NamedTuple):
    """Tells the report whether a row's prediction is right, which it is if both labels are equal.

    Attributes:
        confidence: The probability that the model gave to what it predicted.
        classes: All labels in order, if a row has exactly one. They make a confusion matrix.
    """

    truth: str
    predicted: str
    confidence: float
    classes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class BuiltInTask(TaskWithTraits):
    """A task that the commands know by name.

    Each field is a section of settings, and is filled in when the task is made. A subclass that
    adds such a field needs the same `@dataclass` decorator. The commands call the methods below,
    whose defaults suit a task with one input text.

    Attributes:
        stacks: The stacks of the Transformer that it runs: "encoder", "decoder" or both.
        refused_keys: The keys of its sections that mean nothing to it.
        keys_unused_by_encode: Shell patterns for the settings that `encode` does not read. The
            token cache is kept when they change.
        preset: The network to train if the user names none.
        batch_size: Its default batch size, if that is not the usual one.
        rate_from_scratch: Its default learning rate with BERT's optimizer and no checkpoint.
        head_weight: The name of a weight that only encoders trained for this task have. It tells
            the task of another project's checkpoint.
        fine_tunes_as: The task that fine-tunes its checkpoints by default, if not this one.
        is_text_to_text: Whether it reads a text and writes one, as seq2seq does.
        truncates: Whether it truncates a long row at `data.max_input_len`.
        takes_unlabelled_rows: Whether a teacher can train it on what `encode_unlabelled` returns.
    """

    vocabulary: Vocabulary
    model: ModelConfig
    data: DataConfig

    stacks: ClassVar[tuple[str, ...]]
    refused_keys: ClassVar[tuple[str, ...]] = ()
    keys_unused_by_encode: ClassVar[tuple[str, ...]] = ("model.*", "loss.*", "decode.*")
    preset: ClassVar[str | None] = None
    batch_size: ClassVar[int | None] = None
    rate_from_scratch: ClassVar[float] = 1e-3
    head_weight: ClassVar[str | None] = None
    fine_tunes_as: ClassVar[str | None] = None
    is_text_to_text: ClassVar[bool] = False
    truncates: ClassVar[bool] = True
    takes_unlabelled_rows: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.model.require_positions("data.max_input_len", self.data.max_input_len)
        if self.data.weight_column and _WEIGHT not in self.features():
            raise InputError("This task does not weight its rows. Leave out --weight_column.")

    @functools.cached_property
    def head_scopes(self) -> tuple[str, ...]:
        """The first part of the names of its weights that are not the network's."""
        scopes = dict.fromkeys(name.partition("/")[0] for name in self.weights())
        return tuple(scope for scope in scopes if scope not in _NETWORK_SCOPES)

    @classmethod
    @functools.cache
    def sections(cls) -> dict[str, type[Section]]:
        """Returns the type of each field that holds a section of settings."""
        types = typing.get_type_hints(cls)
        return {f.name: types[f.name] for f in dataclasses.fields(cls) if f.name != "vocabulary"}

    @classmethod
    def texts(cls, row: Row, data: DataConfig) -> Iterator[str]:
        """Yields the row's texts, from which a vocabulary can be built."""
        yield data.prefix + row.text(data.inputs_in(row))
        if data.pair_column:
            yield row.text(data.pair_column)

    @classmethod
    def holds_ids(cls, row: Row, data: DataConfig) -> bool:
        """Returns whether the row is a record that another tool has tokenised already."""
        return False

    @classmethod
    def read_inputs(cls, row: Row, data: DataConfig) -> tuple[Content, ...]:
        """Returns the row's input, or both inputs of a pair, without the prefix."""
        return tuple(row.text(x) for x in (data.inputs_in(row), data.pair_column) if x)

    @classmethod
    def target(cls, config: Any) -> Target | None:
        """Describes the column of targets, if it has one. `config` has every section by name."""
        return None

    @classmethod
    def checkpoint_defaults(
        cls, stored: Mapping[str, Any], weights: Collection[str], given: Mapping[str, Any]
    ) -> Settings:
        """Returns the settings with which it takes over a head that was made for another task.

        `stored` and `weights` are the checkpoint's settings and the names of its weights.
        """
        return {}

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        """Returns the settings that follow from the data. `given` has those that the user set."""
        return {}

    def input_length(self, inputs: Sequence[Content], tokens: int) -> int:
        """Returns the length of a row whose inputs have `tokens`, with its special tokens."""
        return tokens + 1

    def pair(self, row: Row) -> TextPair:
        """Returns the input and the target texts of a row, if the task is text to text."""
        return TextPair(row, self.data, self.vocabulary)

    def sample(self, row: Row, result: Mapping[str, Any]) -> tuple[list[Any], ...] | None:
        """Returns a row's inputs, references and predictions, for the report of a run.

        Only a task with `corpus_metrics` is asked, since evaluation predicts for no other.
        """
        return None

    def verdict(self, row: Row, result: Mapping[str, Any]) -> Verdict | None:
        """Returns a row's true and predicted labels for the report. It is asked as `sample` is."""
        return None

    def lacks_target(self, row: Row) -> bool:
        """Returns whether the row's target is missing, null or blank."""
        return is_blank(row, self.data.targets_in(row))

    def encode_unlabelled(self, row: Row) -> Sequence[Mapping[str, Any]]:
        """Returns the training examples of a row that lacks a target, with placeholders for it."""
        placeholders: dict[str, Any] = {
            name: [] if feature.padded else np.zeros(feature.shape)
            for name, feature in self.features().items()
            if feature.target
        }
        return [{**placeholders, **self.encode(row, targets=False), **self.encode_weight(row)}]

    def footprint(self) -> Footprint:
        return Footprint()

    def stale_heads(self, before: Mapping[str, Any]) -> list[str]:
        """Returns the heads that must not be loaded from a checkpoint with these settings."""
        return []

    def data_traits(self) -> DataTraits:
        return DataTraits(cache_key=self._cache_key, may_reorder=True)

    @functools.cached_property
    def _cache_key(self) -> str:
        settings = {
            f"{kind.section}.{key}": value
            for name, kind in self.sections().items()
            for key, value in dataclasses.asdict(getattr(self, name)).items()
        }
        unused = {key for x in self.keys_unused_by_encode for key in fnmatch.filter(settings, x)}
        read = {key: value for key, value in settings.items() if key not in unused}
        return f"{type(self).__name__} {self.vocabulary.encoding_key} {read}"

    def step_traits(self) -> StepTraits:
        return StepTraits(optional_scopes=self.head_scopes)

    def weight_feature(self) -> Mapping[str, Feature]:
        """Returns the feature that `--weight_column` adds. `encode_weight` gives its value."""
        return {_WEIGHT: Feature("float32", target=True)} if self.data.weight_column else {}

    def encode_weight(self, row: Row) -> dict[str, float]:
        if not self.data.weight_column:
            return {}
        weight = row.number(self.data.weight_column)
        row.count(ZERO_WEIGHT_ROWS, not weight)
        return {_WEIGHT: weight}


@dataclass(frozen=True, kw_only=True)
class GeneratingTask(BuiltInTask):
    """Trains a decoder on the next token, and predicts by generating text."""

    loss: LossConfig
    decoding: DecodeConfig

    def __post_init__(self) -> None:
        super().__post_init__()
        size = self.model.vocab_size
        for key in ("forced_first_id", "forced_last_id"):
            if size and (token := getattr(self.decoding, key) or 0) >= size:
                raise InputError(
                    f"decode.{key} is {token}, but the model's ids end at {size - 1}. "
                    "Give it another id, or null."
                )

    def outputs(self, candidates: Decoded) -> dict[str, tf.Tensor]:
        """Returns what `predict` does, from ids, [batch, candidates, time], and their scores."""
        best = {"ids": candidates.ids[:, 0], "scores": candidates.scores[:, 0]}
        if not self.decoding.num_candidates:
            return best
        return best | {"candidate_ids": candidates.ids, "candidate_scores": candidates.scores}

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        result = self._as_text(prediction["ids"], prediction["scores"])
        if self.decoding.num_candidates:
            pairs = zip(prediction["candidate_ids"], prediction["candidate_scores"], strict=True)
            # Strict rules may allow fewer outputs than were asked for.
            result["candidates"] = [self._as_text(*pair) for pair in pairs if pair[1] > NEG_INF / 2]
        return result

    def _as_text(self, ids: np.ndarray, score: np.ndarray) -> dict[str, Any]:
        # An end that was forced at the limit is not the model's own.
        chosen = ids if self.decoding.forced_last_id is None else ids[:-1]
        text = self.vocabulary.decode(ids.tolist())
        return {"prediction": text, "score": float(score), "cut_off": EOS not in chosen}

    def data_traits(self) -> DataTraits:
        return replace(super().data_traits(), may_reorder=not self.decoding.temperature)


def loss_weights(batch: Batch) -> tf.Tensor | float:
    """Returns each row's loss factor from `data.weight_column`, [batch], or 1 without one."""
    return batch.get(_WEIGHT, 1.0)


def count_unknown(row: Row, ids: list[int], vocabulary: Vocabulary) -> None:
    row.count("unknown tokens", ids.count(vocabulary.unknown_id), of=len(ids))
