"""A corpus as one long stream, cut into blocks that the rows of a batch read in order."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

STREAM_START = "stream_start"
"""bool [batch]: this block does not follow the one that its row had in the batch before."""


@dataclass(frozen=True)
class Stream:
    """Declared by a task whose rows run on. Each feature of a row has one value for each token.

    Attributes:
        block: Tokens in a block.
        parts: Evaluation reads the corpus as this many streams, whatever its batch size.
    """

    block: int
    parts: int


class Places(NamedTuple):
    """For each row of a batch: its block's number, whether it starts anew, whether it counts."""

    blocks: tf.Tensor
    starts: tf.Tensor
    real: tf.Tensor


def cut(rows: Iterable[Mapping[str, Sequence[Any]]], block: int) -> Iterator[dict[str, list[Any]]]:
    """The rows' values, joined and cut into blocks. Zeros complete the last."""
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
    """The rows start evenly spread over `count` blocks, and each goes round and round them all."""
    blocks = (tf.range(rows, dtype=tf.int64) * count // rows + step) % count
    return Places(blocks, tf.equal(blocks, 0) | tf.equal(step, 0), tf.ones([rows], tf.bool))


def ordered_steps(rows: int, count: int, parts: int) -> int:
    """Batches in one pass of `ordered_places`."""
    parts = min(parts, count)
    return math.ceil(parts / rows) * math.ceil(count / parts)


def ordered_places(step: tf.Tensor, rows: int, count: int, parts: int) -> Places:
    """Every block once: the first `rows` parts side by side to their ends, then the next ones."""
    parts = min(parts, count)
    longest = math.ceil(count / parts)
    part, turn = step // longest * rows + tf.range(rows, dtype=tf.int64), step % longest
    blocks = part * count // parts + turn
    real = (part < parts) & (blocks < (part + 1) * count // parts)
    return Places(tf.minimum(blocks, count - 1), tf.fill([rows], tf.equal(turn, 0)), real)
