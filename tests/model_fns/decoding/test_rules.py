import itertools
import json
import pathlib

import numpy as np
import pytest
import tensorflow as tf

from seqsmith.data import InputError
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.decoding.config import DecodeConfig
from seqsmith.model_fns.decoding.prompting import continue_prompt
from seqsmith.model_fns.decoding.rules import Frame
from seqsmith.model_fns.decoding.search import generate_candidates
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.huggingface import generation
from seqsmith.pipeline.config.parsing import section_of
from seqsmith.pipeline.jobs.build import new_job
from tests.model_fns.decoding.record_transformers import ROWS, SIZE, toy_logits
from tests.model_fns.decoding.test_decoding import Chain
from tests.support import read_jsonl
from tests.task_cases import CASES

pytestmark = pytest.mark.newest_tensorflow

RECORDED = read_jsonl(pathlib.Path(__file__).with_name("transformers_outputs.jsonl"))
CPU = Context({}, PassOptions())


def candidates(logits, frame=None, **settings):
    rows, length = logits.shape[:2]
    frame = frame or Frame.after_token(0, rows, length)
    found = generate_candidates(CPU, Chain(logits), DecodeConfig(**settings), frame, length)
    return found.ids.numpy(), found.scores.numpy()


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: str(case["seed"]))
def test_ids_and_scores_are_those_of_transformers(case, tmp_path):
    values = case["settings"]
    (tmp_path / generation.FILE).write_text(json.dumps(values))
    is_bart = case["family"] == "bart"
    file_ids = np.array([1, 2, 0, *range(3, SIZE)] if is_bart else range(SIZE))
    settings = generation.read(
        Companions(str(tmp_path), None, {}), file_ids=file_ids, start_id=int(is_bart)
    )
    config = section_of(DecodeConfig, settings)
    logits = toy_logits(case["seed"], values["eos_token_id"])[:, :, file_ids][..., file_ids]
    logits[:, 0, 0] = logits[:, 0, int(is_bart)]  # A decoder puts its own start token in.
    context = Context({}, PassOptions(on_tpu=case["seed"] % 2 == 1))
    length = config.max_decode_len
    frame = Frame.after_token(int(is_bart), ROWS, length)
    ids, scores = generate_candidates(context, Chain(logits), config, frame, length)

    rows = zip(ids.numpy().reshape(-1, length), scores.numpy().ravel(), strict=True)
    for number, (ours, score) in enumerate(rows):
        if case["scores"] and case["scores"][number] < -1e6:
            # Where the rules allow no further output, transformers repeats one with a huge penalty.
            assert score < -1e29
            continue
        theirs = case["ids"][number]
        assert file_ids[ours[: len(theirs)]].tolist() == theirs
        assert not ours[len(theirs) :].any()
        if case["scores"]:
            assert score == pytest.approx(case["scores"][number], abs=2e-4)


@pytest.mark.parametrize("alpha", [0.8, -1.0])
def test_a_wide_beam_gives_the_best_few_of_all_sequences(alpha):
    logits = np.random.default_rng(1).normal(size=(4, 4, 3, 3)) * 2
    log_p = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    every = [[*ids, 1] for n in range(4) for ids in itertools.product([0, 2], repeat=n)]
    ids, scores = candidates(logits, beam_size=12, beam_alpha=alpha, num_candidates=5)
    for row in range(4):
        by_hand = [
            sum(log_p[row, t, a, b] for t, (a, b) in enumerate(itertools.pairwise([0, *x])))
            / ((5 + len(x)) / 6) ** alpha
            for x in every
        ]
        best = np.argsort(by_hand)[::-1][:5]
        assert ids[row].tolist() == [every[n] + [0] * (4 - len(every[n])) for n in best]
        np.testing.assert_allclose(scores[row], np.take(by_hand, best), atol=1e-4)


