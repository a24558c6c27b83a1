"""Compares an exported model's predictions with those of its original."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Result = Mapping[str, Any]


def agreement(originals: Sequence[Result], exported: Sequence[Result]) -> dict[str, Any]:
    """Returns how many rows are the same but for their numbers, and how far those numbers differ.

    Numbers are probabilities, scores and embeddings. They are compared where the rest is the same,
    since the scores of two different texts say nothing about each other.
    """
    pairs = [pair for pair in zip(originals, exported, strict=True) if "skipped" not in pair[0]]
    same, differences = 0, []
    for pair in pairs:
        first, second = (list(_leaves(result)) for result in pair)
        if _without_numbers(first) == _without_numbers(second):
            same += 1
            numbers = zip(first, second, strict=True)
            differences += [abs(a - b) for a, b in numbers if isinstance(a, float)]
    return {
        "rows": len(pairs),
        "same_predictions": same,
        "mean_difference": statistics.fmean(differences) if differences else None,
        "largest_difference": max(differences, default=None),
    }


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _without_numbers(leaves: Sequence[Any]) -> list[Any]:
    return [None if isinstance(leaf, float) else leaf for leaf in leaves]
