"""Beam search, which keeps K of the 2K likeliest extensions alive.

PEGASUS and transformers extend their beams alike. They differ in which extensions count as
finished, and in when a row stops. B batch, K beams, F finished hypotheses kept, T time.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.decoding.config import DecodeConfig
from seqsmith.model_fns.decoding.loop import Decoded, Decoder, Search
from seqsmith.model_fns.decoding.rules import NEG_INF, Frame, apply_rules, write_token

_LENGTH_LIMIT_PENALTY = -1000.0


def _gather(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, indices, batch_dims=1)


class _Beams(NamedTuple):
    ids: tf.Tensor  # [B, K, T], likeliest first, none ended
    latest: tf.Tensor  # [B, K]
    log_probs: tf.Tensor  # [B, K]
    finished: Decoded  # [B, F, T] and [B, F], best first. An empty place scores NEG_INF.
    is_open: tf.Tensor  # [B], false once the row has stopped
    frame: Frame


class _ExactStopping:
    """PEGASUS's rule: a row stops once no beam can beat the results, whatever its length."""

    def __init__(self, config: DecodeConfig, length: int) -> None:
        self._config, self._length = config, length
        self.kept = config.candidates

    def tokens(self, t: Any, frame: Frame) -> tf.Tensor:
        """Returns the length that is penalised, [B, 1], of a hypothesis that ends at time t."""
        return tf.zeros_like(frame.first)[:, None] + t + 1

    def finishes(self, ended: tf.Tensor, t: tf.Tensor, frame: Frame) -> tf.Tensor:
        """Returns which of the 2K extensions are results, given which have `ended`, [B, 2K]."""
        return ended

    def goes_on(self, beams: _Beams, t: tf.Tensor) -> tf.Tensor:
        """Returns whether each row needs another token after time t, [B]."""
        # A log-probability only falls, so the best case is the length with the largest divisor.
        best_end = self._length - 1 if self._config.beam_alpha >= 0 else t
        return self._could_win(beams, self.tokens(best_end, beams.frame))

    def _could_win(self, beams: _Beams, tokens: tf.Tensor) -> tf.Tensor:
        best = _normalised(beams.log_probs[:, :1], tokens, self._config)
        return best[:, 0] > beams.finished.scores[:, -1]


class _TransformersStopping(_ExactStopping):
    """transformers' rule: a row may stop once K hypotheses have finished."""

    def __init__(self, config: DecodeConfig, length: int) -> None:
        super().__init__(config, length)
        self.kept = config.beam_size

    def tokens(self, t: Any, frame: Frame) -> tf.Tensor:
        return tf.maximum(t + 1 - frame.first, 1)[:, None]

    def finishes(self, ended: tf.Tensor, t: tf.Tensor, frame: Frame) -> tf.Tensor:
        # The other K extensions are only there to replace those that end.
        is_among_best = tf.range(2 * self.kept) < self.kept
        return is_among_best & (ended | tf.equal(frame.last, t)[:, None])

    def goes_on(self, beams: _Beams, t: tf.Tensor) -> tf.Tensor:
        config, frame = self._config, beams.frame
        if config.early_stopping == "true":
            return (beams.finished.scores[:, -1] <= NEG_INF) & (t < frame.last)
        waits = config.early_stopping == "never" and config.beam_alpha > 0
        tokens = self.tokens(frame.last if waits else t, frame)
        return self._could_win(beams, tokens) & (t < frame.last)


def _normalised(log_probs: tf.Tensor, tokens: tf.Tensor, config: DecodeConfig) -> tf.Tensor:
    """Divides by the length penalty. An impossible hypothesis scores exactly NEG_INF."""
    ratio = (config.beam_start + tf.cast(tokens, tf.float32)) / (config.beam_start + 1)
    return tf.where(log_probs > NEG_INF / 2, log_probs / ratio**config.beam_alpha, NEG_INF)


