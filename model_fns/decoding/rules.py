"""The rules that ban, penalise or force tokens, for every kind of search.

B batch, K hypotheses in a row, T time, P the tokens before time 0, H = P + T, V vocabulary.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.decoding.config import DecodeConfig

NEG_INF = -1e30
NO_TOKEN = -1


class Frame(NamedTuple):
    """Says what precedes each row's output, and at which times its tokens are chosen."""

    before: tf.Tensor  # [B, P], what the model read before time 0, with NO_TOKEN on the left
    first: tf.Tensor  # [B], the time of the first token that is chosen
    last: tf.Tensor  # [B], the time of the last token that the length limit allows

    @classmethod
    def after_token(cls, start_id: int, rows: Any, length: int) -> Frame:
        """Returns the frame of `length` tokens that follow a decoder's start token."""
        zeros = tf.zeros([rows], tf.int32)
        return cls(zeros[:, None] + start_id, zeros, zeros + length - 1)

    @classmethod
    def after_text(cls, ids: tf.Tensor, length: int) -> Frame:
        """Returns the frame of `length` tokens that follow `ids`, [B, P], and not their padding."""
        width = shape_of(ids)[1]
        sizes = tf.math.count_nonzero(ids, 1, dtype=tf.int32)
        places = tf.range(width) - (width - sizes[:, None])
        shifted = tf.gather(ids, tf.maximum(places, 0), batch_dims=1)
        zeros = tf.zeros_like(sizes)
        return cls(tf.where(places < 0, NO_TOKEN, shifted), zeros, zeros + length - 1)


def write_token(ids: tf.Tensor, t: tf.Tensor, latest: tf.Tensor) -> tf.Tensor:
    """Returns `ids`, [..., T], with `latest`, [...], written at time t."""
    return tf.where(tf.equal(tf.range(ids.shape[-1]), t), latest[..., None], ids)


def apply_rules(
    scores: tf.Tensor, ids: tf.Tensor, t: tf.Tensor, frame: Frame, config: DecodeConfig
) -> tf.Tensor:
    """Returns the scores of the tokens at time t, [B, K, V], after the rules that are on.

    The rules apply in transformers' order, so a forced token overrides every ban. `ids`, [B, K, T],
    holds the tokens so far. A banned token scores `NEG_INF`, and a forced one 0.
    """
    first, last = frame.first[:, None, None], frame.last[:, None, None]
    size = scores.shape[-1]
    if config.repetition_penalty != 1 or config.no_repeat_ngram_size:
        history = _History(frame.before, ids, t)
        # A prompt that is fed through the loop may repeat itself as it likes.
        counted = history.is_token & (first <= t) & (t <= last)
        if config.repetition_penalty != 1:
            scores = _penalise(scores, history, counted, config.repetition_penalty)
        if config.no_repeat_ngram_size:
            banned = counted & history.would_repeat(config.no_repeat_ngram_size)
            limits = tf.where(banned, NEG_INF, -NEG_INF)
            scores = tf.tensor_scatter_nd_min(scores, history.indices, limits)
    if config.min_decode_len:
        too_early = tf.cast(t - first < config.min_decode_len, tf.float32)
        scores += too_early * tf.one_hot(EOS, size, NEG_INF, 0.0)
    for time, token in ((first, config.forced_first_id), (last, config.forced_last_id)):
        if token is not None:
            scores = tf.where(tf.equal(t, time), tf.one_hot(token, size, 0.0, NEG_INF), scores)
    return scores


class _History:
    """Holds the H tokens that each hypothesis may have read by time t.

    Attributes:
        is_token: False at the padding, and from time t on. Bool [B, K, H].
        indices: The place of each token's score in [B, K, V], as [B, K, H, 3]. Where there is no
            token it is the latest one's, so that every index is valid and names a token.
    """

    def __init__(self, before: tf.Tensor, ids: tf.Tensor, t: tf.Tensor) -> None:
        rows, width, _ = shape_of(ids)
        self._tokens = tf.concat([tf.tile(before[:, None], [1, width, 1]), ids], -1)
        self._size = shape_of(before)[1] + t
        is_past = tf.range(shape_of(self._tokens)[2]) < self._size
        self.is_token = is_past & tf.not_equal(self._tokens, NO_TOKEN)
        # A row that only fills up a batch may have no token at all.
        latest = tf.maximum(tf.gather(self._tokens, self._size - 1, axis=2), 0)
        tokens = tf.where(self.is_token, self._tokens, latest[..., None])
        zeros = tf.zeros_like(tokens)
        row, beam = tf.range(rows)[:, None, None] + zeros, tf.range(width)[:, None] + zeros
        self.indices = tf.stack([row, beam, tokens], -1)

    def would_repeat(self, n: int) -> tf.Tensor:
        """Returns bool [B, K, H]: whether the n - 1 tokens before each are also the latest ones."""
        padded = tf.pad(self._tokens, [[0, 0], [0, 0], [n, 0]], constant_values=NO_TOKEN)
        matches = tf.ones_like(self.is_token)
        for back in range(1, n):
            recent = tf.gather(padded, n + self._size - back, axis=2)
            matches &= tf.equal(padded[..., n - back : -back], recent[..., None])
        return matches


def _penalise(
    scores: tf.Tensor, history: _History, counted: tf.Tensor, penalty: float
) -> tf.Tensor:
    """Lowers each earlier token's score once, as CTRL does (Keskar et al., 2019)."""
    earlier = tf.gather_nd(scores, history.indices)
    lowered = tf.where(earlier < 0, earlier * penalty, earlier / penalty)
    # The copies of an index must write one value, so a whole hypothesis is lowered or not at all.
    is_lowered = tf.reduce_any(counted, -1, keepdims=True)
    updates = tf.where(is_lowered, lowered, earlier)
    return tf.tensor_scatter_nd_update(scores, history.indices, updates)
