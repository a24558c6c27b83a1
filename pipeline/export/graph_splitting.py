"""Finds special and added tokens in texts inside a graph, as `TokenFinder` does on the host."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies.added import WHITESPACE, TokenFinder

TEXT_PACKAGE = f"tensorflow-text=={'.'.join(tf.__version__.split('.')[:2])}.*"
Encode = Callable[[tf.Tensor], tf.RaggedTensor]
"""Maps [batch] strings to int32 [batch, (tokens)]."""


def import_text_ops() -> Any:
    """Returns the module `tensorflow_text`, which is optional."""
    try:
        import tensorflow_text
    except (ImportError, tf.errors.NotFoundError):
        raise InputError(
            "--text needs tensorflow-text, here and wherever the export is loaded: "
            f"pip install '{TEXT_PACKAGE}'"
        ) from None
    return tensorflow_text


def cannot_tokenise(reason: str) -> InputError:
    return InputError(
        f"--text needs a graph that tokenises exactly as Seqsmith does, but {reason}. Leave it "
        "out and send token ids, or serve the model with a Predictor."
    )


def with_tokens(encode: Encode, finder: TokenFinder, space_id: int | None = None) -> Encode:
    """Returns a function that gives the finder's tokens their ids, and the rest to `encode`.

    If there is a `space_id`, it stands for a space before such a token.
    """
    for token in finder.tokens:
        if token.single_word or (token.normalized and token.content.isspace()):
            raise cannot_tokenise(f"it cannot look for the added token {token.content!r}")

    def encode_with_tokens(texts: tf.Tensor) -> tf.RaggedTensor:
        # regex_split ends a text at NUL. A private character stands in, as it is tokenised alike.
        texts = tf.strings.regex_replace(texts, r"\x00", "\U0010fffd")
        parts = import_text_ops().regex_split(texts, finder.pattern, finder.pattern)
        found = tf.fill(tf.shape(parts.values), -1)
        for token in reversed(finder.tokens):
            is_token = tf.strings.regex_full_match(parts.values, token.pattern())
            found = tf.where(is_token, token.id, found)
        pieces = encode(tf.where(found >= 0, "", parts.values))
        if space_id:
            lengths = parts.row_lengths()
            is_followed = (tf.ragged.range(lengths) < lengths[:, None] - 1).values
            has_space = tf.strings.regex_full_match(parts.values, f"(?s).*{WHITESPACE}")
            found = tf.where((found < 0) & is_followed & has_space, space_id, found)
        tokens = tf.ragged.boolean_mask(found[:, None], found[:, None] >= 0)
        return parts.with_values(tf.concat([pieces, tokens], 1)).merge_dims(1, 2)

    return encode_with_tokens if finder.tokens else encode
