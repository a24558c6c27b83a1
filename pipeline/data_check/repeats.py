"""Rows that repeat an earlier one, or one of another file, found from their hashes."""

import array
import itertools
from collections.abc import Iterable

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, read_rows, source_name
from seqsmith.pipeline.data_check.fields import Columns, digest, is_empty
from seqsmith.pipeline.data_check.tally import PLACES_SHOWN, Finding, Tally


def repeats(tally: Tally, data: Data) -> dict[str, Finding]:
    """`duplicates` repeat a whole row. `conflicting_targets` give known inputs a new target."""
    rows, inputs = (np.frombuffer(keys, np.uint64) for keys in (tally.row_keys, tally.input_keys))
    is_duplicate = _is_repeat(rows)
    kinds = {
        "duplicates": (rows, is_duplicate),
        "conflicting_targets": (inputs, _is_repeat(inputs) & ~is_duplicate),
    }
    return {name: _finding(keys, is_so, data, keys, data) for name, (keys, is_so) in kinds.items()}


def overlap(tally: Tally, data: Data, columns: Columns, eval_data: Data) -> tuple[int, Finding]:
    """The number of rows in `eval_data`, and those whose inputs are in `data` too."""
    hashes = array.array("Q")
    for row in read_rows(eval_data):
        try:
            inputs = columns.kind.read_inputs(row, columns.config.data)
        except InputError as error:
            raise InputError(f"{error} Check that file by itself, as --data.") from None
        hashes.append(0 if all(map(is_empty, inputs)) else digest(*inputs))
    if not hashes:
        raise InputError(f"There are no rows in {source_name(eval_data)}. Check --eval_data.")
    keys, known = (np.frombuffer(x, np.uint64) for x in (hashes, tally.input_keys))
    return len(keys), _finding(keys, np.isin(keys, known) & (keys != 0), eval_data, known, data)


def _is_repeat(keys: np.ndarray) -> np.ndarray:
    is_repeat = keys != 0
    is_repeat[np.unique(keys, return_index=True)[1]] = False
    return is_repeat


def _finding(
    keys: np.ndarray, is_repeat: np.ndarray, data: Data, known: np.ndarray, known_data: Data
) -> Finding:
    shown = np.flatnonzero(is_repeat)[:PLACES_SHOWN].tolist()
    firsts = [int(np.argmax(known == keys[index])) for index in shown]
    here, there = _places(data, shown), _places(known_data, firsts)
    places = [f"{here[a]} repeats {there[b]}" for a, b in zip(shown, firsts, strict=True)]
    return Finding(int(is_repeat.sum()), places)


def _places(data: Data, indices: Iterable[int]) -> dict[int, str]:
    """Reads the start of the file again, since keeping every place would outweigh the hashes."""
    wanted = set(indices)
    rows = itertools.islice(read_rows(data), max(wanted, default=-1) + 1)
    return {index: row.place for index, row in enumerate(rows) if index in wanted}
