"""Carrying an embedding table over to another vocabulary, token by token."""

from collections.abc import Mapping, Sequence

import numpy as np


def match_tokens(old: Sequence[str], new: Sequence[str]) -> list[list[int]]:
    """Returns, for each new token, the ids of the old tokens that spell it."""
    ids = {token: number for number, token in enumerate(old)}
    return [_spell(token, ids) for token in new]


def _spell(token: str, ids: Mapping[str, int]) -> list[int]:
    """Returns the ids of the longest matches from left to right, skipping unknown characters."""
    found = []
    while token:
        length = next((n for n in range(len(token), 0, -1) if token[:n] in ids), 0)
        if length:
            found.append(ids[token[:length]])
        token = token[max(length, 1) :]
    return found


def remap_rows(table: np.ndarray, rows: Sequence[Sequence[int]]) -> np.ndarray:
    """Returns [new V, D] from [old V, D]: the mean of each token's `rows`, or else of all rows."""
    overall = table.mean(0)
    return np.stack([table[list(ids)].mean(0) if ids else overall for ids in rows])
