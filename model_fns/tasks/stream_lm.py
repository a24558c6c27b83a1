"""Language modelling over a corpus that runs on from row to row.

`inputs` and `targets` are int32 [batch, time]. A line's inputs are end-of-sequence and then its
ids. Its targets are its ids and then end-of-sequence, or its labels if it has any. A target of 0
is ignored. `score` and `predict` read each row alone, without carried state.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.readers import Data, read_rows
from seqsmith.data.row import Row, state_of
from seqsmith.data.settings import Settings
from seqsmith.data.streams import Stream
from seqsmith.data.traits import DataTraits
from seqsmith.data.vocabulary import EOS, PAD
from seqsmith.model_fns.core.context import Context, forward_pass
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.traits import StepTraits
from seqsmith.model_fns.core.weights import CARRIED, Weight
from seqsmith.model_fns.decoding.rules import Frame
from seqsmith.model_fns.decoding.search import generate_candidates
from seqsmith.model_fns.networks.cached import CachedTransformer
from seqsmith.model_fns.networks.lstm import Lstm
from seqsmith.model_fns.networks.recurrent import StreamConfig, StreamDecoder, StreamNetwork
from seqsmith.model_fns.networks.token_layout import choose_layout
from seqsmith.model_fns.networks.transformer import Output, Tokens
from seqsmith.model_fns.objectives.next_token import next_token_means, next_token_scores
from seqsmith.model_fns.tasks.base import ZERO_WEIGHT_ROWS, Footprint, GeneratingTask, count_unknown
from seqsmith.model_fns.tasks.columns import Content, DataConfig, Target

_OF_OTHER_NETWORKS = (
    *("positions", "max_positions", "token_types", "relative_buckets", "relative_max_distance"),
    *("attention", "block_size", "random_blocks", "share_embeddings", "decoder_start"),
    *("target_space", "position_offset", "share_positions", "logits_bias"),
)


@dataclass(frozen=True, kw_only=True)
class StreamLMTask(GeneratingTask):
    lm: StreamConfig

    stacks = ("decoder",)
    refused_keys = (
        "data.pair_column",
        "data.weight_column",
        *(f"model.{k}" for k in _OF_OTHER_NETWORKS),
    )
    keys_unused_by_encode = (
        *GeneratingTask.keys_unused_by_encode,
        *("data.max_target_len", "lm.network", "lm.span*", "lm.attention", "lm.ramp"),
        "lm.eval_streams",
    )
    preset = "lm-small"
    batch_size = 32
    rate_from_scratch = 3e-3
    truncates = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lm.omit_labels and not self.lm.labels:
            raise InputError("lm.omit_labels needs labels. Give the data as TEXT,LABELS.")
        for label in self.lm.omit_labels:
            ids = self.vocabulary.encode(label)
            if len(ids) != 1 or (ids[0] == self.vocabulary.unknown_id and label != "<unk>"):
                raise InputError(f"lm.omit_labels: {label!r} is not one token of the vocabulary.")

    @functools.cached_property
    def network(self) -> StreamNetwork:
        return (Lstm if self.lm.network == "lstm" else CachedTransformer)(self.model, self.lm)

    @classmethod
    def texts(cls, row: Row, data: DataConfig) -> Iterator[str]:
        yield from lines_of(data.prefix + row.text(data.inputs_in(row)))
        if data.targets_in(row) in row:
            yield from lines_of(row.text(data.targets_in(row)))

    @classmethod
    def target(cls, config: Any) -> Target | None:
        return Target("token labels", Row.text) if config.lm.labels else None

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        first = next(read_rows(data), None)
        has_labels = bool(config.lm.labels)
        if first is None:
            return {"lm.labels": has_labels}
        has_header = state_of(first).has_header
        is_offered = "data.targets_column" in given if has_header else len(first) == 2
        if training and given.get("lm.labels") is None:
            is_inherited = has_labels and has_header and config.data.targets_column in first
            return {"lm.labels": is_offered or is_inherited}
        if is_offered and not (has_labels or has_header):
            raise InputError(
                "This model predicts no labels (lm.labels). Give it the text's file alone."
            )
        return {"lm.labels": has_labels}

    def input_length(self, inputs: Sequence[Content], tokens: int) -> int:
        return len(self._encode_lines(lines_of(f"{self.data.prefix}{inputs[0]}")))

    def footprint(self) -> Footprint:
        return Footprint(self.lm.network != "lstm", self.lm.span, generates=not self.lm.labels)

    def features(self) -> Mapping[str, Feature]:
        shape = (self.data.max_input_len,)
        return {
            "inputs": Feature("int32", shape, padded=True),
            "targets": Feature("int32", shape, padded=True, target=True),
            "characters": Feature("float32", shape, padded=True, target=True),
        }

    def weights(self) -> Mapping[str, Weight]:
        return self.network.weights()

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        lines = lines_of(self.data.prefix + row.text(self.data.inputs_in(row)))
        inputs = self._encode_lines(lines)
        count_unknown(row, inputs, self.vocabulary)
        if not targets:
            return {"inputs": inputs}
        target_ids = self._labels(row, inputs) if self.lm.labels else [*inputs[1:], EOS]
        # Characters are spread evenly over the tokens, since a block may end anywhere in the row.
        per_token = sum(len(line) + 1 for line in lines) / len(inputs)
        return {"inputs": inputs, "targets": target_ids, "characters": [per_token] * len(inputs)}

    def _encode_lines(self, lines: list[str]) -> list[int]:
        return [token for line in lines for token in (EOS, *self.vocabulary.encode(line))]

    def _labels(self, row: Row, inputs: list[int]) -> list[int]:
        lines = lines_of(row.text(self.data.targets_in(row)))
        labels = self._encode_lines(lines)
        if [token == EOS for token in labels] != [token == EOS for token in inputs]:
            raise row.error(
                f"it has {len(inputs) - 1} tokens and {len(labels) - 1} labels. Give one label "
                "for each token of each line."
            )
        if labels.count(self.vocabulary.unknown_id) > "".join(lines).count("<unk>"):
            raise row.error(
                "a label is not in the vocabulary. Fix it; or build a vocabulary with `seqsmith "
                "data vocab --task lm`, and move the model to it with `seqsmith checkpoint remap`."
            )
        omitted = set(self._encode_lines(list(self.lm.omit_labels))) | {EOS}
        row.count(ZERO_WEIGHT_ROWS, omitted.issuperset(labels))
        return [PAD if label in omitted else label for label in labels]

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        state = {name: batch[CARRIED + name] for name in self.network.state_shapes()}
        values, next_state, extra = self.network.read(context, batch["inputs"], state)
        forward_pass(context).carried.update(next_state)
        output = self._logits(context, values, batch["targets"])
        means = next_token_means(context, output, Tokens.padded(batch["targets"]), self.loss)
        result = {"lm_loss" if extra else "loss": means["loss"], "perplexity": means["perplexity"]}
        if self.lm.labels:
            correct = means["token_accuracy"]
            result["error_rate"] = Mean(correct.weight - correct.total, correct.weight)
        else:
            bits = means["perplexity"].total / math.log(2)
            result["bits_per_character"] = Mean(bits, tf.reduce_sum(batch["characters"], 1))
        return {**result, **extra}

    def _logits(self, context: Context, values: tf.Tensor, target_ids: tf.Tensor) -> Output:
        """Returns the logits at the positions where `target_ids`, [batch, time], is not 0."""
        segments = Tokens.padded(target_ids).segments
        layout = choose_layout(context, 1, segments)
        return Output(self.network.logits(context, layout.from_batch(values)), layout, segments)

    def _read_alone(self, context: Context, inputs: tf.Tensor) -> tf.Tensor:
        return self.network.read(context, inputs, self.network.start(inputs)).values

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        output = self._logits(context, self._read_alone(context, batch["inputs"]), batch["targets"])
        return next_token_scores(output, batch["targets"])

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        inputs, config = batch["inputs"], self.decoding
        if self.lm.labels:
            logits = self.network.logits(context, self._read_alone(context, inputs))
            return {"ids": tf.where(inputs > EOS, tf.argmax(logits, -1, tf.int32), -1)}
        decoder = StreamDecoder(context, self.network, inputs, config.width)
        length = config.max_decode_len or self.data.max_target_len
        frame = Frame.after_text(inputs, length)
        return self.outputs(generate_candidates(context, decoder, config, frame, length))

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        if not self.lm.labels:
            return super().decode(prediction)
        return {"prediction": [self.vocabulary.token(int(i)) for i in prediction["ids"] if i >= 0]}

    def data_traits(self) -> DataTraits:
        return replace(
            super().data_traits(),
            stream=Stream(self.lm.block_len, self.lm.eval_streams),
            packing_refusal="the blocks of a stream are full already",
        )

    def step_traits(self) -> StepTraits:
        return StepTraits(
            carried_shapes=self.network.state_shapes(),
            weight_limits=self.network.limits(),
            token_features=("inputs",),
        )


def lines_of(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")
