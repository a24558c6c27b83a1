"""Greedy decoding, sampling and beam search, in the graph. B batch, K beams, T time."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Section, setting
from seqsmith.data.vocabulary import EOS, PAD
from seqsmith.model_fns.core.context import Context, on_tpu
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.decoding.loop import Decoded, Decoder, Search, run_shrinking, run_static

MAX_LENGTH = 65_536
NEVER = -1e30
_OUT_OF_LIMITS = -1000.0


@dataclass(frozen=True, kw_only=True)
class DecodeConfig(Section):
    """How outputs are generated, for `evaluate` and `predict` alike."""

    section = "decode"

    max_decode_len: int | None = setting(
        None, "Most tokens generated. Default: data.max_target_len.", least=1, most=MAX_LENGTH
    )
    min_decode_len: int = setting(0, "Tokens that must come before end-of-sequence.", least=0)
    beam_size: int = setting(1, "1 is greedy, or sampling.", least=1, most=256)
    beam_alpha: float = setting(0.8, "Exponent of the length penalty.", least=0, most=10)
    beam_start: int = setting(5, "Offset of the length penalty.", least=0)
    beam_min: int = setting(0, "A shorter hypothesis loses 1000 points.", least=0)
    beam_max: int = setting(-1, "If above 0, a longer hypothesis loses 1000 points.", least=-1)
    temperature: float = setting(0.0, "Above 0, tokens are sampled.", least=0)
    top_k: int = setting(0, "If above 0, sample among this many likeliest tokens.", least=0)
    top_p: float = setting(
        0.0, "If above 0, sample among the fewest tokens with this mass.", least=0, most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.top_k or self.top_p) and not self.temperature:
            raise InputError("decode.top_k and top_p act on sampling: set decode.temperature=1.")
        if self.temperature and self.beam_size > 1:
            raise InputError(
                f"Sampling and beam search (decode.beam_size {self.beam_size}) exclude each other: "
                "pass --beam_size 1, or set decode.temperature=0."
            )


def generate(context: Context, decoder: Decoder, config: DecodeConfig, length: int) -> Decoded:
    """At most `length` tokens for each row. Stops as soon as no result can change."""
    rows = shape_of(tf.nest.flatten(decoder.state)[0])[0]
    if config.beam_size > 1:
        search = _beam_search(decoder, config, rows, length)
    else:
        search = _one_path(context, decoder, config, rows, length)
    run = run_static if on_tpu(context) else run_shrinking
    return run(decoder, search, length)


def _end_held_back(log_probs: tf.Tensor, t: tf.Tensor, config: DecodeConfig) -> tf.Tensor:
    if not config.min_decode_len:
        return log_probs
    too_early = tf.cast(t < config.min_decode_len, tf.float32)
    return log_probs + too_early * tf.one_hot(EOS, log_probs.shape[-1], NEVER, 0.0)


def _written(ids: tf.Tensor, t: tf.Tensor, latest: tf.Tensor) -> tf.Tensor:
    """`ids`, [..., T], with `latest`, [...], at time t."""
    return tf.where(tf.equal(tf.range(ids.shape[-1]), t), latest[..., None], ids)


class _Path(NamedTuple):
    ids: tf.Tensor  # [B, T]
    latest: tf.Tensor
    log_prob: tf.Tensor
    ended: tf.Tensor
    rows: tf.Tensor  # Each row's place in the batch as it was at the start


def _one_path(
    context: Context, decoder: Decoder, config: DecodeConfig, rows: Any, length: int
) -> Search:
    def advance(t: tf.Tensor, path: _Path, state: Any) -> tuple[_Path, Any]:
        logits, state = decoder.step(state, t, path.latest[:, None])
        log_probs = tf.nn.log_softmax(tf.squeeze(logits, 1))
        preference = _end_held_back(log_probs, t, config)
        if config.temperature:
            noise = context.uniform([rows, logits.shape[-1]], "sampling", draw=t)
            if not on_tpu(context):
                noise = tf.gather(noise, path.rows)
            # The largest logit after Gumbel noise is a sample from the softmax.
            preference = sampling_logits(preference, config) - tf.math.log(-tf.math.log(noise))
        token = tf.where(path.ended, PAD, tf.argmax(preference, -1, tf.int32))
        gain = tf.where(path.ended, 0.0, tf.gather(log_probs, token, batch_dims=1))
        ended, ids = path.ended | tf.equal(token, EOS), _written(path.ids, t, token)
        return _Path(ids, token, path.log_prob + gain, ended, path.rows), state

    start = _Path(
        tf.zeros([rows, length], tf.int32),
        tf.zeros([rows], tf.int32),
        tf.zeros([rows]),
        tf.zeros([rows], tf.bool),
        tf.range(rows),
    )
    return Search(start, advance, lambda p: ~p.ended, lambda p: Decoded(p.ids, p.log_prob))


def sampling_logits(logits: tf.Tensor, config: DecodeConfig) -> tf.Tensor:
    """[B, V] after temperature, then top-k, then top-p."""
    logits = (logits - tf.reduce_max(logits, -1, keepdims=True)) / config.temperature
    if not config.top_k and not 0 < config.top_p < 1:
        return logits
    size = logits.shape[-1]
    ranked = tf.math.top_k(logits, min(config.top_k or size, size)).values
    if config.top_p:
        mass_before = tf.cumsum(tf.nn.softmax(ranked), -1, exclusive=True)
        ranked = tf.where(mass_before < config.top_p, ranked, 0.0)
    return tf.where(logits < tf.reduce_min(ranked, -1, keepdims=True), NEVER, logits)


class _Beams(NamedTuple):
    ids: tf.Tensor  # [B, K, T], likeliest first, none ended
    latest: tf.Tensor  # [B, K]
    log_probs: tf.Tensor  # [B, K]
    best_ids: tf.Tensor  # [B, T], the best ended hypothesis
    best_score: tf.Tensor  # [B]


def _beam_search(decoder: Decoder, config: DecodeConfig, rows: Any, length: int) -> Search:
    """PEGASUS's search: of the 2K likeliest extensions, K go on and the ended ones compete."""
    size = config.beam_size
    pick = functools.partial(tf.gather, batch_dims=1)

    def penalty(tokens: Any) -> tf.Tensor:
        ratio = (config.beam_start + tf.cast(tokens, tf.float32)) / (config.beam_start + 1)
        return ratio**config.beam_alpha

    def advance(t: tf.Tensor, beams: _Beams, state: Any) -> tuple[_Beams, Any]:
        logits, state = decoder.step(state, t, beams.latest)
        vocab_size = logits.shape[-1]
        gains = _end_held_back(tf.nn.log_softmax(logits), t, config)
        extended = tf.reshape(gains + beams.log_probs[..., None], [-1, size * vocab_size])
        log_probs, flat = tf.math.top_k(extended, 2 * size)
        parents, tokens = flat // vocab_size, flat % vocab_size
        ids = _written(pick(beams.ids, parents), t, tokens)
        ended = tf.equal(tokens, EOS)

        outside = (t + 1 < config.beam_min) | ((t + 1 > config.beam_max) & (config.beam_max > 0))
        scores = log_probs / penalty(t + 1) + tf.where(outside, _OUT_OF_LIMITS, 0.0)
        scores = tf.where(ended & (log_probs > NEVER / 2), scores, NEVER)
        top_score, top_ids = tf.reduce_max(scores, 1), pick(ids, tf.argmax(scores, 1, tf.int32))
        best_ids = tf.where((top_score > beams.best_score)[:, None], top_ids, beams.best_ids)

        alive, kept = tf.math.top_k(tf.where(ended, 4 * NEVER, log_probs), size)
        best_score = tf.maximum(top_score, beams.best_score)
        beams = _Beams(pick(ids, kept), pick(tokens, kept), alive, best_ids, best_score)
        return beams, decoder.follow(state, t, pick(parents, kept))

    def can_improve(beams: _Beams) -> tf.Tensor:
        # A log-probability only falls and the penalty only grows, so this bound is exact.
        return beams.log_probs[:, 0] / penalty(length) > beams.best_score

    def result(beams: _Beams) -> Decoded:
        ended = beams.best_score > NEVER
        return Decoded(
            tf.where(ended[:, None], beams.best_ids, beams.ids[:, 0]),
            tf.where(ended, beams.best_score, beams.log_probs[:, 0] / penalty(length)),
        )

    start = _Beams(
        tf.zeros([rows, size, length], tf.int32),
        tf.zeros([rows, size], tf.int32),
        tf.tile([[0.0] + [NEVER] * (size - 1)], [rows, 1]),
        tf.zeros([rows, length], tf.int32),
        tf.fill([rows], NEVER),
    )
    return Search(start, advance, can_improve, result)
