"""Sorts rows by length for prediction, and restores the order of the results."""

import array
import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from seqsmith.data.examples import Examples, scratch_for, store_records

Result = TypeVar("Result")

# Bounds the results that wait in memory for an earlier row's.
_BATCHES_SORTED_TOGETHER = 64


def by_length(records: Iterable[bytes], batch_size: int) -> Iterator[tuple[int, bytes]]:
    """Yields (index, record) pairs, ordered so that each batch has rows of similar length."""
    numbered = enumerate(records)
    while window := list(itertools.islice(numbered, batch_size * _BATCHES_SORTED_TOGETHER)):
        window.sort(key=lambda pair: -len(pair[1]))
        # The earliest row goes first, with its batch, so that results start at once.
        batches = [sorted(window[i : i + batch_size]) for i in range(0, len(window), batch_size)]
        batches.sort(key=lambda batch: (len(batch) < batch_size, batch[0][0]))
        yield from itertools.chain.from_iterable(batches)


@contextlib.contextmanager
def sorted_copy(examples: Examples, batch_size: int) -> Iterator[tuple[Examples, Sequence[int]]]:
    """Yields a copy of the examples sorted `by_length`, and the original index of each."""
    indices = array.array("q")

    def sorted_records() -> Iterator[bytes]:
        for index, record in by_length(examples.records(), batch_size):
            indices.append(index)
            yield record

    with scratch_for(spooled=examples.folder is None) as folder:
        held = store_records(sorted_records(), folder)
        yield dataclasses.replace(examples, folder=folder, spool=held), indices


def in_order(indices: Iterable[int], results: Iterable[Result]) -> Iterator[Result]:
    """Yields the results in the order of their indices, each as soon as it is available."""
    waiting, wanted = {}, 0
    for result, index in zip(results, indices, strict=True):
        waiting[index] = result
        while wanted in waiting:
            yield waiting.pop(wanted)
            wanted += 1
