"""Carrying an embedding table over to another vocabulary, token by token."""

from collections.abc import Mapping, Sequence

import numpy as np


def match_tokens(old: Sequence[str], new: Sequence[str]) -> list[list[int]]:
    """For each new token the old ids that spell it, longest first; its own alone if it has one."""
    ids = {token: number for number, token in enumerate(old)}
    return [_spelling(token, ids) for token in new]


def _spelling(token: str, ids: Mapping[str, int]) -> list[int]:
    found = []
    while token:
        length = next((n for n in range(len(token), 0, -1) if token[:n] in ids), 0)
        found += [ids[token[:length]]] if length else []
        token = token[max(length, 1) :]
    return found


def remapped(table: np.ndarray, rows: Sequence[Sequence[int]]) -> np.ndarray:
    """[old V, D] to [new V, D]: the mean of each entry's rows, or of all rows if it has none."""
    overall = table.mean(0)
    return np.stack([table[list(ids)].mean(0) if ids else overall for ids in rows])
