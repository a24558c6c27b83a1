"""Greedy decoding, sampling and beam search, in the graph. B batch, K beams, T time, V vocab."""

import functools
from typing import Any, NamedTuple

import tensorflow as tf

from seqsmith.data.vocabulary import EOS, PAD
from seqsmith.model_fns.core.context import Context, on_tpu
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.decoding.config import MAX_LENGTH, DecodeConfig
from seqsmith.model_fns.decoding.loop import Decoded, Decoder, Search, run_shrinking, run_static

__all__ = ["MAX_LENGTH", "NEG_INF", "DecodeConfig", "generate"]

NEG_INF = -1e30
_LENGTH_LIMIT_PENALTY = -1000.0


def generate(context: Context, decoder: Decoder, config: DecodeConfig, length: int) -> Decoded:
    """Generates at most `length` tokens for each row, and stops once no result can change."""
    rows = shape_of(tf.nest.flatten(decoder.state)[0])[0]
    if config.beam_size > 1:
        search = _beam_search(decoder, config, rows, length)
    else:
        search = _greedy_or_sampling(context, decoder, config, rows, length)
    run = run_static if on_tpu(context) else run_shrinking
    return run(decoder, search, length)


def _suppress_early_eos(log_probs: tf.Tensor, t: tf.Tensor, config: DecodeConfig) -> tf.Tensor:
    if not config.min_decode_len:
        return log_probs
    too_early = tf.cast(t < config.min_decode_len, tf.float32)
    return log_probs + too_early * tf.one_hot(EOS, log_probs.shape[-1], NEG_INF, 0.0)


def _write_token(ids: tf.Tensor, t: tf.Tensor, latest: tf.Tensor) -> tf.Tensor:
    """Returns `ids`, [..., T], with `latest`, [...], written at time t."""
    return tf.where(tf.equal(tf.range(ids.shape[-1]), t), latest[..., None], ids)


class _Path(NamedTuple):
    ids: tf.Tensor  # [B, T]
    latest: tf.Tensor
    log_prob: tf.Tensor
    ended: tf.Tensor
    rows: tf.Tensor  # Each row's index in the original batch


def _greedy_or_sampling(
    context: Context, decoder: Decoder, config: DecodeConfig, rows: Any, length: int
) -> Search:
    def advance(t: tf.Tensor, path: _Path, state: Any) -> tuple[_Path, Any]:
        logits, state = decoder.step(state, t, path.latest[:, None])
        log_probs = tf.nn.log_softmax(tf.squeeze(logits, 1))
        scores = _suppress_early_eos(log_probs, t, config)
        if config.temperature:
            noise = context.uniform([rows, logits.shape[-1]], "sampling", draw=t)
            if not on_tpu(context):
                noise = tf.gather(noise, path.rows)
            # The largest logit after Gumbel noise is a sample from the softmax.
            scores = sampling_logits(scores, config) - tf.math.log(-tf.math.log(noise))
        token = tf.where(path.ended, PAD, tf.argmax(scores, -1, tf.int32))
        log_prob = tf.where(path.ended, 0.0, tf.gather(log_probs, token, batch_dims=1))
        ended = path.ended | tf.equal(token, EOS)
        ids = _write_token(path.ids, t, token)
        return _Path(ids, token, path.log_prob + log_prob, ended, path.rows), state

    start = _Path(
        tf.zeros([rows, length], tf.int32),
        tf.zeros([rows], tf.int32),
        tf.zeros([rows]),
        tf.zeros([rows], tf.bool),
        tf.range(rows),
    )
    return Search(start, advance, lambda p: ~p.ended, lambda p: Decoded(p.ids, p.log_prob))


