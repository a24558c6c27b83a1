"""Groups examples into the batches that ONNX Runtime runs fastest, and pads them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from seqsmith.data.features import EXAMPLE_INDEX, Feature
from seqsmith.model_fns.networks.grouping import TOKENS_AT_ONCE

Arrays = dict[str, np.ndarray]


def by_tokens(rows: Iterable[Arrays], most_rows: int | None) -> Iterator[list[Arrays]]:
    """Groups rows, in order, until a group padded to its longest row has enough tokens."""
    group, longest = [], 0
    for row in rows:
        group.append(row)
        longest = max(longest, *map(len, row.values()))
        if len(group) == most_rows or len(group) * longest >= TOKENS_AT_ONCE:
            yield group
            group, longest = [], 0
    if group:
        yield group


def decoding_sizes(count: int, size: int, workers: int, *, streams: bool) -> list[int]:
    """Returns the rows in each batch. The last batches share their rows among all workers.

    If the results are shown as they come, which `streams` says, the first row goes ahead alone.
    """
    last = count % (size * workers)
    shares = [len(range(worker, last, workers)) for worker in range(workers)]
    sizes = [size] * ((count - last) // size) + shares
    if streams:
        sizes[:1] = [1, sizes[0] - 1]
    return [rows for rows in sizes if rows]


def stacked(
    groups: Iterable[Sequence[Arrays]], features: Mapping[str, Feature]
) -> Iterator[Arrays]:
    """Yields each group as a batch, with the index of each of its examples."""
    start = 0
    for group in groups:
        batch = {name: _stack([row[name] for row in group], f) for name, f in features.items()}
        yield batch | {EXAMPLE_INDEX: np.arange(start, start + len(group), dtype=np.int64)}
        start += len(group)


def _stack(rows: Sequence[np.ndarray], feature: Feature) -> np.ndarray:
    """Returns one feature of the rows, padded to the longest."""
    shape = (max(1, *map(len, rows)),) if feature.padded else feature.shape
    dtype = np.int64 if feature.dtype == "int32" else np.float32
    flat = np.zeros([len(rows), math.prod(shape)], dtype)
    for target, row in zip(flat, rows, strict=True):
        target[: len(row)] = row
    return flat.reshape(len(rows), *shape)
