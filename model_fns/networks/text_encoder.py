"""A Transformer encoder together with its tokenizer, on which heads are built."""

from collections.abc import Callable

import tensorflow as tf

from seqsmith.data.features import Batch, Feature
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
    and `segment_ids` is 1 at `b [SEP]`.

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
        start = [] if vocabulary.cls_id is None else [vocabulary.cls_id]
        max_tokens = self._max_input_len - len(start) - len(texts)
        if row is not None:
            ids = first + second
            row.count("inputs truncated", len(ids) > max_tokens)
            row.count("inputs empty", not all(map(str.strip, texts)))
            row.count("unknown tokens", ids.count(vocabulary.unknown_id), of=len(ids))
        # As in BERT, the longer text loses tokens first.
        second = second[: max(max_tokens - len(first), max_tokens // 2)]
        first = [*start, *first[: max_tokens - len(second)], vocabulary.sep_id]
        if pair is not None:
            second.append(vocabulary.sep_id)
        types = [0] * len(first) + [1] * len(second)
        return {"input_ids": first + second, "input_mask": [1] * len(types), "segment_ids": types}

    def encode(self, context: Context, batch: Batch) -> tf.Tensor:
        """Returns [batch, time, hidden] in `context.dtype`. Ignore it where `input_mask` is 0."""
        types = tf.minimum(batch["segment_ids"], max(self._model.token_types - 1, 0))
        # Padding is read from the mask, since BERT's masking may put id 0 inside a text.
        tokens = Tokens.padded(batch["input_mask"])._replace(ids=batch["input_ids"], types=types)
        return Transformer(context, self._model, self._max_input_len).encode(tokens).by_row()
