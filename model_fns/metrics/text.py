"""ROUGE, BLEU and signs of degenerate output, on the host, in constant memory."""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex

ROUGE_KINDS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_RATES = ("empty_rate", "repetitive_rate", "cut_off_rate")
TEXT_METRICS: tuple[str, ...] = (*ROUGE_KINDS, "bleu", *_RATES)

# Scripts that put no spaces between words are compared character by character.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_UNSPACED_CHARACTER = regex.compile(rf"{_UNSPACED}\p{{M}}*")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
_SENTENCE_END = regex.compile(r"(?<=[.!?؟।]['\"”’)\]]?)\s+|(?<=[。！？])")
_MIN_STEMMED_LENGTH = 4
_NGRAM_SIZE, _MIN_REPEATS = 3, 3


def _add_spaces(text: str) -> str:
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", text)


def words(text: str) -> list[str]:
    """Returns lower-case runs of letters and digits, which on ASCII are `rouge-score`'s tokens."""
    return _WORD.findall(_add_spaces(unicodedata.normalize("NFKC", text).casefold()))


def sentences(text: str) -> list[str]:
    """Splits a text into sentences, each with the space that follows it."""
    ends = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(ends) if text[start:end].strip()]


def is_repetitive(text: str) -> bool:
    """Returns whether a trigram of words (of characters, if there are none) occurs three times."""
    units = words(text) or [char for char in text if not char.isspace()]
    ngrams = Counter(zip(*(units[i:] for i in range(_NGRAM_SIZE)), strict=False))
    return max(ngrams.values(), default=0) >= _MIN_REPEATS


class _StemmingTokenizer:
    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self._stem = functools.lru_cache(100_000)(PorterStemmer().stem)

    def tokenize(self, text: str) -> list[str]:
        return [
            self._stem(word) if len(word) >= _MIN_STEMMED_LENGTH and word.isascii() else word
            for word in words(text)
        ]


class TextMetrics:
    """Accumulates the `TEXT_METRICS` one prediction at a time."""

    def __init__(self) -> None:
        # These take a second to import, which a run without text metrics should not pay.
        from rouge_score.rouge_scorer import RougeScorer
        from sacrebleu.metrics import BLEU

        self._rouge = RougeScorer(ROUGE_KINDS, tokenizer=_StemmingTokenizer())
        self._bleu = BLEU(effective_order=True)
        self._bleu_counts = np.zeros(10, np.int64)
        self._sums = dict.fromkeys(TEXT_METRICS, 0.0)
        self._rows = 0

    def rouge(self, prediction: str, references: Sequence[str]) -> dict[str, Any]:
        """Returns each kind's `precision`, `recall` and `fmeasure` (0-1) for its best reference."""
        # rougeLsum takes each line as a sentence, and equals rougeL on a single line.
        lines = [_SENTENCE_END.sub("\n", text) for text in (prediction, *references)]
        return self._rouge.score_multi(lines[1:], lines[0])

    def bleu(self, prediction: str, references: Sequence[str]) -> Any:
        """Returns sacreBLEU's counts and `score` for one sentence."""
        references = [_add_spaces(reference) for reference in references]
        return self._bleu.sentence_score(_add_spaces(prediction), references)

    def add(self, prediction: str, references: Sequence[str], *, cut_off: bool) -> None:
        for kind, score in self.rouge(prediction, references).items():
            self._sums[kind] += 100 * score.fmeasure
        bleu = self.bleu(prediction, references)
        self._bleu_counts += [*bleu.counts, *bleu.totals, bleu.sys_len, bleu.ref_len]
        self._sums["empty_rate"] += not prediction.strip()
        self._sums["repetitive_rate"] += is_repetitive(prediction)
        self._sums["cut_off_rate"] += cut_off
        self._rows += 1

    def results(self) -> dict[str, float]:
        """Returns ROUGE F and corpus BLEU on 0-100, and the rates on 0-1."""
        counts = self._bleu_counts.tolist()
        bleu = self._bleu.compute_bleu(counts[:4], counts[4:8], counts[8], counts[9], "exp")
        means = {name: total / self._rows for name, total in self._sums.items()}
        return means | {"bleu": bleu.score}
