"""Scores predictions row by row, and gives paired bootstrap intervals over those rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU
from splits import Rows

from seqsmith.model_fns.metrics.text import TextMetrics, is_repetitive

_RESAMPLES = 2000


class Scorer(NamedTuple):
    """A metric as a function of counts that add up over rows, as BLEU's n-grams do.

    Attributes:
        count: Takes a prediction and its row's `targets`.
        score: Takes the sum of the rows' counts, and returns the metric on 0-100.
    """

    count: Callable[[str, Any], Sequence[float]]
    score: Callable[[np.ndarray], float]


class Estimate(NamedTuple):
    """A metric on all rows, and on each resample. All models' resamples hold the same rows."""

    value: float
    resampled: np.ndarray

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.resampled - other.resampled)

    def percent_of(self, other: "Estimate") -> "Estimate":
        with np.errstate(divide="ignore", invalid="ignore"):
            value = 100 * np.divide(self.value, other.value)
            return Estimate(value, 100 * self.resampled / other.resampled)

    def with_interval(self, form: str = "{:.1f}") -> str:
        """Returns the value with its 95% percentile interval."""
        if not np.isfinite(self.resampled).all():
            return "Undefined"
        low, high = np.percentile(self.resampled, [2.5, 97.5])
        return f"{form} ({form} to {form})".format(self.value, low, high)


_TEXT_METRICS = TextMetrics()


def _count_rouge(prediction: str, references: list[str]) -> list[float]:
    return [_TEXT_METRICS.rouge(prediction, references)["rougeL"].fmeasure, 1]


def _count_bleu(prediction: str, references: list[str]) -> list[float]:
    bleu = _TEXT_METRICS.translation.sentence_bleu(prediction, references)
    return [*bleu.counts, *bleu.totals, bleu.sys_len, bleu.ref_len]


def _bleu(sums: np.ndarray) -> float:
    counts = sums.astype(int).tolist()
    return BLEU.compute_bleu(counts[:4], counts[4:8], counts[8], counts[9], "exp").score


def _percentage(sums: np.ndarray) -> float:
    return 100 * sums[0] / sums[1]


SCORERS = {
    "ROUGE-L": Scorer(_count_rouge, _percentage),
    "BLEU": Scorer(_count_bleu, _bleu),
    "Accuracy": Scorer(lambda prediction, label: [prediction == label, 1], _percentage),
    "Repetitive": Scorer(lambda prediction, _: [is_repetitive(prediction), 1], _percentage),
}


def estimate(metric: str, predictions: Sequence[str], rows: Rows) -> Estimate:
    scorer = SCORERS[metric]
    pairs = zip(predictions, rows, strict=True)
    counts = np.array([scorer.count(text, row["targets"]) for text, row in pairs], float)
    # The fixed seed is what pairs the resamples of different models.
    resamples = np.random.default_rng(0).integers(len(rows), size=(_RESAMPLES, len(rows)))
    resampled = [scorer.score(counts[chosen].sum(0)) for chosen in resamples]
    return Estimate(float(scorer.score(counts.sum(0))), np.array(resampled))
