"""Cuts a corpus into blocks, which each row of a batch reads in order."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from seqsmith.data.lazy_tensorflow import tf

STREAM_START = "stream_start"
"""bool [batch]: this block does not follow the one that its row had in the batch before."""


@dataclass(frozen=True)
class Stream:
    """How a task reads its rows as one corpus. Each feature has one value for each token.

    Attributes:
        block: Tokens in a block.
        parts: Evaluation reads the corpus as this many streams, whatever its batch size.
    """

    block: int
    parts: int


class Places(NamedTuple):
    """Where each row of a batch reads. All three tensors have the shape [batch]."""

    blocks: tf.Tensor
    starts: tf.Tensor  # Whether the block does not follow the row's previous one.
    real: tf.Tensor  # False for a filler row.


def cut(rows: Iterable[Mapping[str, Sequence[Any]]], block: int) -> Iterator[dict[str, list[Any]]]:
    """Concatenates the rows' values and yields blocks of them. The last is padded with zeros."""
    waiting: dict[str, list[Any]] = {}
    for row in rows:
        for name, values in row.items():
            waiting.setdefault(name, []).extend(values)
        whole = min(map(len, waiting.values())) // block * block
        for start in range(0, whole, block):
            yield {name: values[start : start + block] for name, values in waiting.items()}
        for values in waiting.values():
            del values[:whole]
    if any(waiting.values()):
        yield {name: values + [0] * (block - len(values)) for name, values in waiting.items()}


def training_places(step: tf.Tensor, rows: int, count: int) -> Places:
    """Returns the blocks of a step. Rows start evenly spaced over `count` blocks, and wrap."""
    blocks = (tf.range(rows, dtype=tf.int64) * count // rows + step) % count
    return Places(blocks, tf.equal(blocks, 0) | tf.equal(step, 0), tf.ones([rows], tf.bool))


def ordered_steps(rows: int, count: int, parts: int) -> int:
    """Returns the number of batches in one pass of `ordered_places`."""
    parts = min(parts, count)
    return math.ceil(parts / rows) * math.ceil(count / parts)


def ordered_places(step: tf.Tensor, rows: int, count: int, parts: int) -> Places:
    """Returns the blocks of a step, in a pass that reads `rows` parts at a time to their ends."""
    parts = min(parts, count)
    longest = math.ceil(count / parts)
    part = step // longest * rows + tf.range(rows, dtype=tf.int64)
    turn = step % longest
    blocks = part * count // parts + turn
    real = (part < parts) & (blocks < (part + 1) * count // parts)
    return Places(tf.minimum(blocks, count - 1), tf.fill([rows], tf.equal(turn, 0)), real)
