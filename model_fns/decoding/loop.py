"""The loop that takes a search and a model to the end. B batch, K beams, T time, V vocabulary."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from seqsmith.model_fns.core.shapes import shape_of

# Making room and leaving rows out both copy the model's state, so neither is done at each token.
_TOKENS_RESERVED_AT_ONCE = 16
_SHARE_FINISHED_BEFORE_SHRINKING = 0.25


class Decoder(Protocol):
    """A model that gives the next token's logits. Every tensor of its state starts with [B]."""

    state: Any

    def reserve(self, state: Any, tokens: tf.Tensor | int) -> Any:
        """The state with room for this many tokens."""

    def step(self, state: Any, t: tf.Tensor, previous: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """From the ids at t - 1, [B, K], to logits [B, K, V] and the next state."""

    def follow(self, state: Any, t: tf.Tensor, parents: tf.Tensor) -> Any:
        """The state once each beam has taken over the history of its parent, [B, K]."""


class Decoded(NamedTuple):
    """`ids` is int32 [B, T], zeros after end-of-sequence.

    `scores` is float32 [B]: the model's log-probability of the ids; from beam search, divided by
    the length penalty.
    """

    ids: tf.Tensor
    scores: tf.Tensor


class Search(NamedTuple):
    """A way to choose tokens. Every tensor of its hypotheses starts with [B].

    Attributes:
        start: The hypotheses before the first token.
        advance: (t, hypotheses, the model's state) to the next two.
        unfinished: bool [B]. Advancing a finished row must leave its result alone.
    """

    start: Any
    advance: Callable[[tf.Tensor, Any, Any], tuple[Any, Any]]
    unfinished: Callable[[Any], tf.Tensor]
    result: Callable[[Any], Decoded]


def run_static(decoder: Decoder, search: Search, length: int) -> Decoded:
    """Every row and the whole length throughout, as a TPU needs."""
    state = decoder.reserve(decoder.state, length)
    return search.result(_advance(search, tf.constant(0), search.start, state, length, 0)[1])


def run_shrinking(decoder: Decoder, search: Search, length: int) -> Decoded:
    """Leaves finished rows out, and makes room for tokens as they come."""

    def stretch(t: tf.Tensor, results: Decoded, rows: tf.Tensor, *running: Any) -> tuple[Any, ...]:
        hypotheses, state = running
        until = tf.minimum(t + _TOKENS_RESERVED_AT_ONCE - t % _TOKENS_RESERVED_AT_ONCE, length)
        few = tf.cast(tf.size(rows), tf.float32) * (1 - _SHARE_FINISHED_BEFORE_SHRINKING)
        state = decoder.reserve(state, until)
        t, hypotheses, state = _advance(search, t, hypotheses, state, until, few)
        results = tf.nest.map_structure(
            lambda whole, part: tf.tensor_scatter_nd_update(whole, rows[:, None], part),
            results,
            search.result(hypotheses),
        )
        running, kept = (rows, hypotheses, state), tf.where(search.unfinished(hypotheses))[:, 0]
        running = tf.cond(
            (tf.cast(tf.size(kept), tf.float32) <= few) & (t < length),
            lambda: tf.nest.map_structure(lambda x: tf.gather(x, kept), running),
            lambda: running,
        )
        return t, results, *running

    results = search.result(search.start)
    running = (tf.range(shape_of(results.ids)[0]), search.start, decoder.state)
    # The loop must not assume the number of rows, nor any axis that starts empty.
    shapes = tf.nest.map_structure(
        lambda x: tf.TensorShape([None, *(size or None for size in x.shape[1:])]), running
    )
    return tf.while_loop(
        lambda t, _, rows, *more: (t < length) & (tf.size(rows) > 0),
        stretch,
        (tf.constant(0), results, *running),
        shape_invariants=(tf.TensorShape([]), _shapes(results), *shapes),
    )[1]


def _advance(
    search: Search, t: tf.Tensor, hypotheses: Any, state: Any, until: Any, few: Any
) -> tuple[tf.Tensor, Any, Any]:
    """Goes on up to time `until`, while more than `few` rows are unfinished."""
    shapes = _shapes((hypotheses, state))

    def goes_on(t: tf.Tensor, hypotheses: Any, _: Any) -> tf.Tensor:
        unfinished = tf.reduce_sum(tf.cast(search.unfinished(hypotheses), tf.float32))
        return (t < until) & (unfinished > few)

    def body(t: tf.Tensor, *running: Any) -> tuple[Any, ...]:
        return t + 1, *tf.nest.map_structure(_with_shape, search.advance(t, *running), shapes)

    return tf.while_loop(goes_on, body, (t, hypotheses, state))


def _shapes(tensors: Any) -> Any:
    return tf.nest.map_structure(lambda x: x.shape, tensors)


def _with_shape(x: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    x.set_shape(shape)
    return x
