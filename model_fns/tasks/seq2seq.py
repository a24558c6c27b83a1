"""The text-to-text task of an encoder and a decoder.

`inputs` and `targets` are int32 [batch, time]: token ids, then end-of-sequence (1), then padding
(0). BigBird's inputs have no end-of-sequence, and BART's texts start with `Vocabulary.bos_id`.
A packed row has several examples, one after another. The network shifts the targets itself. Padding
adds to no loss and no metric.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from seqsmith.data.features import Batch, Feature, segments_of
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.readers import Data
from seqsmith.data.row import Row
from seqsmith.data.settings import Settings
from seqsmith.data.traits import DataTraits, WrittenText
from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.core.context import Context, forward_pass
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.decoding.rules import Frame
from seqsmith.model_fns.decoding.search import generate_candidates
from seqsmith.model_fns.metrics.text import TEXT_METRICS, TextMetrics
from seqsmith.model_fns.metrics.translation import MetricsConfig, make_bleu
from seqsmith.model_fns.networks.grouping import encode_for_decoding
from seqsmith.model_fns.networks.heads import masked_lm_weights
from seqsmith.model_fns.networks.incremental import IncrementalDecoder
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.networks.token_layout import choose_layout
from seqsmith.model_fns.networks.transformer import START_IDS, Output, Tokens, Transformer
from seqsmith.model_fns.objectives import masking
from seqsmith.model_fns.objectives.masking import MaskingConfig
from seqsmith.model_fns.objectives.next_token import next_token_means, next_token_scores
from seqsmith.model_fns.tasks.base import GeneratingTask, count_unknown
from seqsmith.model_fns.tasks.columns import (
    Content,
    DataConfig,
    Target,
    has_ids,
    whole_numbers,
    without_padding,
)

log = logging.getLogger(__name__)

_SAMPLES_SHOWN = 2


@dataclass(frozen=True, kw_only=True)
class Seq2SeqTask(GeneratingTask):
    """Trains on, and scores, the first reference of a row; ROUGE and BLEU use them all."""

    masking: MaskingConfig
    metrics: MetricsConfig

    stacks = ("encoder", "decoder")
    refused_keys: ClassVar[tuple[str, ...]] = (
        "data.pair_column",
        "data.weight_column",
        "masking.next_sentence",
    )
    keys_unused_by_encode = (*GeneratingTask.keys_unused_by_encode, "masking.*", "metrics.*")
    corpus_metrics = TEXT_METRICS
    is_text_to_text = True
    takes_unlabelled_rows = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model.require_positions("data.max_target_len", self.data.max_target_len)
        self.model.require_positions("decode.max_decode_len", self.decoding.max_decode_len)
        if self.masking.weight:
            masking.require_mask_token(self.vocabulary)

    @classmethod
    def texts(cls, row: Row, data: DataConfig) -> Iterator[str]:
        if has_ids(row, data):
            raise row.error("it holds token ids, not text. Name their vocabulary with --vocab.")
        yield data.prefix + row.text(data.inputs_in(row))
        if len(row) != 1:  # A line of plain text has no targets.
            yield from row.texts(data.targets_in(row))

    @classmethod
    def holds_ids(cls, row: Row, data: DataConfig) -> bool:
        return has_ids(row, data)

    @classmethod
    def read_inputs(cls, row: Row, data: DataConfig) -> tuple[Content, ...]:
        if cls.holds_ids(row, data):
            return (_unpadded_ids(row, data.inputs_in(row)),)
        return super().read_inputs(row, data)

    @classmethod
    def target(cls, config: Any) -> Target | None:
        def read(row: Row, column: str) -> Content:
            return _unpadded_ids(row, column) if has_ids(row, config.data) else row.texts(column)[0]

        return Target("text", read)

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        if training and config.metrics.bleu_tokenizer:
            make_bleu(config.metrics)  # A missing package is named before training, not after.
        return {}

    def input_length(self, inputs: Sequence[Content], tokens: int) -> int:
        return tokens + self.special_tokens("inputs")

    def special_tokens(self, name: str) -> int:
        """Returns how many tokens `framed` adds to the feature "inputs" or "targets"."""
        return len(self.framed([], name))

    def framed(self, ids: list[int], name: str) -> list[int]:
        """Returns a text's ids with its special tokens, truncated to fit the feature `name`."""
        start = [] if self.vocabulary.bos_id is None else [self.vocabulary.bos_id]
        end = [] if name == "inputs" and self.vocabulary.is_bigbird else [EOS]
        limit = self.data.max_input_len if name == "inputs" else self.data.max_target_len
        return start + self.vocabulary.truncate(ids, limit - len(start) - len(end)) + end

    def sample(self, row: Row, result: Mapping[str, Any]) -> tuple[list[Any], ...]:
        pair = self.pair(row)
        return [pair.input_text()], pair.references(), [result["prediction"]]

    def features(self) -> Mapping[str, Feature]:
        return {
            "inputs": Feature("int32", (self.data.max_input_len,), padded=True),
            "targets": Feature("int32", (self.data.max_target_len,), padded=True, target=True),
        }

    def weights(self) -> Mapping[str, Weight]:
        head = masked_lm_weights(self.model) if self.masking.weight else {}
        return transformer_weights(self.model) | head

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        pair = self.pair(row)
        texts = {"inputs": pair.input_text()}
        full_ids = {"inputs": pair.input_ids()}
        if targets:
            texts["targets"], *others = pair.references()
            full_ids["targets"] = pair.target_ids()
            row.count("rows with several references", bool(others))
            row.count("targets equal to inputs", texts["targets"] == texts["inputs"])
        encoded = {}
        for name, ids in full_ids.items():
            # Records that another tool has tokenised may have the start token already.
            skipped = int(ids[:1] == [self.vocabulary.bos_id] and self.holds_ids(row, self.data))
            encoded[name] = self.framed(ids[skipped:], name)
            kept = len(encoded[name]) - self.special_tokens(name)
            row.count(f"{name} truncated", kept < len(ids) - skipped)
            row.count(f"{name} empty", not texts[name].strip())
        count_unknown(row, [i for ids in full_ids.values() for i in ids], self.vocabulary)
        return encoded

    def data_traits(self) -> DataTraits:
        refusal = None
        if self.model.is_sparse_at(self.data.max_input_len):
            refusal = "block-sparse attention depends on where in its row an example lies"
        return replace(
            super().data_traits(),
            scored_text="targets",
            written_text=WrittenText(self._written_text, self.vocabulary),
            packing_refusal=refusal,
        )

    def _written_text(self, row: Row) -> str:
        """Returns the first reference, or else the document that the targets are cut from."""
        if self.holds_ids(row, self.data):
            return ""
        text, *references = self.texts(row, self.data)
        return references[0] if references else text

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        added = self._masked_lm(context, _tokens(batch, "inputs")) if self.masking.weight else {}
        logits, targets = self._logits(context, batch), _tokens(batch, "targets")
        means = next_token_means(context, logits, targets, self.loss)
        if added:
            means["seq2seq_loss"] = means.pop("loss")
        return means | added

    def _masked_lm(self, context: Context, inputs: Tokens) -> dict[str, Mean]:
        """Returns the masked-LM loss from a separate pass, so the decoder sees unmasked inputs."""
        config, length = self.masking, self.data.max_input_len
        masked = masking.draw_masks(
            context, inputs.ids, inputs.segments, self.vocabulary, config, length
        )
        encoded = Transformer(context, self.model, length).encode(inputs._replace(ids=masked.ids))
        return masking.masked_lm_means(
            context, self.model, encoded.by_row(), masked, coefficient=config.weight
        )

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        return next_token_scores(self._logits(context, batch), batch["targets"])

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        network = Transformer(context, self.model, self.data.max_input_len)
        memory = encode_for_decoding(network, batch["inputs"])
        length = self.decoding.max_decode_len or self.data.max_target_len
        decoder = IncrementalDecoder(network, memory, beams=self.decoding.width, length=length)
        rows = shape_of(batch["inputs"])[0]
        frame = Frame.after_token(START_IDS[self.model.decoder_start], rows, length)
        return self.outputs(generate_candidates(context, decoder, self.decoding, frame, length))

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, Any]:
        metrics = TextMetrics(self.metrics)
        for number, (row, result) in enumerate(results):
            text, references = result["prediction"], self.pair(row).references()
            metrics.add(text, references, cut_off=result["cut_off"])
            if number < _SAMPLES_SHOWN:
                log.info("  predicted %.300r\n  reference %.300r", text, references[0])
        return metrics.results()

    def memory(self, context: Context, batch: Batch) -> Output:
        """Returns the encoder's output, which a student may have been given by its teacher."""
        inputs = _tokens(batch, "inputs")
        if (given := forward_pass(context).given_memory) is None:
            return Transformer(context, self.model, self.data.max_input_len).encode(inputs)
        layout = choose_layout(context, self.model.num_heads, inputs.segments)
        return Output(given, layout, inputs.segments)

    def _logits(self, context: Context, batch: Batch) -> Output:
        network = Transformer(context, self.model, self.data.max_input_len)
        return network.decode(_tokens(batch, "targets"), self.memory(context, batch))


def _tokens(batch: Batch, name: str) -> Tokens:
    segments = batch.get(segments_of(name))
    return Tokens.padded(batch[name]) if segments is None else Tokens.packed(batch[name], segments)


def _unpadded_ids(row: Row, column: str) -> tuple[int, ...]:
    return tuple(without_padding(whole_numbers(row, column, 2**31)))
