"""Chooses the parts of a document to mask, for a seq2seq model to reconstruct.

Gap sentences follow PEGASUS (Zhang et al., 2020, arXiv:1912.08777). Span corruption follows T5
(Raffel et al., 2020, arXiv:1910.10683).
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

STRATEGIES = (
    "dynamic_rouge",
    "rouge",
    "greedy_rouge",
    "continuous_rouge",
    "lead",
    "random",
    "none",
)
_MIN_RATIO_FACTOR = 0.33
_SCORE_NOISE = 0.04


def choose_sentences(
    sentences: Sequence[Counter[str]], strategy: str, ratio: float, random: np.random.RandomState
) -> list[int]:
    """Returns the sorted indices of the gap sentences. A sentence is given as its word counts."""
    total = len(sentences)
    if strategy == "dynamic_rouge":
        ratio *= random.uniform(_MIN_RATIO_FACTOR, 1)
    count = 0 if strategy == "none" else min(total, max(1, math.floor(total * ratio + 1e-9)))
    if strategy == "lead" or count in (0, total):
        return list(range(count))
    if strategy == "random":
        return sorted(random.permutation(total)[:count].tolist())
    document = Counter(word for sentence in sentences for word in sentence.elements())
    size = document.total()

    def rouge(numbers: Sequence[int]) -> float:
        """Returns the ROUGE-1 F score of these sentences against the rest of the document."""
        chosen = Counter(word for number in numbers for word in sentences[number].elements())
        return 2 * sum(min(n, document[word] - n) for word, n in chosen.items()) / (size or 1)

    # Each key ends in the sentence's number, so a tie goes to the later one.
    if strategy == "continuous_rouge":
        first = max(range(total - count + 1), key=lambda n: (rouge(range(n, n + count)), n))
        return list(range(first, first + count))
    if strategy == "greedy_rouge":
        best: list[int] = []
        while len(best) < count:
            best.append(max(set(range(total)) - set(best), key=lambda n: (rouge([*best, n]), n)))
        return sorted(best)
    noise = random.normal(1, _SCORE_NOISE, total) if strategy == "dynamic_rouge" else np.ones(total)
    return sorted(sorted(range(total), key=lambda n: (noise[n] * rouge([n]), n))[-count:])


def span_counts(length: int, density: float, mean_span: float) -> tuple[int, int]:
    """Returns how many of `length` tokens are masked, and in how many spans."""
    masked = min(max(round(length * density), 1), max(length - 1, 0))
    return masked, min(max(round(masked / mean_span), 1), masked, length - masked)


def choose_spans(
    length: int, density: float, mean_span: float, random: np.random.RandomState
) -> list[tuple[int, int]]:
    """Returns the (start, end) of each masked span. The text starts unmasked and ends masked."""
    masked, spans = span_counts(length, density, mean_span)
    if not spans:
        return []

    def random_lengths(total: int) -> list[int]:
        cuts = np.sort(random.permutation(total - 1)[: spans - 1]) + 1
        return np.diff([0, *cuts, total]).tolist()

    alternating = itertools.chain(
        *zip(random_lengths(length - masked), random_lengths(masked), strict=True)
    )
    bounds = list(itertools.accumulate(alternating))
    return list(zip(bounds[::2], bounds[1::2], strict=True))
