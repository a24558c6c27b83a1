"""BERT's tokenizer inside a graph.

tensorflow-text's own `BertTokenizer` normalises otherwise than the `tokenizers` library, so only
its last step, which cuts words into pieces, is used.
"""

import dataclasses
import functools
import itertools
import sys

import tensorflow as tf

from seqsmith.data.vocabularies.added import TokenFinder
from seqsmith.data.vocabularies.config import VocabConfig
from seqsmith.data.vocabularies.library import LibraryTokenizer, as_library_token, numbered_pieces
from seqsmith.data.vocabularies.wordpiece import LONGEST_WORD, bert_pipeline
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.pipeline.export.graph_splitting import import_text_ops, with_tokens

_MAX_CHARACTER_BYTES = 4
_SURROGATES = range(0xD800, 0xE000)


class GraphWordPieces:
    """`encode` maps [batch] strings to ids. `table` must be saved with the graph."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        config, self._lowercase = vocabulary.config, vocabulary.lowercase
        self._strips = self._lowercase if config.strip_accents is None else config.strip_accents
        self._classes = _character_classes(self._strips, config.split_chinese)
        self._longest = LONGEST_WORD[config.conventions]
        ids = numbered_pieces(vocabulary.codec.id_to_piece(range(vocabulary.pieces)))
        entries = tf.lookup.KeyValueTensorInitializer(
            list(ids), list(ids.values()), value_dtype=tf.int64
        )
        self.table = tf.lookup.StaticHashTable(entries, -1)
        self._cutter = import_text_ops().WordpieceTokenizer(
            self.table, max_bytes_per_word=_MAX_CHARACTER_BYTES * self._longest
        )
        tokens = [as_library_token(token) for token in vocabulary.read.values()]
        later = [token for token in tokens if token.normalized]
        forms = self._normalise(tf.constant([token.content for token in later], tf.string))
        normalised = [
            dataclasses.replace(token, content=form.decode(), normalized=False)
            for token, form in zip(later, forms.numpy(), strict=True)
            if form
        ]
        cut = with_tokens(self._cut, TokenFinder(normalised))
        first = TokenFinder(token for token in tokens if not token.normalized)
        self.encode = with_tokens(lambda texts: cut(self._normalise(texts)), first)

    def _normalise(self, texts: tf.Tensor) -> tf.Tensor:
        """Also puts spaces around each character that is a word by itself."""
        if self._strips:
            texts = import_text_ops().normalize_utf8(texts, "NFD")
        for kind, replacement in (("dropped", ""), ("space", " "), ("word", r" \0 ")):
            texts = tf.strings.regex_replace(texts, self._classes[kind], replacement)
        if self._lowercase:
            # The library lower-cases one character at a time, and so never writes a final sigma.
            texts = tf.strings.lower(tf.strings.regex_replace(texts, "\u03a3", "\u03c3"), "utf-8")
        return texts

    def _cut(self, texts: tf.Tensor) -> tf.RaggedTensor:
        words = tf.strings.split(texts)
        is_long = tf.strings.length(words.values, "UTF8_CHAR") > self._longest
        pieces = self._cutter.tokenize(tf.where(is_long, "[UNK]", words.values))
        return tf.cast(words.with_values(pieces).merge_dims(1, 2), tf.int32)


@functools.cache
def _character_classes(strip_accents: bool, split_chinese: bool) -> dict[str, str]:
    """Returns patterns for the characters that are dropped, are a space, or are a word.

    RE2 and the library know different versions of Unicode, so the library is asked about each one.
    """
    pieces = ["z", "a", "##a", "[UNK]"]
    config = VocabConfig(strip_accents=strip_accents, split_chinese=split_chinese)
    tokenizer = LibraryTokenizer(bert_pipeline(pieces, config), [], numbered_pieces(pieces), "it")
    codes = [code for code in range(sys.maxunicode + 1) if code not in _SURROGATES]
    ids = bytes(tokenizer.encode(" z ".join(f"a{chr(code)}a" for code in codes)))
    kinds = {bytes([1, 2]): "dropped", bytes([1, 1]): "space", bytes([1, 3, 1]): "word"}
    ranges = dict.fromkeys(kinds.values(), "")
    found = zip(codes, map(kinds.get, ids.split(bytes([0]))), strict=True)
    for kind, run in itertools.groupby(found, lambda pair: pair[1]):
        if kind:
            run_codes = [code for code, _ in run]
            ranges[kind] += rf"\x{{{run_codes[0]:x}}}-\x{{{run_codes[-1]:x}}}"
    return {kind: f"[{listed}]" for kind, listed in ranges.items()}
