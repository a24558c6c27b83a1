"""Predicting rows of like length together, and giving the results back in the rows' order."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import tensorflow as tf

from seqsmith.data.examples import Examples
from seqsmith.data.formats.records import serialized_records

Result = TypeVar("Result")

# Bounds the results that wait in memory for an earlier row's.
_BATCHES_SORTED_TOGETHER = 64


def by_length(records: Iterable[bytes], batch_size: int) -> Iterator[tuple[int, bytes]]:
    """(index, record) pairs, such that each `batch_size` in a row are of like length."""
    numbered = enumerate(records)
    while window := list(itertools.islice(numbered, batch_size * _BATCHES_SORTED_TOGETHER)):
        window.sort(key=lambda pair: -len(pair[1]))
        batches = [window[i : i + batch_size] for i in range(0, len(window), batch_size)]
        # The batch with the earliest row goes first, so that results start at once.
        batches.sort(key=lambda batch: (len(batch) < batch_size, min(batch)[0]))
        yield from itertools.chain.from_iterable(batches)


def sorted_copy(examples: Examples, batch_size: int, folder: str) -> tuple[Examples, list[int]]:
    """The examples written `by_length` into `folder`, and the index that each had before."""
    copy, indices = dataclasses.replace(examples, folder=folder), []
    (source,), (target,) = examples.paths, copy.paths
    with tf.io.TFRecordWriter(target) as writer:
        for index, record in by_length(serialized_records(source), batch_size):
            writer.write(record)
            indices.append(index)
    return copy, indices


def in_order(indices: Iterable[int], results: Iterable[Result]) -> Iterator[Result]:
    """Yields the result of index 0, then of 1 and so on, each as soon as it is there."""
    waiting, wanted = {}, 0
    for result, index in zip(results, indices, strict=True):
        waiting[index] = result
        while wanted in waiting:
            yield waiting.pop(wanted)
            wanted += 1
