"""ROUGE, BLEU, chrF and signs of degenerate output, on the host, in constant memory."""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from seqsmith.model_fns.metrics.translation import (
    MetricsConfig,
    TranslationMetrics,
    add_spaces,
    unicode_pattern,
)

ROUGE_KINDS = ("rouge1", "rouge2", "rougeL", "rougeLsum")
_RATES = ("empty_rate", "repetitive_rate", "cut_off_rate")
TEXT_METRICS: tuple[str, ...] = (*ROUGE_KINDS, "bleu", "chrf", *_RATES)

_WORD = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*"
_SENTENCE_END = r"(?<=[.!?؟।]['\"”’)\]]?)\s+|(?<=[。！？])"
_MIN_STEMMED_LENGTH = 4
_NGRAM_SIZE, _MIN_REPEATS = 3, 3


def words(text: str) -> list[str]:
    """Returns lower-case runs of letters and digits, which on ASCII are `rouge-score`'s tokens."""
    return unicode_pattern(_WORD).findall(
        add_spaces(unicodedata.normalize("NFKC", text).casefold())
    )


def sentences(text: str) -> list[str]:
    """Splits a text into sentences, each with the space that follows it."""
    ends = [0, *(match.end() for match in unicode_pattern(_SENTENCE_END).finditer(text)), len(text)]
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

    def __init__(self, config: MetricsConfig | None = None) -> None:
        # This takes a second to import, which a run without text metrics should not pay.
        from rouge_score.rouge_scorer import RougeScorer

        self._rouge = RougeScorer(ROUGE_KINDS, tokenizer=_StemmingTokenizer())
        self.translation = TranslationMetrics(config or MetricsConfig())
        self._sums = dict.fromkeys(TEXT_METRICS, 0.0)
        self._rows = 0

    def rouge(self, prediction: str, references: Sequence[str]) -> dict[str, Any]:
        """Returns each kind's `precision`, `recall` and `fmeasure` (0-1) for its best reference."""
        # rougeLsum takes each line as a sentence, and equals rougeL on a single line.
        lines = [
            unicode_pattern(_SENTENCE_END).sub("\n", text) for text in (prediction, *references)
        ]
        return self._rouge.score_multi(lines[1:], lines[0])

    def add(self, prediction: str, references: Sequence[str], *, cut_off: bool) -> None:
        for kind, score in self.rouge(prediction, references).items():
            self._sums[kind] += 100 * score.fmeasure
        self.translation.add(prediction, references)
        self._sums["empty_rate"] += not prediction.strip()
        self._sums["repetitive_rate"] += is_repetitive(prediction)
        self._sums["cut_off_rate"] += cut_off
        self._rows += 1

    def results(self) -> dict[str, Any]:
        """Returns ROUGE F, BLEU and chrF on 0-100, the rates on 0-1, and sacreBLEU's signatures."""
        means = {name: total / self._rows for name, total in self._sums.items()}
        return means | self.translation.results()
