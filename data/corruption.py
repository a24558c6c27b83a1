"""Choosing what to hide of a document, for a seq2seq model to write back.

Gap sentences are PEGASUS's (Zhang et al., 2020, arXiv:1912.08777), and spans T5's (Raffel et al.,
2020, arXiv:1910.10683).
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
_LEAST_SHARE_OF_RATIO, _SCORE_NOISE = 0.33, 0.04


def choose_sentences(
    sentences: Sequence[Counter[str]], strategy: str, ratio: float, random: np.random.RandomState
) -> list[int]:
    """Their numbers, ascending. Each sentence is given as the counts of its words."""
    total = len(sentences)
    if strategy == "dynamic_rouge":
        ratio *= random.uniform(_LEAST_SHARE_OF_RATIO, 1)
    count = 0 if strategy == "none" else min(total, max(1, math.floor(total * ratio + 1e-9)))
    if strategy == "lead" or count in (0, total):
        return list(range(count))
    if strategy == "random":
        return sorted(random.permutation(total)[:count].tolist())
    document = Counter(word for sentence in sentences for word in sentence.elements())
    size = document.total()

    def rouge(numbers: Sequence[int]) -> float:
        """ROUGE-1 F against the rest. The two lengths add up to the document's."""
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
    """Of `length` tokens, how many are hidden, and in how many spans."""
    hidden = min(max(round(length * density), 1), max(length - 1, 0))
    return hidden, min(max(round(hidden / mean_span), 1), hidden, length - hidden)


def choose_spans(
    length: int, density: float, mean_span: float, random: np.random.RandomState
) -> list[tuple[int, int]]:
    """(start, end) of each. The text begins with a kept stretch and ends with a hidden one."""
    hidden, spans = span_counts(length, density, mean_span)
    if not spans:
        return []

    def pieces(total: int) -> list[int]:
        cuts = np.sort(random.permutation(total - 1)[: spans - 1]) + 1
        return np.diff([0, *cuts, total]).tolist()

    alternating = itertools.chain(*zip(pieces(length - hidden), pieces(hidden), strict=True))
    bounds = list(itertools.accumulate(alternating))
    return list(zip(bounds[::2], bounds[1::2], strict=True))
