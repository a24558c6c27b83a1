"""Continues a prompt with any decoder and any search. B batch, T time."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.shapes import padded_to
from seqsmith.model_fns.decoding.config import DecodeConfig
from seqsmith.model_fns.decoding.loop import Decoded, Decoder
from seqsmith.model_fns.decoding.rules import NEG_INF, NO_TOKEN, Frame
from seqsmith.model_fns.decoding.search import generate_candidates


class _State(NamedTuple):
    prompt: tf.Tensor  # [B, T]
    inner: Any


class _Prompted:
    """A `Decoder` that forces the prompt, then allows `min_new` to `max_new` more tokens."""

    def __init__(self, inner: Decoder, prompt: tf.Tensor, min_new: int, max_new: int) -> None:
        self._inner, self._min_new, self._max_new = inner, min_new, max_new
        self.state = _State(prompt, inner.state)

    def reserve(self, state: _State, tokens: tf.Tensor | int) -> _State:
        return state._replace(inner=self._inner.reserve(state.inner, tokens))

    def follow(self, state: _State, t: tf.Tensor, parents: tf.Tensor) -> _State:
        return state._replace(inner=self._inner.follow(state.inner, t, parents))

    def step(self, state: _State, t: tf.Tensor, previous: tf.Tensor) -> tuple[tf.Tensor, _State]:
        logits, inner = self._inner.step(state.inner, t, previous)
        num_new = (t - _lengths(state.prompt))[:, None, None]
        ids = tf.range(logits.shape[-1])
        prompt_id = tf.gather(state.prompt, t, axis=1)
        is_forced = tf.equal(ids, tf.where(num_new < 0, prompt_id[:, None, None], EOS))
        must_force = (num_new < 0) | (num_new >= self._max_new)
        is_allowed = tf.where(must_force, is_forced, ~is_forced | (num_new >= self._min_new))
        return tf.where(is_allowed, logits, NEG_INF), state._replace(inner=inner)


def _lengths(prompt: tf.Tensor) -> tf.Tensor:
    return tf.math.count_nonzero(prompt, 1, dtype=tf.int32)


def continue_prompt(
    context: Context,
    decoder: Decoder,
    prompt: tf.Tensor,
    config: DecodeConfig,
    *,
    most: int,
    length: int,
) -> Decoded:
    """Returns the N candidates that follow the prompt, [B, N, most], and their scores, [B, N].

    `prompt` is [B, T]. `length` limits the prompt and the new tokens together.
    """
    prompted = _Prompted(decoder, padded_to(prompt, length), config.min_decode_len, most)
    first = _lengths(prompt)
    nothing = tf.zeros_like(first)[:, None] + NO_TOKEN
    frame = Frame(nothing, first, tf.minimum(first + most, length) - 1)
    config = dataclasses.replace(config, min_decode_len=0)
    whole = generate_candidates(context, prompted, config, frame, length)
    padded = tf.pad(whole.ids, [[0, 0], [0, 0], [0, most]])
    ids = tf.gather(padded, first[:, None] + tf.range(most), axis=2, batch_dims=1)
    return Decoded(ids, whole.scores)
