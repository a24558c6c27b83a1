import itertools

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.decoding.search import DecodeConfig, generate

pytestmark = pytest.mark.newest_tensorflow


class Chain:
    """A model whose next token depends on the time and the previous token: logits [B, T, V, V]."""

    def __init__(self, logits):
        self.logits = tf.constant(logits, tf.float32)
        self.state = tf.range(len(logits))
        self.rows_at_each_call = []

    def reserve(self, rows, tokens):
        return rows

    def follow(self, rows, t, parents):
        return rows

    def step(self, rows, t, previous):
        self.rows_at_each_call.append(len(rows))
        return tf.gather(tf.gather(self.logits[:, t], rows), previous, batch_dims=1), rows


def decode(logits, on_tpu=False, **settings):
    model, context = Chain(logits), Context({}, PassOptions(on_tpu=on_tpu))
    ids, scores = generate(context, model, DecodeConfig(**settings), logits.shape[1])
    return ids.numpy(), scores.numpy(), model.rows_at_each_call


@pytest.mark.parametrize(
    "limits",
    [{}, {"beam_alpha": 3.0, "beam_start": 0}, {"beam_min": 3}, {"beam_alpha": 5.0, "beam_max": 2}],
)
def test_a_beam_wide_enough_finds_the_best_of_all_sequences(limits):
    logits = np.random.default_rng(0).normal(size=(6, 4, 3, 3)) * 2
    log_p, config = logits - np.log(np.exp(logits).sum(-1, keepdims=True)), DecodeConfig(**limits)

    def score(row, ids):
        total = sum(log_p[row, t, a, b] for t, (a, b) in enumerate(itertools.pairwise([0, *ids])))
        penalty = ((config.beam_start + len(ids)) / (config.beam_start + 1)) ** config.beam_alpha
        return total / penalty - 1000 * (
            len(ids) < config.beam_min or len(ids) > config.beam_max > 0
        )

    every = [[*ids, 1] for n in range(4) for ids in itertools.product([0, 2], repeat=n)]
    ids, scores, _ = decode(logits, beam_size=12, **limits)
    for row in range(6):
        best = max(every, key=lambda ids, row=row: score(row, ids))
        assert ids[row].tolist() == best + [0] * (4 - len(best))
        assert scores[row] == pytest.approx(score(row, best), abs=1e-4)


@pytest.mark.parametrize("beams", [1, 2])
def test_decoding_stops_when_all_rows_have_ended_but_not_before_the_minimum(beams):
    logits = np.broadcast_to([0.0, 9.0, 3.0, 1.0, 0.0], (2, 30, 5, 5))
    ids, _, calls = decode(logits, beam_size=beams)
    assert (ids[:, :2].tolist(), calls) == ([[1, 0]] * 2, [2])
    assert decode(logits, beam_size=beams, min_decode_len=2)[0][0, :4].tolist() == [2, 2, 1, 0]


@pytest.mark.parametrize("beams", [1, 3])
def test_finished_rows_are_left_out_and_no_result_changes(beams):
    logits = np.random.default_rng(0).normal(size=(12, 40, 9, 9)) * 2
    for row in range(12):
        logits[row, : row * 7 % 12 * 4, :, 1] = -30
    (ids, scores, rows), static = (decode(logits, tpu, beam_size=beams) for tpu in (False, True))
    assert len(set((ids > 0).sum(1))) > 8
    np.testing.assert_array_equal(ids, static[0])
    np.testing.assert_allclose(scores, static[1], rtol=1e-6)
    assert sum(rows) < 0.9 * sum(static[2])


def test_a_sample_does_not_depend_on_when_other_rows_finish():
    logits = np.random.default_rng(0).normal(size=(8, 20, 9, 9)) - 30 * np.eye(9)[1]
    early = logits.copy()
    early[:6, 2, :, 1] = 30
    np.testing.assert_array_equal(*(decode(x, temperature=1.0)[0][6:] for x in (logits, early)))


def test_a_beam_that_never_ends_is_still_returned():
    logits = np.broadcast_to([0.0, -99.0, 3.0, 1.0, 0.0, 0.0], (1, 3, 6, 6))
    assert decode(logits, beam_size=2)[0].tolist() == [[2, 2, 2]]


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"temperature": 1.0}, [0.1, 0.2, 0.3, 0.4]),
        ({"temperature": 0.5}, [1 / 30, 4 / 30, 9 / 30, 16 / 30]),
        ({"temperature": 1.0, "top_k": 2}, [0, 0, 3 / 7, 4 / 7]),
        ({"temperature": 1.0, "top_p": 0.75}, [0, 2 / 9, 3 / 9, 4 / 9]),
        ({"temperature": 1.0, "top_p": 0.01}, [0, 0, 0, 1]),
    ],
)
def test_samples_follow_the_distribution(settings, shares):
    logits = np.broadcast_to(np.log([0.1, 0.2, 0.3, 0.4]), (20_000, 2, 4, 4))
    ids = decode(logits, **settings)[0]
    for drawn in (ids[:, 0], ids[ids[:, 0] == 3, 1]):
        assert np.bincount(drawn, minlength=4) / len(drawn) == pytest.approx(shares, abs=0.02)


@pytest.mark.parametrize(
    "settings", [{"top_k": 5}, {"temperature": 1.0, "beam_size": 2}, {"beam_size": 999}]
)
def test_settings_that_would_be_ignored_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings)).replace("temperature", "Sampling")):
        DecodeConfig(**settings)


@pytest.mark.parametrize("preset", ["tiny", "pegasus-tiny"])
@pytest.mark.parametrize("static", [True, False], ids=["fixed cache", "growing cache"])
@pytest.mark.parametrize("beams", [1, 3])
def test_cached_decoding_equals_uncached(tiny, preset, static, beams):
    decoding = {"max_decode_len": 20, "min_decode_len": 18, "beam_size": beams, "beam_alpha": 0}
    more = {"warm_start.preset": preset, "model.tie_embeddings": False, "decode": decoding}
    task, _ = pipeline.load_task(settings=tiny | more | {"model.scale_logits": False})
    context = Context(create_variables(task.weights(), seed=1), PassOptions(on_tpu=static))
    inputs = tf.constant([[5, 6, 7, 8, 1], [9, 1, 0, 0, 0]])

    def predict(ids):
        return task.predict(context, {"inputs": ids})

    if not static:
        predict = tf.function(predict, [tf.TensorSpec([None, None], tf.int32)], autograph=False)
    cached = predict(inputs)
    ids, batch = cached["ids"].numpy(), {"inputs": inputs, "targets": cached["ids"]}
    assert len(np.unique(ids)) > 2
    np.testing.assert_allclose(cached["scores"], task.score(context, batch)["log_prob"], atol=1e-4)
    if beams == 1:
        logits = task._logits(context, batch).by_row().numpy()
        logits[:, :18, 1] = -np.inf
        np.testing.assert_array_equal(logits.argmax(-1)[ids > 0], ids[ids > 0])
