"""Encodes and decodes text as `Vocabulary` does, but inside a graph, with tensorflow-text."""

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.vocabulary import BRACKETED, EOS, NEWLINE, PAD
from seqsmith.model_fns.tasks.base import BuiltInTask

TEXT_PACKAGE = f"tensorflow-text=={'.'.join(tf.__version__.split('.')[:2])}.*"
# In RE2, unlike in Python, \S would match a space outside ASCII.
_BRACKETED = BRACKETED.replace(r"\S", r"[^\s\p{Z}]")


class GraphVocabulary:
    def __init__(self, task: BuiltInTask) -> None:
        if not task.vocabulary.is_sentencepiece:
            raise InputError("--text needs a SentencePiece vocabulary. Leave it out.")
        try:
            import tensorflow_text
        except (ImportError, tf.errors.NotFoundError):
            raise InputError(
                "--text needs tensorflow-text, here and wherever the export is loaded: "
                f"pip install '{TEXT_PACKAGE}'"
            ) from None
        self._task, self._vocabulary = task, task.vocabulary
        self._split = tensorflow_text.regex_split
        self.tokenizer = tensorflow_text.SentencepieceTokenizer(task.vocabulary.model)

    def encode(self, texts: tf.Tensor) -> tf.Tensor:
        """Encodes [batch] strings as [batch, time] ids, with the task's prefix and limit."""
        vocabulary, data = self._vocabulary, self._task.data
        texts = tf.strings.join([data.prefix, texts])
        if vocabulary.newline:
            texts = tf.strings.regex_replace(texts, r"\r?\n", NEWLINE)
        if vocabulary.is_bigbird:
            texts = tf.strings.regex_replace(texts, f" ({_BRACKETED})", r"\1")
        ids = self._tokenize_sentinels(texts) if vocabulary.sentinels else self._tokenize(texts)
        if vocabulary.is_bigbird:
            # One column of padding, so that a batch of empty texts has a time axis.
            return tf.pad(ids[:, : data.max_input_len].to_tensor(), [[0, 0], [0, 1]])
        ends = tf.fill([tf.size(texts), 1], EOS)
        return tf.concat([ids[:, : data.max_input_len - 1], ends], 1).to_tensor()

    def _tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return self.tokenizer.tokenize(texts) + self._vocabulary.shift

    def _tokenize_sentinels(self, texts: tf.Tensor) -> tf.RaggedTensor:
        pattern = f"<extra_id_(?:{'|'.join(map(str, range(self._vocabulary.sentinels)))})>"
        parts = self._split(texts, pattern, pattern)
        is_sentinel = tf.strings.regex_full_match(parts.values, pattern)
        digits = tf.strings.regex_replace(tf.where(is_sentinel, parts.values, "0"), r"\D", "")
        numbers = self._vocabulary.size - 1 - tf.strings.to_number(digits, tf.int32)
        sentinels = tf.ragged.boolean_mask(numbers[:, None], is_sentinel[:, None])
        pieces = self._tokenize(tf.where(is_sentinel, "", parts.values))
        return parts.with_values(tf.concat([pieces, sentinels], 1)).merge_dims(1, 2)

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        """Decodes [batch, time] ids, zero after end-of-sequence, to [batch] strings."""
        vocabulary = self._vocabulary
        every_id = range(self._task.model.vocab_size or 0)
        names = tf.constant(
            ["" if vocabulary.is_piece(i) else vocabulary.special(i) for i in every_id]
        )
        kept = tf.ragged.boolean_mask(ids, tf.not_equal(ids, PAD) & tf.not_equal(ids, EOS))
        rows, special = kept.value_rowids(), tf.gather(names, kept.values)
        is_piece = tf.equal(special, "")
        # A run is one special id, or consecutive pieces of one row.
        before = tf.concat([tf.constant([-1], tf.int64), tf.where(is_piece, rows, -1)], 0)[:-1]
        starts = tf.where(~(is_piece & tf.equal(rows, before)))[:, 0]
        pieces = tf.where(is_piece, kept.values - vocabulary.shift, PAD)
        runs = self.tokenizer.detokenize(tf.RaggedTensor.from_row_starts(pieces, starts))
        runs = tf.where(tf.gather(is_piece, starts), runs, tf.gather(special, starts))
        by_row = tf.RaggedTensor.from_value_rowids(runs, tf.gather(rows, starts), kept.nrows())
        texts = tf.strings.reduce_join(by_row, -1, separator=" ")
        if vocabulary.is_bigbird:
            texts = tf.strings.regex_replace(texts, f"({_BRACKETED})", r" \1")
        return tf.strings.regex_replace(texts, NEWLINE, "\n") if vocabulary.newline else texts
