"""Counts how often each class is taken for each other, for the report's confusion matrix."""

import collections
from typing import Any

from seqsmith.model_fns.tasks.base import Verdict

_MAX_CLASSES = 50


class Confusion:
    """Counts the verdicts of a task whose rows have one class each, and ignores any others."""

    def __init__(self) -> None:
        self._classes: tuple[str, ...] = ()
        self._counts: collections.Counter[tuple[str, str]] = collections.Counter()

    def add(self, verdict: Verdict) -> None:
        if verdict.classes:
            self._classes = verdict.classes
            self._counts[verdict.truth, verdict.predicted] += 1

    def matrix(self) -> dict[str, Any] | None:
        """Returns the commonest classes as `labels`, and their `counts` by [true][predicted].

        `omitted` is the number of rows that involve any other class.
        """
        if not self._counts:
            return None
        uses: collections.Counter[str] = collections.Counter()
        for pair, rows in self._counts.items():
            for name in pair:
                uses[name] += rows
        shown = dict(uses.most_common(_MAX_CLASSES))
        labels = [name for name in self._classes if name in shown]
        counts = [[self._counts[truth, predicted] for predicted in labels] for truth in labels]
        omitted = self._counts.total() - sum(map(sum, counts))
        return {"labels": labels, "counts": counts, "omitted": omitted}