def _best_of(old: Decoded, new: Decoded, ranks: tf.Tensor, count: int) -> Decoded:
    """Joins two lists of hypotheses, and returns the `count` whose `ranks` are the highest."""
    order = tf.math.top_k(ranks, count).indices
    return Decoded(*(_gather(tf.concat(pair, 1), order) for pair in zip(old, new, strict=True)))


def beam_search(decoder: Decoder, config: DecodeConfig, frame: Frame, length: int) -> Search:
    """Returns the search with transformers' stopping rule if one is set, or else PEGASUS's."""
    rows, size = shape_of(frame.first)[0], config.beam_size
    stopping = (_TransformersStopping if config.early_stopping else _ExactStopping)(config, length)

    def advance(t: tf.Tensor, beams: _Beams, state: Any) -> tuple[_Beams, Any]:
        logits, state = decoder.step(state, t, beams.latest)
        token_scores = apply_rules(tf.nn.log_softmax(logits), beams.ids, t, beams.frame, config)
        # The best of a row are among the best of its beams, which saves a pass over the vocabulary.
        offers = min(2 * size, logits.shape[-1])
        offered_scores, offered = tf.math.top_k(token_scores, offers)
        extended = tf.reshape(offered_scores + beams.log_probs[..., None], [-1, size * offers])
        log_probs, flat = tf.math.top_k(extended, 2 * size)
        parents, tokens = flat // offers, _gather(tf.reshape(offered, [-1, size * offers]), flat)
        ids = write_token(_gather(beams.ids, parents), t, tokens)
        ended = tf.equal(tokens, EOS)

        count = stopping.tokens(t, beams.frame)
        bad_length = (count < config.beam_min) | ((count > config.beam_max) & (config.beam_max > 0))
        scores = _normalised(log_probs, count, config)
        scores += tf.where(bad_length, _LENGTH_LIMIT_PENALTY, 0.0)
        finishes = stopping.finishes(ended, t, beams.frame) & beams.is_open[:, None]
        scores = tf.where(finishes, scores, NEG_INF)
        ranks = tf.concat([beams.finished.scores, scores], 1)

        alive, kept = tf.math.top_k(tf.where(ended, 4 * NEG_INF, log_probs), size)
        beams = beams._replace(
            ids=_gather(ids, kept),
            latest=_gather(tokens, kept),
            log_probs=alive,
            finished=_best_of(beams.finished, Decoded(ids, scores), ranks, stopping.kept),
        )
        beams = beams._replace(is_open=beams.is_open & stopping.goes_on(beams, t))
        return beams, decoder.follow(state, t, _gather(parents, kept))

    def result(beams: _Beams) -> Decoded:
        """Returns the finished hypotheses, and after them any beams that the limit has cut off."""
        scores = _normalised(beams.log_probs, stopping.tokens(length - 1, beams.frame), config)
        # Under transformers' rule, the beams at the limit are among the finished already.
        has_no_result = beams.finished.scores[:, :1] <= NEG_INF
        scores = tf.where(has_no_result | (not config.early_stopping), scores, NEG_INF)
        is_real = tf.concat([beams.finished.scores > NEG_INF, tf.ones_like(scores, tf.bool)], 1)
        ranks = tf.where(is_real, -tf.range(stopping.kept + size, dtype=tf.float32), NEG_INF)
        return _best_of(beams.finished, Decoded(beams.ids, scores), ranks, config.candidates)

    start = _Beams(
        tf.zeros([rows, size, length], tf.int32),
        tf.zeros([rows, size], tf.int32),
        tf.tile([[0.0] + [NEG_INF] * (size - 1)], [rows, 1]),
        Decoded(
            tf.zeros([rows, stopping.kept, length], tf.int32),
            tf.fill([rows, stopping.kept], NEG_INF),
        ),
        tf.ones([rows], tf.bool),
        frame,
    )
    return Search(start, advance, lambda beams: beams.is_open, result)