def test_sampled_candidates_are_independent_and_carry_their_log_probabilities():
    shares = np.array([0.1, 0.2, 0.3, 0.4])
    logits = np.broadcast_to(np.log(shares), (5000, 1, 4, 4))
    ids, scores = candidates(logits, temperature=1.0, num_candidates=2)
    assert np.bincount(ids.ravel()) / ids.size == pytest.approx(shares, abs=0.02)
    assert np.mean(ids[:, 0] == ids[:, 1]) == pytest.approx(shares @ shares, abs=0.02)
    np.testing.assert_allclose(scores, np.log(shares)[ids[..., 0]], atol=1e-5)
    assert (scores[:, 0] >= scores[:, 1]).all()


def test_samples_obey_every_rule():
    logits = np.broadcast_to([-99, 2.0, 3, 3, 0, 0, 0], (200, 7, 7, 7))
    rules = {"no_repeat_ngram_size": 2, "min_decode_len": 4}
    rules |= {"forced_first_id": 6, "forced_last_id": 1}
    ids, _ = candidates(logits, temperature=1.0, num_candidates=3, **rules)
    texts = [row[: row.index(1)] for row in ids.reshape(-1, 7).tolist()]
    assert {len(text) for text in texts} == {4, 5, 6}
    assert all(x[0] == 6 and len(set(itertools.pairwise(x))) == len(x) - 1 for x in texts)


def test_the_penalty_lowers_the_logits_of_earlier_tokens_in_sampling():
    logits = np.broadcast_to([-99, -99, 2.0, -1.0, 0.0], (10_000, 1, 5, 5))
    frame = Frame.after_text(tf.tile([[2, 3, 3, 0]], [10_000, 1]), 1)
    ids, _ = candidates(logits, frame, temperature=1.0, repetition_penalty=2.0)
    expected = np.exp([1.0, -2.0, 0.0])
    assert np.bincount(ids.ravel())[2:] / ids.size == pytest.approx(
        expected / expected.sum(), abs=0.02
    )


@pytest.mark.parametrize(
    "search", [{}, {"beam_size": 2}, {"beam_size": 2, "early_stopping": "false"}], ids=str
)
def test_a_prompt_may_repeat_itself_but_its_continuation_may_not(search):
    # After 2 comes 3, or else 4. After any other token comes 2, or else 5.
    logits = np.tile([-20, -90, 9.0, -20, -20, 1], (2, 9, 6, 1))
    logits[:, :, 2] = [-20, -90, -20, 9, 1, -20]
    prompts = tf.constant([[2, 3, 2, 3, 2], [4, 5, 0, 0, 0]])
    config = DecodeConfig(no_repeat_ngram_size=2, **search)
    expected = [[4, 2], [2, 3]]
    fed = continue_prompt(CPU, Chain(logits), prompts, config, most=2, length=9)
    assert fed.ids.numpy()[:, 0].tolist() == expected

    # A stream's decoder has read its prompt before the loop starts.
    logits[0, 0, 0] = logits[0, 0, 2]
    ids, _ = candidates(
        logits[:, :2], Frame.after_text(prompts, 2), no_repeat_ngram_size=2, **search
    )
    assert ids[:, 0].tolist() == expected


def test_more_candidates_than_beams_are_refused():
    with pytest.raises(InputError, match="--beam_size 3"):
        DecodeConfig(num_candidates=3, beam_size=2)


@pytest.mark.parametrize("case", ["causal_lm", "expire-span"])
def test_a_language_models_samples_avoid_its_prompt_in_a_graph_of_any_shape(case):
    name, settings, rows = CASES[case]
    decode = {"temperature": 1.0, "num_candidates": 20, "no_repeat_ngram_size": 1}
    task = new_job(settings | {"decode": decode}, name, rows).task
    context = Context(create_variables(task.weights(), seed=0), PassOptions())
    predict = tf.function(
        lambda ids: task.predict(context, {"inputs": ids})["candidate_ids"],
        [tf.TensorSpec([None, None], tf.int32)],
        autograph=False,
    )
    first, second = predict([[6, 7, 8, 6], [9, 0, 0, 0]]).numpy()
    assert {6, 7, 8, 9} & set(first.ravel()) == {9}
    assert {6, 7, 8, 9} & set(second.ravel()) == {6, 7, 8}
