"""Left-to-right modelling of separate sequences, such as proteins, by a decoder alone.

`inputs` is int32 [batch, time]: ids, end-of-sequence unless they were truncated, then zeros. For
`predict`, it is a prompt, which has no end-of-sequence.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.row import Row
from seqsmith.data.traits import DataTraits, WrittenText
from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.decoding.prompting import continue_prompt
from seqsmith.model_fns.networks.incremental import IncrementalDecoder
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.networks.transformer import Tokens, Transformer
from seqsmith.model_fns.objectives.next_token import next_token_means, next_token_scores
from seqsmith.model_fns.tasks.base import GeneratingTask, count_unknown, loss_weights


class CausalLMTask(GeneratingTask):
    stacks = ("decoder",)
    refused_keys = ("data.pair_column",)
    keys_unused_by_encode = (*GeneratingTask.keys_unused_by_encode, "data.max_target_len")

    def features(self) -> Mapping[str, Feature]:
        inputs = Feature("int32", (self.data.max_input_len,), padded=True)
        return {"inputs": inputs, **self.weight_feature()}

    def weights(self) -> Mapping[str, Weight]:
        return transformer_weights(self.model)

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        ids = self.vocabulary.encode(*self.texts(row, self.data))
        limit = self.data.max_input_len
        count_unknown(row, ids, self.vocabulary)
        if targets:
            row.count("inputs truncated", len(ids) >= limit)
            return {"inputs": [*ids, EOS][:limit], **self.encode_weight(row)}
        if len(ids) >= limit:
            raise row.error(f"its {len(ids)} tokens leave no room to go on. Raise --max_input_len.")
        return {"inputs": ids}

    def data_traits(self) -> DataTraits:
        written = WrittenText(lambda row: next(self.texts(row, self.data)), self.vocabulary)
        return replace(super().data_traits(), scored_text="inputs", written_text=written)

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        tokens = Tokens.padded(batch["inputs"])
        logits = Transformer(context, self.model).decode(tokens, None)
        return next_token_means(context, logits, tokens, self.loss, loss_weights(batch))

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        tokens = Tokens.padded(batch["inputs"])
        return next_token_scores(Transformer(context, self.model).decode(tokens, None), tokens.ids)

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        config, length = self.decoding, self.data.max_input_len
        network = Transformer(context, self.model)
        prompt = batch["inputs"]
        rows = shape_of(prompt)[0]
        decoder = IncrementalDecoder(network, rows, beams=config.width, length=length)
        most = min(config.max_decode_len or length, length)
        found = continue_prompt(context, decoder, prompt, config, most=most, length=length)
        return self.outputs(found)
