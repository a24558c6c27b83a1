"""A Transformer encoder together with its tokenizer, on which heads are built."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.row import Row
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.networks.transformer import Tokens, Transformer

INPUT_NAMES = ("input_ids", "input_mask", "segment_ids")


class TextEncoder:
    """Encodes a text, or a pair of texts, as one vector for each token.

    Its features are BERT's, each int32 [batch, time]. `input_ids` is `[CLS] a [SEP] b [SEP]`, or
    `a </s> b </s>` if the vocabulary lacks those tokens. `input_mask` is 1 at all of those tokens,
    and `segment_ids` is 1 at `b [SEP]`. A tokenizer.json has its own layout: RoBERTa's and BART's
    is `<s> a </s> </s> b </s>`, with `segment_ids` all 0.

    Attributes:
        vocabulary: Has `encode(text)`, `decode(ids)`, `token(id)` and `size`.
        hidden_size: The width of the vectors.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        model: ModelConfig,
        max_input_len: int,
        encode_text: Callable[[str], list[int]] | None = None,
    ) -> None:
        self.vocabulary = vocabulary
        self.hidden_size = model.hidden_size
        self._model = model
        self._max_input_len = max_input_len
        self._encode_text = encode_text or vocabulary.encode

    def weights(self) -> dict[str, Weight]:
        """Returns the encoder's weights, under the names that a warm start fills."""
        return transformer_weights(self._model)

    def features(self) -> dict[str, Feature]:
        return dict.fromkeys(INPUT_NAMES, Feature("int32", (self._max_input_len,), padded=True))

    def tokenize(
        self, text: str, pair: str | None = None, *, row: Row | None = None
    ) -> dict[str, list[int]]:
        """Returns the features of one example, truncated to `data.max_input_len` tokens.

        Given the `row` that the texts came from, a run reports how many rows were truncated.
        """
        vocabulary = self.vocabulary
        texts = [text] if pair is None else [text, pair]
        first = self._encode_text(text)
        second = [] if pair is None else self._encode_text(pair)
        max_tokens = self._max_input_len - sum(self.layout(pair is not None))
        if row is not None:
            ids = first + second
            row.count("inputs truncated", len(ids) > max_tokens)
            row.count("inputs empty", not all(map(str.strip, texts)))
            row.count("unknown tokens", ids.count(vocabulary.unknown_id), of=len(ids))
        # The longer text loses tokens first. If both are cut and there is room for an odd number,
        # BERT gives the last place to the first text, and transformers to the longer or the second.
        is_transformers = vocabulary.config.conventions == "transformers"
        share = (max_tokens + (is_transformers and len(second) >= len(first))) // 2
        second = vocabulary.truncate(second, max(max_tokens - len(first), share))
        first = vocabulary.truncate(first, max_tokens - len(second))
        return self.join(first, None if pair is None else second)

    def layout(self, pair: bool) -> tuple[int, int, int]:
        """Returns how many special tokens come before, between and after the texts."""
        vocabulary = self.vocabulary
        return int(vocabulary.cls_id is not None), len(vocabulary.between_ids) if pair else 0, 1

    def join(
        self, first: Sequence[int], second: Sequence[int] | None = None
    ) -> dict[str, list[int]]:
        """Returns the features of one or two texts' ids. The caller must have cut them to fit."""
        vocabulary = self.vocabulary
        ids = list(first) if vocabulary.cls_id is None else [vocabulary.cls_id, *first]
        types, end_type = [0] * len(ids), 0
        if second is not None:
            *between_types, second_type, end_type = vocabulary.pair_types
            ids += [*vocabulary.between_ids, *second]
            types += between_types + [second_type] * len(second)
        ids.append(vocabulary.sep_id)
        return {"input_ids": ids, "input_mask": [1] * len(ids), "segment_ids": [*types, end_type]}

    def encode(self, context: Context, batch: Batch) -> tf.Tensor:
        """Returns [batch, time, hidden] in `context.dtype`. Ignore it where `input_mask` is 0."""
        network, tokens = _network_and_tokens(self, context, batch)
        return network.encode(tokens).by_row()


def encode_first(encoder: TextEncoder, context: Context, batch: Batch) -> tf.Tensor:
    """Returns `encoder.encode(context, batch)[:, :1]`, with less work in the last layer."""
    network, tokens = _network_and_tokens(encoder, context, batch)
    return network.encode_first(tokens)


def _network_and_tokens(
    encoder: TextEncoder, context: Context, batch: Batch
) -> tuple[Transformer, Tokens]:
    types = tf.minimum(batch["segment_ids"], max(encoder._model.token_types - 1, 0))
    # Padding is read from the mask, since BERT's masking may put id 0 inside a text.
    tokens = Tokens.padded(batch["input_mask"])._replace(ids=batch["input_ids"], types=types)
    return Transformer(context, encoder._model, encoder._max_input_len), tokens
