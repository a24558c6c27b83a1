"""Continuing a prompt with any decoder and any search. B batch, K beams, T time, V vocabulary."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.shapes import padded_to
from seqsmith.model_fns.decoding.loop import Decoder
from seqsmith.model_fns.decoding.search import NEVER, DecodeConfig, generate


class _State(NamedTuple):
    prompt: tf.Tensor  # [B, T]
    inner: Any


class _Prompted:
    """Makes each token of the prompt certain, and then the end, once `most` more have come."""

    def __init__(self, inner: Decoder, prompt: tf.Tensor, least: int, most: int) -> None:
        self._inner, self._least, self._most = inner, least, most
        self.state = _State(prompt, inner.state)

    def reserve(self, state: _State, tokens: tf.Tensor | int) -> _State:
        return state._replace(inner=self._inner.reserve(state.inner, tokens))

    def follow(self, state: _State, t: tf.Tensor, parents: tf.Tensor) -> _State:
        return state._replace(inner=self._inner.follow(state.inner, t, parents))

    def step(self, state: _State, t: tf.Tensor, previous: tf.Tensor) -> tuple[tf.Tensor, _State]:
        logits, inner = self._inner.step(state.inner, t, previous)
        written = (t - _lengths(state.prompt))[:, None, None]
        ids, prompted = tf.range(logits.shape[-1]), tf.gather(state.prompt, t, axis=1)
        is_forced = tf.equal(ids, tf.where(written < 0, prompted[:, None, None], EOS))
        must_force = (written < 0) | (written >= self._most)
        is_allowed = tf.where(must_force, is_forced, ~is_forced | (written >= self._least))
        return tf.where(is_allowed, logits, NEVER), state._replace(inner=inner)


def _lengths(prompt: tf.Tensor) -> tf.Tensor:
    return tf.math.count_nonzero(prompt, 1, dtype=tf.int32)


def continued(
    context: Context,
    decoder: Decoder,
    prompt: tf.Tensor,
    config: DecodeConfig,
    *,
    most: int,
    length: int,
) -> dict[str, tf.Tensor]:
    """`ids`, [B, most], are those after the prompt, [B, T]. `length` bounds both together."""
    prompted = _Prompted(decoder, padded_to(prompt, length), config.min_decode_len, most)
    whole = generate(context, prompted, dataclasses.replace(config, min_decode_len=0), length)
    places = _lengths(prompt)[:, None] + tf.range(most)
    ids = tf.gather(padded_to(whole.ids, length + most), places, batch_dims=1)
    return {"ids": ids, "scores": whole.scores}
