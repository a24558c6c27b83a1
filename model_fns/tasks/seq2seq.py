"""Text to text.

`inputs` and `targets` are int32 [batch, time]: token ids, then end-of-sequence (1), then padding
(0); BigBird's inputs have no end-of-sequence. A packed row has several examples, one after another.
The network shifts the targets itself. Padding adds to no loss and no metric.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from seqsmith.data.features import Batch, Feature, segments_of
from seqsmith.data.row import Row
from seqsmith.data.vocabulary import EOS, Vocabulary
from seqsmith.model_fns import losses
from seqsmith.model_fns.context import Context, Offered
from seqsmith.model_fns.decoding import DecodeConfig, generate
from seqsmith.model_fns.measures import Loss, Mean
from seqsmith.model_fns.networks.block_sparse import LONGEST_FULL
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.incremental import IncrementalDecoder
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.networks.positions import same_segment
from seqsmith.model_fns.networks.transformer import Output, Tokens, Transformer
from seqsmith.model_fns.task import Prediction, Task
from seqsmith.model_fns.tasks.text_pairs import DataConfig, TextPair
from seqsmith.model_fns.text_metrics import TEXT_METRICS, TextMetrics
from seqsmith.model_fns.weights import Weight

log = logging.getLogger(__name__)

_SAMPLES_SHOWN = 2


@dataclass(frozen=True, kw_only=True)
class Seq2SeqTask(Task):
    """Trains on, and scores, the first reference of a row; ROUGE and BLEU use them all."""

    vocabulary: Vocabulary
    model: ModelConfig
    data: DataConfig
    loss: losses.LossConfig
    decoding: DecodeConfig

    corpus_metrics = TEXT_METRICS

    def __post_init__(self) -> None:
        self.model.require_positions("data.max_input_len", self.data.max_input_len)
        self.model.require_positions("data.max_target_len", self.data.max_target_len)
        self.model.require_positions("decode.max_decode_len", self.decoding.max_decode_len)

    def features(self) -> Mapping[str, Feature]:
        return {
            "inputs": Feature("int32", (self.data.max_input_len,), padded=True),
            "targets": Feature("int32", (self.data.max_target_len,), padded=True, target=True),
        }

    def weights(self) -> Mapping[str, Weight]:
        return transformer_weights(self.model)

    def pair(self, row: Row) -> TextPair:
        return TextPair(row, self.data, self.vocabulary)

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        pair = self.pair(row)
        texts, whole = {"inputs": pair.input_text()}, {"inputs": pair.input_ids()}
        if targets:
            texts["targets"], *others = pair.references()
            whole["targets"] = pair.target_ids()
            row.count("rows with several references", bool(others))
            row.count("targets equal to inputs", texts["targets"] == texts["inputs"])
        encoded, unknown, tokens = {}, 0, 0
        for name, ids in whole.items():
            end = [] if name == "inputs" and self.vocabulary.is_bigbird else [EOS]
            limit = self.data.max_input_len if name == "inputs" else self.data.max_target_len
            encoded[name] = ids[: limit - len(end)] + end
            row.count(f"{name} truncated", len(ids) + len(end) > limit)
            row.count(f"{name} empty", not texts[name].strip())
            unknown, tokens = unknown + ids.count(self.vocabulary.unknown_id), tokens + len(ids)
        row.count("unknown tokens", unknown, of=tokens)
        return encoded

    def _why_not_packed(self) -> str | None:
        if self.model.attention == "block_sparse" and self.data.max_input_len > LONGEST_FULL:
            return "block-sparse attention depends on where in its row an example lies"
        return None

    def _may_reorder(self) -> bool:
        return not self.decoding.temperature

    def _encoding_key(self) -> str | None:
        return f"{self.vocabulary.encoding_key} {self.data}"

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        targets, (logits, grid, _) = _tokens(batch, "targets"), self._logits(context, batch)
        real, labels = tf.cast(targets.segments > 0, tf.float32), grid.from_batch(targets.ids)
        context._logits.append(Offered(logits, real, grid.to_batch))
        nll = losses.negative_log_likelihood(logits, labels)
        smoothed = losses.smoothed(nll, logits, labels, self.loss)
        wrong = tf.not_equal(grid.to_batch(tf.argmax(logits, -1, tf.int32)), targets.ids)
        spoiled = tf.reduce_any(same_segment(*[targets.segments] * 2)[:, 0] & wrong[:, None], -1)
        starts, lengths = tf.equal(targets.positions, 0), _sum_where(real, 1.0)
        return {
            "loss": Loss(_sum_where(real, grid.to_batch(smoothed)), lengths),
            "perplexity": Mean(
                _sum_where(real, grid.to_batch(nll)), lengths, transform=_capped_exp
            ),
            "token_accuracy": Mean(_sum_where(real, ~wrong), lengths),
            "sequence_accuracy": Mean(
                _sum_where(real, starts & ~spoiled), _sum_where(real, starts)
            ),
        }

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        logits, grid, segments = self._logits(context, batch)
        nll = losses.negative_log_likelihood(logits, grid.from_batch(batch["targets"]))
        real = tf.cast(segments > 0, tf.float32)
        return {
            "log_prob": -_sum_where(real, grid.to_batch(nll)),
            "target_tokens": tf.cast(_sum_where(real, 1.0), tf.int32),
        }

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        network = Transformer(context, self.model, self.data.max_input_len)
        memory = network.encode(Tokens.padded(batch["inputs"]))
        length = self.decoding.max_decode_len or self.data.max_target_len
        decoder = IncrementalDecoder(network, memory, beams=self.decoding.beam_size, length=length)
        return generate(context, decoder, self.decoding, length)._asdict()

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        return {
            "prediction": self.vocabulary.decode(prediction["ids"].tolist()),
            "score": float(prediction["scores"]),
            "cut_off": EOS not in prediction["ids"],
        }

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, float]:
        metrics = TextMetrics()
        for number, (row, result) in enumerate(results):
            wanted = self.pair(row).references()
            metrics.add(result["prediction"], wanted, cut_off=result["cut_off"])
            if number < _SAMPLES_SHOWN:
                log.info("  predicted %.300r\n  reference %.300r", result["prediction"], wanted[0])
        return metrics.results()

    def _logits(self, context: Context, batch: Batch) -> Output:
        network = Transformer(context, self.model, self.data.max_input_len)
        return network.decode(_tokens(batch, "targets"), network.encode(_tokens(batch, "inputs")))


def _tokens(batch: Batch, name: str) -> Tokens:
    segments = batch.get(segments_of(name))
    return Tokens.padded(batch[name]) if segments is None else Tokens.packed(batch[name], segments)


def _sum_where(real: tf.Tensor, values: Any) -> tf.Tensor:
    """[batch, time] to float32 [batch], leaving padding out."""
    return tf.reduce_sum(tf.cast(values, tf.float32) * real, 1)


def _capped_exp(x: tf.Tensor) -> tf.Tensor:
    """JSON has no infinity, and float32 ends near exp(88)."""
    return tf.exp(tf.minimum(x, 80.0))
