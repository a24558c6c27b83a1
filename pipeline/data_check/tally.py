"""One pass over a file. All that is kept of a row is two hashes."""

import array
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.row import Row
from seqsmith.model_fns.tasks.labels import MAX_LABELS
from seqsmith.pipeline.data_check.fields import Fields, digest, is_empty
from seqsmith.pipeline.data_check.lengths import Ruler

PLACES_SHOWN = 3
UNKNOWN = "unknown tokens"
_LONGEST_LABEL = 200
_PERCENTILES = (50, 90, 95, 99)
_FINDING_OF = {
    "inputs truncated": "inputs_truncated",
    "documents cut short": "inputs_truncated",
    "targets truncated": "targets_truncated",
    UNKNOWN: "with_unknown_tokens",
}


@dataclass
class Finding:
    """How many rows have one fault, and where the first few are."""

    rows: int = 0
    places: list[str] = field(default_factory=list)

    def add(self, place: str) -> None:
        self.rows += 1
        if len(self.places) < PLACES_SHOWN:
            self.places.append(place)

    def summary(self, of: int) -> dict[str, Any]:
        return {"rows": self.rows, "rate": self.rows / of, "places": self.places}


class Tally:
    """What the rows so far hold.

    Attributes:
        counts: [part, whole] of each rate that training logs.
        input_keys: A hash of each row's inputs; 0 if they are empty or the row is unreadable.
        row_keys: The same of its inputs and its target.
    """

    def __init__(self, ruler: Ruler) -> None:
        self._ruler = ruler
        self.rows = 0
        self.findings: dict[str, Finding] = defaultdict(Finding)
        self.lengths: dict[str, Counter[int]] = defaultdict(Counter)
        self.counts: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        self.labels: Counter[str] = Counter()
        self.values = {"min": math.inf, "max": -math.inf, "mean": 0.0}
        self.value_count = 0
        self.input_keys, self.row_keys = array.array("Q"), array.array("Q")

    def add(self, row: Row) -> None:
        self.rows += 1
        self.input_keys.append(0)
        self.row_keys.append(0)
        faults = {f"{name}_empty" for name in self._ruler.columns.blank(row)}
        try:
            fields = self._ruler.columns.read(row)
            faults |= self._add_fields(fields)
            faults |= self._add_lengths(row, fields)
        except InputError as error:
            self.findings["unusable"].add(str(error))
        for fault in faults:
            self.findings[fault].add(row.place)

    def add_malformed(self, errors: Iterable[str]) -> None:
        """Rows that the reader could not make out. They have no hashes."""
        for error in errors:
            self.rows += 1
            self.findings["unusable"].add(error)

    def _add_fields(self, fields: Fields) -> set[str]:
        columns, (inputs, target) = self._ruler.columns, fields
        if not all(map(is_empty, inputs)):
            self.input_keys[-1], self.row_keys[-1] = digest(*inputs), digest(*inputs, target)
        if isinstance(target, float):
            self.value_count += 1
            mean = self.values["mean"]
            self.values = {
                "min": min(self.values["min"], target),
                "max": max(self.values["max"], target),
                "mean": mean + (target - mean) / self.value_count,
            }
        elif isinstance(target, str) and columns.target_kind == "label":
            label = target[:_LONGEST_LABEL]
            # A column of texts, named by mistake, must not fill the memory.
            if len(self.labels) <= MAX_LABELS or label in self.labels:
                self.labels[label] += 1
        faults = {
            "inputs_empty": any(map(is_empty, inputs)),
            "targets_empty": is_empty(target),
            "targets_equal_inputs": columns.target_kind == "text" and target == inputs[0],
        }
        return {name for name, is_so in faults.items() if is_so}

    def _add_lengths(self, row: Row, fields: Fields) -> set[str]:
        lengths = self._ruler.lengths(fields)
        for name, length in lengths.items():
            self.lengths[name][length] += 1
        counts = self._ruler.counts(row, lengths)
        for label, (part, whole) in counts.items():
            self.counts[label][0] += part
            self.counts[label][1] += whole
        return {name for label, name in _FINDING_OF.items() if counts.get(label, [0])[0]}


def spread(histogram: Counter[int]) -> dict[str, float]:
    """Each percentile is the least length that so many rows do not exceed."""
    lengths, rows = np.array(sorted(histogram.items())).T
    below = np.cumsum(rows)
    at = {f"p{p}": int(lengths[np.searchsorted(100 * below, p * below[-1])]) for p in _PERCENTILES}
    mean = round(float(lengths @ rows / below[-1]), 1)
    return {"min": int(lengths[0]), "mean": mean, **at, "max": int(lengths[-1])}
