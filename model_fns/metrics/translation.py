"""sacreBLEU's corpus BLEU and chrF with their signatures, on the host, in constant memory."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Section, setting

SIGNATURES = ("bleu_signature", "chrf_signature")
"""The results that are text, not numbers."""

# Scripts that put no spaces between words are compared character by character.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_UNSPACED_CHARACTER = rf"{_UNSPACED}\p{{M}}*"


@dataclass(frozen=True, kw_only=True)
class MetricsConfig(Section):
    """How generated text is compared with its references."""

    section = "metrics"

    bleu_tokenizer: str | None = setting(
        None,
        "sacreBLEU's tokenizer. Default: 13a, after splitting unspaced scripts into characters.",
        choices=("13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none"),
    )


@functools.cache
def unicode_pattern(pattern: str) -> Any:
    """Compiles a regular expression that may name Unicode's classes of characters."""
    import regex  # Slow to import, and most commands do not need it.

    return regex.compile(pattern)


def add_spaces(text: str) -> str:
    """Puts spaces around each character of a script that has none between its words."""
    return unicode_pattern(_UNSPACED_CHARACTER).sub(r" \g<0> ", text)


def make_bleu(config: MetricsConfig) -> Any:
    """Returns sacreBLEU's scorer of sentences, or names the package that its tokenizer needs."""
    from sacrebleu.metrics import BLEU  # Slow to import, and most commands do not need it.

    name = config.bleu_tokenizer or "13a"
    try:
        return BLEU(tokenize=name, effective_order=True)
    except RuntimeError:
        extra = name.removesuffix("-mecab")
        raise InputError(
            f"metrics.bleu_tokenizer={name} needs MeCab: pip install 'sacrebleu[{extra}]'."
        ) from None


def _make_chrf() -> Any:
    from sacrebleu.metrics import CHRF

    class ChrfByCounts(CHRF):
        """Gives the two halves of `corpus_score`, which would need every text at once."""

        def counts(self, prediction: str, references: Sequence[str]) -> list[int]:
            return self._extract_corpus_statistics([prediction], [[x] for x in references])[0]

        def score(self, counts: list[int]) -> float:
            return self._compute_score_from_stats(counts).score

    return ChrfByCounts()


class TranslationMetrics:
    """Accumulates the counts of BLEU and chrF one prediction at a time."""

    def __init__(self, config: MetricsConfig) -> None:
        self._bleu, self._chrf = make_bleu(config), _make_chrf()
        self._adds_spaces = config.bleu_tokenizer is None
        self._has_added_spaces = False
        self._bleu_counts = np.zeros(10, np.int64)
        self._chrf_counts = np.zeros(3 * self._chrf.order, np.int64)
        self._reference_counts: set[int] = set()

    def sentence_bleu(self, prediction: str, references: Sequence[str]) -> Any:
        """Returns sacreBLEU's counts and `score` for one sentence."""
        given = [prediction, *references]
        texts = [add_spaces(text) for text in given] if self._adds_spaces else given
        self._has_added_spaces |= texts != given
        return self._bleu.sentence_score(texts[0], texts[1:])

    def add(self, prediction: str, references: Sequence[str]) -> None:
        bleu = self.sentence_bleu(prediction, references)
        self._bleu_counts += [*bleu.counts, *bleu.totals, bleu.sys_len, bleu.ref_len]
        self._chrf_counts += self._chrf.counts(prediction, references)
        self._reference_counts.add(len(references))

    def results(self) -> dict[str, Any]:
        """Returns `bleu` and `chrf` on 0-100, and the `SIGNATURES`."""
        counts = self._bleu_counts.tolist()
        bleu = self._bleu.compute_bleu(counts[:4], counts[4:8], counts[8], counts[9], "exp")
        of_bleu, of_chrf = self._bleu.get_signature(), self._chrf.get_signature()
        is_uniform = len(self._reference_counts) == 1
        for signature in (of_bleu, of_chrf):
            signature.update("nrefs", min(self._reference_counts) if is_uniform else "var")
        of_bleu.update("eff", "no")  # Only the scores of single sentences use the effective order.
        if self._has_added_spaces:
            # No tokenizer of sacreBLEU gives this score, so the signature must not name one.
            of_bleu.update("tok", "13a+unspaced-chars")
        scores = {"bleu": bleu.score, "chrf": self._chrf.score(self._chrf_counts.tolist())}
        return scores | dict(zip(SIGNATURES, (str(of_bleu), str(of_chrf)), strict=True))
