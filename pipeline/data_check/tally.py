"""Counts a file's faults, lengths and labels in one pass, keeping only two hashes of each row."""

import hashlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, read_rows, skipped_rows, source_name
from seqsmith.data.row import Row
from seqsmith.model_fns.tasks.columns import Content
from seqsmith.model_fns.tasks.labels import MAX_LABELS
from seqsmith.pipeline.data_check.rows import CLASS_KINDS, RowInspector, TargetValue

_PLACES_SHOWN = 3
UNKNOWN = "unknown tokens"
_LONGEST_LABEL = 200
_FINDING_OF = {
    "inputs truncated": "inputs_truncated",
    "documents cut short": "inputs_truncated",
    "questions truncated": "inputs_truncated",
    "targets truncated": "targets_truncated",
    UNKNOWN: "with_unknown_tokens",
}


@dataclass
class Finding:
    """Counts the rows that have one fault, and keeps the places of the first few."""

    rows: int = 0
    places: list[str] = field(default_factory=list)

    def add(self, place: str) -> None:
        self.rows += 1
        if len(self.places) < _PLACES_SHOWN:
            self.places.append(place)

    def summary(self, of: int) -> dict[str, Any]:
        return {"rows": self.rows, "rate": self.rows / of, "places": self.places}


class Tally:
    """Reads all of `data`, and holds what it found.

    Attributes:
        lengths: The histograms of the lengths of `inputs` and `targets`.
        counts: The [part, whole] of each rate that training logs.
        values: The range and mean of numeric targets, of which there are `value_count`.
    """

    def __init__(self, inspector: RowInspector, data: Data) -> None:
        self._inspector = inspector
        self._data = data
        self.findings: dict[str, Finding] = defaultdict(Finding)
        self.lengths: dict[str, Counter[int]] = defaultdict(Counter)
        self.counts: dict[str, list[int]] = defaultdict(lambda: [0, 0])
        self.labels: Counter[str] = Counter()
        self.values = {"min": math.inf, "max": -math.inf, "mean": 0.0}
        self.value_count = 0

        hashes = np.fromiter(map(self._add, read_rows(data)), np.dtype((np.uint64, 2)))
        self._input_hashes, row_hashes = hashes.T
        malformed = skipped_rows(data).values()
        for error in malformed:
            self.findings["unusable"].add(error)
        self.rows = len(hashes) + len(malformed)

        is_duplicate = _is_repeat(row_hashes)
        conflicts = _is_repeat(self._input_hashes) & ~is_duplicate
        self.findings["duplicates"] = self._repeats(data, row_hashes, is_duplicate, row_hashes)
        self.findings["conflicting_targets"] = self._repeats(
            data, self._input_hashes, conflicts, self._input_hashes
        )

    def overlap(self, eval_data: Data) -> dict[str, Any]:
        """Returns the number of rows in `eval_data`, and those whose inputs were tallied too."""

        def hash_inputs(row: Row) -> int:
            try:
                return _hash(self._inspector.kind.read_inputs(row, self._inspector.config.data))
            except InputError as error:
                raise InputError(f"{error} Check that file by itself, as --data.") from None

        hashes = np.fromiter(map(hash_inputs, read_rows(eval_data)), np.uint64)
        if not hashes.size:
            raise InputError(f"There are no rows in {source_name(eval_data)}. Check --eval_data.")
        is_shared = np.isin(hashes, self._input_hashes) & (hashes != 0)
        shared = self._repeats(eval_data, hashes, is_shared, self._input_hashes)
        return {"eval_rows": hashes.size, "overlap": shared.summary(hashes.size)}

    def _add(self, row: Row) -> tuple[int, int]:
        """Counts a row. Returns the hashes of its inputs and of all of it, or 0 if unreadable."""
        hashes = 0, 0
        faults = {f"{name}_empty" for name in self._inspector.blank(row)}
        try:
            inputs, target = self._inspector.read(row)
            hashes = _hash(inputs), _hash(inputs, target)
            self._add_target(target)
            if any(map(_is_empty, inputs)):
                faults.add("inputs_empty")
            self._add_characters(inputs, target)
            if _is_empty(target):
                faults.add("targets_empty")
            if self._inspector.target_kind == "text" and target == inputs[0]:
                faults.add("targets_equal_inputs")
            lengths = self._inspector.lengths(inputs, target)
            for name, length in lengths.items():
                self.lengths[name][length] += 1
            for label, (part, whole) in self._inspector.counts(row, lengths).items():
                self.counts[label][0] += part
                self.counts[label][1] += whole
                if part and label in _FINDING_OF:
                    faults.add(_FINDING_OF[label])
        except InputError as error:
            self.findings["unusable"].add(str(error))
        for fault in faults:
            self.findings[fault].add(row.place)
        return hashes

    def _add_target(self, target: TargetValue) -> None:
        if isinstance(target, float):
            self.value_count += 1
            self.values["min"] = min(self.values["min"], target)
            self.values["max"] = max(self.values["max"], target)
            self.values["mean"] += (target - self.values["mean"]) / self.value_count
        elif self._inspector.target_kind in CLASS_KINDS:
            for name in target if isinstance(target, tuple) else [target]:
                label = str(name)[:_LONGEST_LABEL]
                # A column of texts, named by mistake, must not fill the memory.
                if len(self.labels) <= MAX_LABELS or label in self.labels:
                    self.labels[label] += 1

    def _add_characters(self, inputs: Sequence[Content], target: TargetValue) -> None:
        for name, lacking in self._inspector.lacking.items():
            contents = inputs if name == "inputs" else [target]
            lacking.add(" ".join(x for x in contents if isinstance(x, str)))

    def _repeats(
        self, data: Data, hashes: np.ndarray, is_repeat: np.ndarray, tallied: np.ndarray
    ) -> Finding:
        """Reports the marked rows of `data`, each with the first tallied row of the same hash."""
        shown = np.flatnonzero(is_repeat)[:_PLACES_SHOWN].tolist()
        originals = [int(np.argmax(tallied == hashes[index])) for index in shown]
        pairs = zip(_places(data, shown), _places(self._data, originals), strict=True)
        return Finding(int(is_repeat.sum()), [f"{here} repeats {there}" for here, there in pairs])


def _is_empty(content: TargetValue) -> bool:
    return content == () or (isinstance(content, str) and not content.strip())


def _hash(inputs: Sequence[Content], *target: TargetValue) -> int:
    """Returns a 64-bit hash that ignores case and spacing. It is 0 only for empty inputs."""
    if all(map(_is_empty, inputs)):
        return 0
    parts = [*inputs, *target]
    plain = [" ".join(x.casefold().split()) if isinstance(x, str) else x for x in parts]
    return int.from_bytes(hashlib.blake2b(repr(plain).encode(), digest_size=8).digest(), "big") or 1


def _is_repeat(hashes: np.ndarray) -> np.ndarray:
    is_repeat = hashes != 0
    _, first_indices = np.unique(hashes, return_index=True)
    is_repeat[first_indices] = False
    return is_repeat


def _places(data: Data, indices: Sequence[int]) -> list[str]:
    """Returns these rows' places by reading again, since keeping all would take much memory."""
    rows = itertools.islice(read_rows(data), max(indices, default=-1) + 1)
    places = {index: row.place for index, row in enumerate(rows) if index in indices}
    return [places[index] for index in indices]
