"""Masked language modelling, with BERT's next-sentence loss.

A row that has `masked_lm_positions`, `masked_lm_ids` and `masked_lm_weights`, as BERT's records
do, keeps its masks. Any other row gets random masks.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.readers import Data, read_rows
from seqsmith.data.row import Row
from seqsmith.data.settings import Settings
from seqsmith.data.traits import DataTraits
from seqsmith.data.vocabularies.added import AddedToken, TokenFinder
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.shapes import padded_to, shape_of
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks import heads
from seqsmith.model_fns.networks.text_encoder import TextEncoder
from seqsmith.model_fns.objectives import losses, masking
from seqsmith.model_fns.objectives.masking import Masked, MaskingConfig
from seqsmith.model_fns.tasks.base import Footprint, loss_weights
from seqsmith.model_fns.tasks.columns import whole_numbers
from seqsmith.model_fns.tasks.encoder import EncoderTask

NEXT_SENTENCE = "next_sentence_labels"
_STORED = {"masked_lm_positions": "int32", "masked_lm_ids": "int32", "masked_lm_weights": "float32"}


@dataclass(frozen=True, kw_only=True)
class MaskedLMTask(EncoderTask):
    masking: MaskingConfig

    refused_keys = ("masking.weight",)
    keys_unused_by_encode = (
        *EncoderTask.keys_unused_by_encode,
        *("data.max_target_len", "masking.*_share", "masking.rate", "masking.selection"),
        *("masking.max_predictions", "masking.weight"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        masking.require_mask_token(self.vocabulary)

    @property
    def max_masks(self) -> int:
        return self.masking.predictions(self.data.max_input_len)

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        if given.get("masking.next_sentence") is not None:
            return {}
        has_labels = NEXT_SENTENCE in next(read_rows(data), ())
        return {"masking.next_sentence": has_labels and (training or config.masking.next_sentence)}

    def footprint(self) -> Footprint:
        return Footprint(masked_tokens=lambda n: min(self.masking.rate * n, self.max_masks))

    def features(self) -> Mapping[str, Feature]:
        features = self.network.features() | {
            name: Feature(dtype, (self.max_masks,), padded=True, target=True)
            for name, dtype in _STORED.items()
        }
        if self.masking.next_sentence:
            features[NEXT_SENTENCE] = Feature("int32", (1,), target=True)
        return {**features, **self.weight_feature()}

    def weights(self) -> Mapping[str, Weight]:
        weights = self.network.weights() | heads.masked_lm_weights(self.model)
        if self.masking.next_sentence:
            weights |= heads.pooler_weights(self.model)
            weights |= heads.linear_weights(self.model, "next_sentence", 2)
        return weights

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        if not targets:
            length = self.data.max_input_len
            network = TextEncoder(self.vocabulary, self.model, length, self._encode_with_masks)
            inputs = self.encode_inputs(row, network)
            masks = inputs["input_ids"].count(self.vocabulary.mask_id or -1)
            self._require_room(row, masks)
            row.count("inputs without [MASK]", not masks)
            return inputs
        inputs = self.encode_inputs(row)
        encoded = {**inputs, **self._read_masks(row, len(inputs["input_ids"]))}
        if self.masking.next_sentence:
            encoded[NEXT_SENTENCE] = whole_numbers(row, NEXT_SENTENCE, 2)
        return {**encoded, **self.encode_weight(row)}

    def data_traits(self) -> DataTraits:
        return replace(super().data_traits(), scored_text="inputs")

    def _encode_with_masks(self, text: str) -> list[int]:
        ids = []
        for part, mask_id in self._mask_finder.split(text):
            ids += self.vocabulary.encode(part) + ([] if mask_id is None else [mask_id])
        return ids

    @functools.cached_property
    def _mask_finder(self) -> TokenFinder:
        """Finds `[MASK]`, and the vocabulary's own name for that token, such as `<mask>`."""
        vocabulary = self.vocabulary
        own = [token for token in vocabulary.added.values() if token.id == vocabulary.mask_id]
        # A byte-level piece holds the space before its word, so the mask hides that space too.
        usual = AddedToken("[MASK]", vocabulary.mask_id, lstrip=vocabulary.codec.is_byte_level)
        return TokenFinder([*own, usual] if vocabulary.is_tokenizer_json else [usual])

    def _read_masks(self, row: Row, length: int) -> dict[str, list[Any]]:
        if "masked_lm_positions" not in row:
            return {name: [] for name in _STORED}
        positions = whole_numbers(row, "masked_lm_positions", length)
        labels = whole_numbers(row, "masked_lm_ids", self.vocabulary.size)
        weights = row["masked_lm_weights"]
        weights = weights if isinstance(weights, list | tuple) else [weights]
        if not len(positions) == len(labels) == len(weights):
            raise row.error(f"{', '.join(_STORED)} must be equally long.")
        kept = [index for index, weight in enumerate(weights) if weight != 0]
        self._require_room(row, len(kept))
        columns = ([x[index] for index in kept] for x in (positions, labels, weights))
        return dict(zip(_STORED, columns, strict=True))

    def _require_room(self, row: Row, masks: int) -> None:
        if masks > self.max_masks:
            raise row.error(f"it has {masks} masks. Pass --set masking.max_predictions={masks}.")

    def _stored_masks(self, batch: Batch) -> Masked:
        return Masked(batch["input_ids"], *(padded_to(batch[n], self.max_masks) for n in _STORED))

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        given, real = self._stored_masks(batch), batch["input_mask"]
        drawn = masking.draw_masks(
            context, given.ids, real, self.vocabulary, self.masking, self.data.max_input_len
        )
        is_given = tf.reduce_any(given.weights > 0, 1, keepdims=True)
        masked = Masked(*(tf.where(is_given, a, b) for a, b in zip(given, drawn, strict=True)))
        encoded = self.network.encode(context, {**batch, "input_ids": masked.ids})
        factors = loss_weights(batch)
        means = masking.masked_lm_means(
            context, self.model, encoded, masked, factors=factors, mark_logits=True
        )
        if self.masking.next_sentence:
            pooled = heads.pool(context, encoded, real, "first")
            logits = heads.linear(context, pooled, "next_sentence")
            labels = batch[NEXT_SENTENCE][:, 0]
            nll = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
            means["next_sentence_loss"] = Loss(factors * nll)
            means["next_sentence_accuracy"] = Mean(tf.equal(tf.argmax(logits, 1, tf.int32), labels))
        return means

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Returns the likeliest id at each [MASK] and its probability, [batch, masks], 0-padded."""
        is_mask = tf.cast(tf.equal(batch["input_ids"], self.vocabulary.mask_id), tf.int32)
        length = self.data.max_input_len
        ranks = padded_to(is_mask, length) * tf.range(length, 0, -1)
        ranks, positions = tf.math.top_k(ranks, self.max_masks)
        used = tf.sign(ranks)
        encoded = self.network.encode(context, batch)
        logits, layout, _ = heads.masked_lm_logits(
            context, self.model, encoded, positions * used, used
        )
        probs = layout.to_batch(tf.reduce_max(tf.nn.softmax(logits), -1))
        return {
            "ids": used * layout.to_batch(tf.argmax(logits, -1, tf.int32)),
            "probabilities": tf.cast(used, tf.float32) * probs,
        }

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        used = prediction["probabilities"] > 0
        return {
            "prediction": [self._shown(i) for i in prediction["ids"][used].tolist()],
            "probabilities": prediction["probabilities"][used].tolist(),
        }

    def _shown(self, token: int) -> str:
        """Returns a token as transformers' fill-mask shows it: byte-level pieces are unreadable."""
        vocabulary = self.vocabulary
        decoded = vocabulary.decode([token]) if vocabulary.is_tokenizer_json else ""
        return decoded or vocabulary.token(token)

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        """Returns the pseudo-log-likelihood, masking each position in turn in a pass of its own."""
        given, real = self._stored_masks(batch), batch["input_mask"]
        rows, time = shape_of(real)
        hits = tf.equal(given.positions[..., None], tf.range(time)) & (given.weights > 0)[..., None]
        originals = tf.reduce_max(tf.where(hits, given.labels[..., None], -1), 1)
        ids = tf.where(originals >= 0, originals, given.ids)
        scored = tf.cast(masking.is_maskable(ids, real, self.vocabulary), tf.int32)

        def add(t: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            position = tf.fill([rows, 1], t)
            used, labels = (tf.gather(x, position, batch_dims=1) for x in (scored, ids))
            shown = tf.where(tf.equal(tf.range(time), t), self.vocabulary.mask_id, ids)
            # Rows that have ended count as padding, which a CPU skips.
            inputs = {**batch, "input_ids": shown, "input_mask": real * used}
            encoded = self.network.encode(context, inputs)
            logits, layout, _ = heads.masked_lm_logits(context, self.model, encoded, position, used)
            nll = layout.to_batch(losses.negative_log_likelihood(logits, layout.from_batch(labels)))
            total -= losses.sum_where(tf.cast(used, tf.float32), nll)
            return t + 1, tf.ensure_shape(total, real.shape[:1])

        longest = tf.reduce_max(tf.reduce_sum(real, 1))
        _, total = tf.while_loop(
            lambda t, _: t < longest, add, (0, tf.zeros([rows])), parallel_iterations=1
        )
        return {"log_prob": total, "target_tokens": tf.reduce_sum(scored, 1)}
