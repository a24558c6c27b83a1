"""Embedding: one vector for each text, pooled from an encoder's output. It does not train."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.readers import Data
from seqsmith.data.row import Row
from seqsmith.data.settings import Section, Settings, setting
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.tasks.encoder import EncoderTask

_NO_LOSS = (
    "An embedding has no target and no loss, so it cannot be trained, evaluated or scored. "
    "Use `seqsmith embed`, or name another --task."
)


@dataclass(frozen=True, kw_only=True)
class EmbedConfig(Section):
    """How `embed` makes one vector of a text. A sentence-transformers folder sets these."""

    section = "embed"

    pooling: str = setting(
        "mean",
        "How token vectors are pooled. weighted_mean weights each token by its position, and "
        "mean_sqrt_len divides their sum by the square root of their number.",
        choices=("mean", "first", "last", "max", "mean_sqrt_len", "weighted_mean"),
    )
    normalize: bool = setting(False, "Scale each vector to length 1.")


@dataclass(frozen=True, kw_only=True)
class EmbeddingTask(EncoderTask):
    """Predicts `embedding`, float32 [batch, hidden]."""

    embed: EmbedConfig

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        if training:
            raise InputError(_NO_LOSS)
        return {}

    def features(self) -> Mapping[str, Feature]:
        return self.network.features()

    def weights(self) -> Mapping[str, Weight]:
        return self.network.weights()

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        if targets:
            raise InputError(_NO_LOSS)
        return self.encode_inputs(row)

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        raise InputError(_NO_LOSS)

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        states = tf.cast(self.network.encode(context, batch), tf.float32)
        vectors = pool(states, batch["input_mask"], self.embed.pooling)
        return {"embedding": tf.math.l2_normalize(vectors, -1) if self.embed.normalize else vectors}

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        return {"embedding": prediction["embedding"].tolist()}


def pool(states: tf.Tensor, mask: tf.Tensor, pooling: str) -> tf.Tensor:
    """Pools [batch, time, hidden] to [batch, hidden]. `mask` is 1 at tokens and then 0."""
    if pooling == "first":
        return states[:, 0]
    if pooling == "last":
        return tf.gather(states, tf.maximum(tf.reduce_sum(mask, 1) - 1, 0), batch_dims=1)
    weights = tf.cast(mask, states.dtype)[..., None]
    if pooling == "max":
        return tf.reduce_max(tf.where(weights > 0, states, states.dtype.min), 1)
    if pooling == "weighted_mean":
        weights *= tf.cumsum(weights, 1)
    count = tf.maximum(tf.reduce_sum(weights, 1), 1.0)
    divisor = tf.sqrt(count) if pooling == "mean_sqrt_len" else count
    return tf.reduce_sum(states * weights, 1) / divisor
