"""Masked language modelling: drawing the masks, and the loss. B batch, T time, P predictions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.settings import Section, setting
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.core.context import Context, MarkedLogits, forward_pass
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.shapes import padded_to, shape_of
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.heads import masked_lm_logits
from seqsmith.model_fns.objectives import losses


@dataclass(frozen=True, kw_only=True)
class MaskingConfig(Section):
    """Masked language modelling. Masks are new at each step, and always the same in evaluation."""

    section = "masking"

    rate: float = setting(0.15, "The fraction of tokens to predict.", least=0, most=1)
    selection: str = setting(
        "count",
        "count: that fraction of each row, and at least one (BERT). independent: each token with "
        "that probability (protein_lm).",
        choices=("count", "independent"),
    )
    mask_share: float = setting(0.8, "Fraction of those set to [MASK].", least=0, most=1)
    random_share: float = setting(
        0.1, "Fraction set to a random token. The rest stay as they are.", least=0, most=1
    )
    max_predictions: int | None = setting(
        None, "Most predictions per row. Default: all that the rate can choose.", least=1
    )
    next_sentence: bool | None = setting(
        None, "Add BERT's next-sentence loss. Default: if the data has next_sentence_labels."
    )
    weight: float = setting(
        0.0, "For seq2seq, the weight of an added masked-LM loss on the encoder.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mask_share + self.random_share > 1 + 1e-9:
            raise InputError("masking.mask_share and random_share add up to over 1. Lower one.")

    def predictions(self, length: int) -> int:
        """Returns P, the most predictions in a row of at most `length` tokens."""
        limit = math.ceil(self.rate * length) if self.selection == "count" else length
        return min(self.max_predictions or max(limit, 1), length)


class Masked(NamedTuple):
    """The encoder's input `ids`, [B, T], and BERT's three masked-LM features, each [B, P]."""

    ids: tf.Tensor
    positions: tf.Tensor
    labels: tf.Tensor
    weights: tf.Tensor


def require_mask_token(vocabulary: Vocabulary) -> None:
    if vocabulary.mask_id is None:
        raise InputError(
            "The vocabulary has no [MASK] and no sentinel to hide tokens with. Use one that has, "
            "or for a model from scratch --set vocab.sentinels=1 in the t5 layout."
        )


def is_maskable(ids: tf.Tensor, real: tf.Tensor, vocabulary: Vocabulary) -> tf.Tensor:
    """Returns bool [B, T], true at text tokens. `real` is the padding mask or the segment ids."""
    is_text = tf.not_equal(ids, vocabulary.sep_id) & tf.not_equal(ids, vocabulary.cls_id or -1)
    return is_text & (real > 0)


def draw_masks(
    context: Context,
    ids: tf.Tensor,
    real: tf.Tensor,
    vocabulary: Vocabulary,
    config: MaskingConfig,
    length: int,
) -> Masked:
    """Masks tokens, drawing for `length` positions so that a batch's width changes no mask."""
    rows, time = shape_of(ids)
    limit = config.predictions(length)
    order, action, random_token = tf.unstack(context.uniform([rows, 3, length], "masking"), axis=1)
    # The tokens with the lowest draws are chosen, so a draw above 1 rules a token out.
    order = tf.where(padded_to(is_maskable(ids, real, vocabulary), length), order, 2.0)
    if config.selection == "count":
        counts = np.maximum(np.round(config.rate * np.arange(length + 1)), 1).astype(np.int32)
        count = tf.gather(counts, tf.math.count_nonzero(real, 1, dtype=tf.int32))
    else:
        count = tf.math.count_nonzero(order < config.rate, 1, dtype=tf.int32)
    lowest, positions = tf.math.top_k(-order, limit)
    used = (tf.range(limit) < count[:, None]) & (-lowest < 1)
    chosen = order <= tf.reduce_max(tf.where(used, -lowest, 0.0), 1, keepdims=True)

    ordinary = np.asarray(vocabulary.ordinary_ids, np.int32)
    index = tf.minimum(tf.cast(random_token * len(ordinary), tf.int32), len(ordinary) - 1)
    new_ids = tf.where(action < config.mask_share, vocabulary.mask_id, tf.gather(ordinary, index))
    is_changed = chosen & (action < config.mask_share + config.random_share)
    positions = tf.where(used, positions, 0)
    return Masked(
        tf.where(is_changed[:, :time], new_ids[:, :time], ids),
        positions,
        tf.gather(ids, positions, batch_dims=1),
        tf.cast(used, tf.float32),
    )


def masked_lm_means(
    context: Context,
    model: ModelConfig,
    states: tf.Tensor,
    masked: Masked,
    *,
    coefficient: float = 1.0,
    factors: tf.Tensor | float = 1.0,
    mark_logits: bool = False,
) -> dict[str, Mean]:
    """Returns the masked-LM loss, accuracy and perplexity.

    `factors`, [B], scale each row's loss but not its count. `mark_logits` is for distillation.
    """
    used = tf.cast(masked.weights > 0, tf.int32)
    logits, layout, _ = masked_lm_logits(context, model, states, masked.positions, used)
    if mark_logits:
        forward_pass(context).logits.append(MarkedLogits(logits, masked.weights, layout.to_batch))
    nll = layout.to_batch(losses.negative_log_likelihood(logits, layout.from_batch(masked.labels)))
    is_correct = tf.equal(layout.to_batch(tf.argmax(logits, -1, tf.int32)), masked.labels)
    total, count = losses.sum_where(masked.weights, nll), tf.reduce_sum(masked.weights, 1)
    return {
        "masked_lm_loss": Loss(factors * total, count, coefficient=coefficient),
        "masked_lm_accuracy": Mean(losses.sum_where(masked.weights, is_correct), count),
        "masked_lm_perplexity": Mean(total, count, transform=losses.capped_exp),
    }
