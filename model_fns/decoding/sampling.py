"""Greedy decoding and sampling. B batch, N samples of a row, T time, V vocabulary."""

from __future__ import annotations

from typing import Any, NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import EOS, PAD
from seqsmith.model_fns.core.context import Context, on_tpu
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.decoding.config import DecodeConfig
from seqsmith.model_fns.decoding.loop import Decoded, Decoder, Search
from seqsmith.model_fns.decoding.rules import NEG_INF, Frame, apply_rules, write_token


class _Paths(NamedTuple):
    ids: tf.Tensor  # [B, N, T]
    latest: tf.Tensor  # [B, N]
    log_probs: tf.Tensor  # [B, N], under the model itself, whatever the rules and the temperature
    ended: tf.Tensor  # [B, N]
    rows: tf.Tensor  # [B], each row's index in the original batch
    frame: Frame


def greedy_or_sampling(
    context: Context, decoder: Decoder, config: DecodeConfig, frame: Frame, length: int
) -> Search:
    """Returns the search that extends each of a row's N paths by one token of its own choice."""
    rows, count = shape_of(frame.first)[0], config.candidates

    def advance(t: tf.Tensor, paths: _Paths, state: Any) -> tuple[_Paths, Any]:
        logits, state = decoder.step(state, t, paths.latest)
        log_probs = tf.nn.log_softmax(logits)
        # The repetition penalty depends on a score's sign. Here transformers applies it to logits.
        scores = log_probs if config.repetition_penalty == 1 else logits
        scores = apply_rules(scores, paths.ids, t, paths.frame, config)
        if config.temperature:
            noise = context.uniform([rows, count, logits.shape[-1]], "sampling", draw=t)
            if not on_tpu(context):
                noise = tf.gather(noise, paths.rows)
            # The largest logit after Gumbel noise is a sample from the softmax.
            scores = sampling_logits(scores, config) - tf.math.log(-tf.math.log(noise))
        tokens = tf.where(paths.ended, PAD, tf.argmax(scores, -1, tf.int32))
        gained = tf.where(paths.ended, 0.0, tf.gather(log_probs, tokens, batch_dims=2))
        paths = paths._replace(
            ids=write_token(paths.ids, t, tokens),
            latest=tokens,
            log_probs=paths.log_probs + gained,
            ended=paths.ended | tf.equal(tokens, EOS),
        )
        return paths, state

    def result(paths: _Paths) -> Decoded:
        if count == 1:
            return Decoded(paths.ids, paths.log_probs)
        scores, order = tf.math.top_k(paths.log_probs, count)
        return Decoded(tf.gather(paths.ids, order, batch_dims=1), scores)

    start = _Paths(
        tf.zeros([rows, count, length], tf.int32),
        tf.zeros([rows, count], tf.int32),
        tf.zeros([rows, count]),
        tf.zeros([rows, count], tf.bool),
        tf.range(rows),
        frame,
    )
    return Search(start, advance, lambda paths: ~tf.reduce_all(paths.ended, 1), result)


def sampling_logits(logits: tf.Tensor, config: DecodeConfig) -> tf.Tensor:
    """Applies temperature, then top-k, then top-p to logits, [..., V]."""
    logits = (logits - tf.reduce_max(logits, -1, keepdims=True)) / config.temperature
    if not config.top_k and not 0 < config.top_p < 1:
        return logits
    size = logits.shape[-1]
    ranked = tf.math.top_k(logits, min(config.top_k or size, size)).values
    if config.top_p:
        mass_before = tf.cumsum(tf.nn.softmax(ranked), -1, exclusive=True)
        ranked = tf.where(mass_before < config.top_p, ranked, 0.0)
    return tf.where(logits < tf.reduce_min(ranked, -1, keepdims=True), NEG_INF, logits)