def sampling_logits(logits: tf.Tensor, config: DecodeConfig) -> tf.Tensor:
    """Applies temperature, then top-k, then top-p to logits, [B, V]."""
    logits = (logits - tf.reduce_max(logits, -1, keepdims=True)) / config.temperature
    if not config.top_k and not 0 < config.top_p < 1:
        return logits
    size = logits.shape[-1]
    ranked = tf.math.top_k(logits, min(config.top_k or size, size)).values
    if config.top_p:
        mass_before = tf.cumsum(tf.nn.softmax(ranked), -1, exclusive=True)
        ranked = tf.where(mass_before < config.top_p, ranked, 0.0)
    return tf.where(logits < tf.reduce_min(ranked, -1, keepdims=True), NEG_INF, logits)


class _Beams(NamedTuple):
    ids: tf.Tensor  # [B, K, T], likeliest first, none ended
    latest: tf.Tensor  # [B, K]
    log_probs: tf.Tensor  # [B, K]
    best_ids: tf.Tensor  # [B, T], the best ended hypothesis
    best_score: tf.Tensor  # [B]


def _beam_search(decoder: Decoder, config: DecodeConfig, rows: Any, length: int) -> Search:
    """Returns PEGASUS's beam search, which keeps K of the 2K likeliest extensions alive."""
    size = config.beam_size
    gather = functools.partial(tf.gather, batch_dims=1)

    def penalty(tokens: Any) -> tf.Tensor:
        ratio = (config.beam_start + tf.cast(tokens, tf.float32)) / (config.beam_start + 1)
        return ratio**config.beam_alpha

    def advance(t: tf.Tensor, beams: _Beams, state: Any) -> tuple[_Beams, Any]:
        logits, state = decoder.step(state, t, beams.latest)
        vocab_size = logits.shape[-1]
        token_log_probs = _suppress_early_eos(tf.nn.log_softmax(logits), t, config)
        extended = tf.reshape(token_log_probs + beams.log_probs[..., None], [-1, size * vocab_size])
        log_probs, flat = tf.math.top_k(extended, 2 * size)
        parents, tokens = flat // vocab_size, flat % vocab_size
        ids = _write_token(gather(beams.ids, parents), t, tokens)
        ended = tf.equal(tokens, EOS)

        bad_length = (t + 1 < config.beam_min) | ((t + 1 > config.beam_max) & (config.beam_max > 0))
        scores = log_probs / penalty(t + 1) + tf.where(bad_length, _LENGTH_LIMIT_PENALTY, 0.0)
        scores = tf.where(ended & (log_probs > NEG_INF / 2), scores, NEG_INF)
        top_score = tf.reduce_max(scores, 1)
        top_ids = gather(ids, tf.argmax(scores, 1, tf.int32))
        best_ids = tf.where((top_score > beams.best_score)[:, None], top_ids, beams.best_ids)

        alive, kept = tf.math.top_k(tf.where(ended, 4 * NEG_INF, log_probs), size)
        best_score = tf.maximum(top_score, beams.best_score)
        beams = _Beams(gather(ids, kept), gather(tokens, kept), alive, best_ids, best_score)
        return beams, decoder.follow(state, t, gather(parents, kept))

    def can_improve(beams: _Beams) -> tf.Tensor:
        # A log-probability only falls and the penalty only grows, so this bound is exact.
        return beams.log_probs[:, 0] / penalty(length) > beams.best_score

    def result(beams: _Beams) -> Decoded:
        ended = beams.best_score > NEG_INF
        return Decoded(
            tf.where(ended[:, None], beams.best_ids, beams.ids[:, 0]),
            tf.where(ended, beams.best_score, beams.log_probs[:, 0] / penalty(length)),
        )

    start = _Beams(
        tf.zeros([rows, size, length], tf.int32),
        tf.zeros([rows, size], tf.int32),
        tf.tile([[0.0] + [NEG_INF] * (size - 1)], [rows, 1]),
        tf.zeros([rows, length], tf.int32),
        tf.fill([rows], NEG_INF),
    )
    return Search(start, advance, can_improve, result)
