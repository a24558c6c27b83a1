"""The base of the tasks whose heads read one vector for a whole text or pair."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqsmith.data.features import Batch
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.row import Row
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks import heads
from seqsmith.model_fns.networks.text_encoder import encode_first
from seqsmith.model_fns.tasks.encoder import EncoderTask
from seqsmith.model_fns.tasks.labels import HeadsConfig


@dataclass(frozen=True, kw_only=True)
class PooledTask(EncoderTask):
    """Pools the network's output as `heads.pooling` says. A subclass adds heads and targets."""

    heads: HeadsConfig

    takes_unlabelled_rows = True
    keys_unused_by_encode = (
        *EncoderTask.keys_unused_by_encode,
        *("data.max_target_len", "heads.*_weight", "heads.pool*", "heads.value_*"),
        *("heads.one_logit", "heads.per_class", "heads.threshold"),
    )

    def weights(self) -> dict[str, Weight]:
        # A decoder that is only pooled predicts no tokens, so it needs no output layer.
        network = {k: x for k, x in self.network.weights().items() if not k.startswith("logits/")}
        return network | heads.pooler_weights(self.model, self.heads.pooler_stddev)

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        if not targets:
            return self.encode_inputs(row)
        weight = self.encode_weight(row)
        return {**self.encode_inputs(row), **self.encode_targets(row), **weight}

    def encode_weight(self, row: Row) -> dict[str, float]:
        weight = super().encode_weight(row)
        if min(weight.values(), default=0) < 0:
            raise row.error("its weight is negative, which a weighted mean cannot take.")
        return weight

    def encode_targets(self, row: Row) -> Mapping[str, Any]:
        """Returns the target features of a row."""
        raise NotImplementedError

    def pooled(self, context: Context, batch: Batch) -> tf.Tensor:
        """Returns the input of the heads, float32 [batch, hidden]."""
        pooling = self.heads.pooling or ("mean" if self.vocabulary.cls_id is None else "first")
        if pooling == "decoder":
            states = heads.decoder_states(context, self.model, self.data.max_input_len, batch)
        elif pooling == "first":
            states = encode_first(self.network, context, batch)
        else:
            states = self.network.encode(context, batch)
        x = heads.pool(context, states, batch["input_mask"], pooling, self.heads.pooler_activation)
        return context.dropout(x, self.model.classifier_dropout_rate, "pooler")

    def shown_inputs(self, row: Row) -> list[Any]:
        """Returns a row's one or two texts, for the report."""
        columns = self.data.inputs_in(row), self.data.pair_column
        return [row[name] for name in columns if name and name in row]
