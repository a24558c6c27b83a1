"""Encodes and decodes text as `Vocabulary` does, but inside a graph, with tensorflow-text."""

import re
from collections.abc import Sequence

import tensorflow as tf

from seqsmith.data.vocabularies.sentencepieces import NEWLINE, SentencePieces
from seqsmith.data.vocabulary import BRACKETED, CLEANED_UP, EOS, PAD
from seqsmith.model_fns.networks.text_encoder import INPUT_NAMES
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.pipeline.export.graph_splitting import cannot_tokenise, import_text_ops, with_tokens
from seqsmith.pipeline.export.graph_wordpiece import GraphWordPieces

# In RE2, unlike in Python, \S would match a space outside ASCII.
_BRACKETED = BRACKETED.replace(r"\S", r"[^\s\p{Z}]")


class GraphVocabulary:
    """A task's vocabulary as ops. `tokenizer` holds a resource, to be saved with the graph."""

    def __init__(self, task: BuiltInTask) -> None:
        self._task, self._vocabulary = task, task.vocabulary
        vocabulary = task.vocabulary
        if isinstance(vocabulary.codec, SentencePieces):
            self.tokenizer = import_text_ops().SentencepieceTokenizer(vocabulary.codec.model)
            self._tokenize = with_tokens(self._pieces, vocabulary.finder, vocabulary.space_id)
        elif vocabulary.is_wordpiece:
            wordpieces = GraphWordPieces(vocabulary)
            self.tokenizer, self._tokenize = wordpieces.table, wordpieces.encode
        else:
            raise cannot_tokenise("it can do so only with SentencePiece or BERT's vocab.txt")

    def encode(self, texts: tf.Tensor) -> tf.Tensor:
        """Encodes [batch] strings as a seq2seq model's [batch, time] inputs, with its prefix."""
        data = self._task.data
        ids = self._ids(tf.strings.join([data.prefix, texts]))
        if self._vocabulary.is_bigbird:
            # One column of padding, so that a batch of empty texts has a time axis.
            return tf.pad(self._truncate(ids, data.max_input_len).to_tensor(), [[0, 0], [0, 1]])
        ids = self._truncate(ids, data.max_input_len - 1)
        return tf.concat([ids, _in_each_row([EOS], ids)], 1).to_tensor()

    def features(self, texts: tf.Tensor, pairs: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """Returns what `TextEncoder.tokenize` does, each [batch, time], for [batch] strings."""
        vocabulary, data = self._vocabulary, self._task.data
        first = self._ids(tf.strings.join([data.prefix, texts]))
        start = [] if vocabulary.cls_id is None else [vocabulary.cls_id]
        room = data.max_input_len - len(start) - 1
        if pairs is None:
            parts = [_in_each_row(start, first), self._truncate(first, room)]
            types = [0, 0, 0]
        else:
            second = self._ids(pairs)
            room -= len(vocabulary.between_ids)
            gets_odd = second.row_lengths() >= first.row_lengths()
            gets_odd &= vocabulary.config.conventions == "transformers"
            share = (room + tf.cast(gets_odd, tf.int64)) // 2
            second = self._truncate(second, tf.maximum(room - first.row_lengths(), share))
            first = self._truncate(first, room - second.row_lengths())
            between = [_in_each_row([token], first) for token in vocabulary.between_ids]
            parts = [_in_each_row(start, first), first, *between, second]
            types = [0, 0, *vocabulary.pair_types]
        parts.append(_in_each_row([vocabulary.sep_id], first))
        ids = tf.concat(parts, 1)
        segments = tf.concat([0 * part + n for part, n in zip(parts, types, strict=True)], 1)
        features = (ids, tf.ones_like(ids), segments)
        return {name: x.to_tensor() for name, x in zip(INPUT_NAMES, features, strict=True)}

    def _ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        if self._vocabulary.newline:
            texts = tf.strings.regex_replace(texts, r"\r?\n", NEWLINE)
        if self._vocabulary.is_bigbird:
            texts = tf.strings.regex_replace(texts, f" ({_BRACKETED})", r"\1")
        return self._tokenize(texts)

    def _pieces(self, texts: tf.Tensor) -> tf.RaggedTensor:
        vocabulary, pieces = self._vocabulary, self.tokenizer.tokenize(texts)
        is_added = tf.cast(pieces >= vocabulary.pieces, tf.int32)
        return pieces + vocabulary.shift + vocabulary.sentinels * is_added

    def _truncate(self, ids: tf.RaggedTensor, length: tf.Tensor | int) -> tf.RaggedTensor:
        """Keeps at most `length` ids of each row. `length` is a number, or int64 [batch]."""
        lengths = ids.row_lengths()
        if self._vocabulary.config.truncation_side == "left":
            places = tf.ragged.range(lengths - 1, -1, -1)
        else:
            places = tf.ragged.range(lengths)
        limits = tf.gather(tf.zeros_like(lengths) + length, ids.value_rowids())
        return tf.ragged.boolean_mask(ids, ids.with_values(places.values < limits))

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        """Decodes [batch, time] ids, zero after end-of-sequence, to [batch] strings."""
        vocabulary = self._vocabulary
        every_id = range(self._task.model.vocab_size or 0)
        names = tf.constant(
            ["" if vocabulary.is_piece(i) else vocabulary.special(i) for i in every_id]
        )
        skipped = {PAD, EOS, *vocabulary.undecoded_ids}
        kept = tf.ragged.boolean_mask(ids, tf.gather([i not in skipped for i in every_id], ids))
        rows, special = kept.value_rowids(), tf.gather(names, kept.values)
        is_piece = tf.equal(special, "")
        # A run is one special id, or consecutive pieces of one row.
        before = tf.concat([tf.constant([-1], tf.int64), tf.where(is_piece, rows, -1)], 0)[:-1]
        starts = tf.where(~(is_piece & tf.equal(rows, before)))[:, 0]
        is_added = tf.cast(kept.values >= vocabulary.first_added, tf.int32)
        numbers = kept.values - vocabulary.shift - vocabulary.sentinels * is_added
        pieces = tf.where(is_piece, numbers, PAD)
        runs = self.tokenizer.detokenize(tf.RaggedTensor.from_row_starts(pieces, starts))
        runs = tf.where(tf.gather(is_piece, starts), runs, tf.gather(special, starts))
        by_row = tf.RaggedTensor.from_value_rowids(runs, tf.gather(rows, starts), kept.nrows())
        texts = tf.strings.reduce_join(by_row, -1, separator=" ")
        if vocabulary.is_bigbird:
            texts = tf.strings.regex_replace(texts, f"({_BRACKETED})", r" \1")
        for spaced in CLEANED_UP if vocabulary.config.clean_up_spaces else ():
            texts = tf.strings.regex_replace(texts, re.escape(spaced), spaced.strip())
        if vocabulary.decodes_newline:
            texts = tf.strings.regex_replace(texts, NEWLINE, "\n")
        return texts


def _in_each_row(ids: Sequence[int], like: tf.RaggedTensor) -> tf.RaggedTensor:
    rows = like.nrows()
    values = tf.tile(tf.constant(ids, tf.int32), [rows])
    return tf.RaggedTensor.from_row_lengths(values, tf.fill([rows], tf.cast(len(ids), tf.int64)))
