"""The decoding loop, which runs a search over a model. B batch, K beams, T time, V vocabulary."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.shapes import shape_of

# Growing the cache and dropping rows both copy the state, so neither is done at every token.
_CHUNK_TOKENS = 16
_FINISHED_FRACTION_TO_SHRINK = 0.25


class Decoder(Protocol):
    """A model that computes next-token logits. Every tensor of its state has B as first axis."""

    state: Any

    def reserve(self, state: Any, tokens: tf.Tensor | int) -> Any:
        """Returns the state with capacity for `tokens` tokens."""

    def step(self, state: Any, t: tf.Tensor, previous: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """Returns the logits, [B, K, V], and the next state, from the ids at t - 1, [B, K]."""

    def follow(self, state: Any, t: tf.Tensor, parents: tf.Tensor) -> Any:
        """Returns the state in which each beam has the history of its parent, [B, K]."""


class Decoded(NamedTuple):
    """The generated `ids`, int32 [..., T] with zeros after end-of-sequence, and their `scores`.

    A score, float32 [...], is a log-probability. Beam search divides it by the length penalty.
    """

    ids: tf.Tensor
    scores: tf.Tensor


class Search(NamedTuple):
    """A way to choose tokens. Every tensor of its hypotheses has B as first axis.

    Attributes:
        start: The hypotheses before the first token.
        advance: Maps (t, hypotheses, decoder state) to the next hypotheses and decoder state.
        unfinished: Returns bool [B]. Advancing a finished row must not change its result.
    """

    start: Any
    advance: Callable[[tf.Tensor, Any, Any], tuple[Any, Any]]
    unfinished: Callable[[Any], tf.Tensor]
    result: Callable[[Any], Decoded]


def run_static(decoder: Decoder, search: Search, length: int) -> Decoded:
    """Decodes with every row and a full-length cache throughout, as a TPU requires."""
    state = decoder.reserve(decoder.state, length)
    return search.result(_advance(search, tf.constant(0), search.start, state, length, 0)[1])


def run_shrinking(decoder: Decoder, search: Search, length: int) -> Decoded:
    """Decodes while dropping finished rows from the batch and growing the cache as needed."""

    def run_and_shrink(
        t: tf.Tensor, results: Decoded, rows: tf.Tensor, *active: Any
    ) -> tuple[Any, ...]:
        shrink_at = tf.cast(tf.size(rows), tf.float32) * (1 - _FINISHED_FRACTION_TO_SHRINK)

        def run_chunk(t: tf.Tensor, hypotheses: Any, state: Any) -> tuple[Any, ...]:
            until = tf.minimum(t + _CHUNK_TOKENS - t % _CHUNK_TOKENS, length)
            return _advance(search, t, hypotheses, decoder.reserve(state, until), until, shrink_at)

        t, hypotheses, state = tf.while_loop(
            functools.partial(_goes_on, search, length, shrink_at),
            run_chunk,
            (t, *active),
            shape_invariants=(t.shape, *shapes[1:]),
        )
        results = tf.nest.map_structure(
            lambda whole, part: tf.tensor_scatter_nd_update(whole, rows[:, None], part),
            results,
            search.result(hypotheses),
        )
        kept = tf.where(search.unfinished(hypotheses) & (t < length))[:, 0]
        active = (rows, hypotheses, state)
        return t, results, *tf.nest.map_structure(lambda x: tf.gather(x, kept), active)

    results = search.result(search.start)
    active = (tf.range(shape_of(results.ids)[0]), search.start, decoder.state)
    # The number of rows changes in the loop, and so does any axis that starts empty.
    shapes = tf.nest.map_structure(
        lambda x: tf.TensorShape([None, *(size or None for size in x.shape[1:])]), active
    )
    return tf.while_loop(
        lambda t, _, rows, *more: tf.size(rows) > 0,
        run_and_shrink,
        (tf.constant(0), results, *active),
        shape_invariants=(tf.TensorShape([]), Decoded(*(x.shape for x in results)), *shapes),
    )[1]


def _advance(
    search: Search, t: tf.Tensor, hypotheses: Any, state: Any, until: Any, shrink_at: Any
) -> tuple[tf.Tensor, Any, Any]:
    """Decodes up to time `until`, while more than `shrink_at` rows are unfinished."""
    initial = (hypotheses, state)

    def body(t: tf.Tensor, *active: Any) -> tuple[Any, ...]:
        return t + 1, *tf.nest.map_structure(_set_shape_like, search.advance(t, *active), initial)

    goes_on = functools.partial(_goes_on, search, until, shrink_at)
    return tuple(tf.while_loop(goes_on, body, (t, *initial)))


def _goes_on(
    search: Search, until: Any, shrink_at: Any, t: tf.Tensor, hypotheses: Any, _: Any
) -> tf.Tensor:
    unfinished = tf.reduce_sum(tf.cast(search.unfinished(hypotheses), tf.float32))
    return (t < until) & (unfinished > shrink_at)


def _set_shape_like(x: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    x.set_shape(other.shape)
    return x
