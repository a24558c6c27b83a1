"""BART's decoding from its folder to its texts, and training it on a reward."""

import json

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.tasks.rewards import rewarded
from seqsmith.model_fns.tasks.rewards.config import RewardConfig
from seqsmith.model_fns.tasks.rewards.rollouts import roll_out
from tests.pipeline.checkpoints.record_bart_generation import CASES, RECORDED
from tests.pipeline.checkpoints.tiny_models import TEXTS, write_folder
from tests.support import results

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
ROWS = [{"inputs": text, "targets": "the cat"} for text in TEXTS]
BATCH = {"inputs": tf.constant([[2, 7, 8, 1]] * 8), "targets": tf.constant([[2, 7, 9, 1]] * 8)}


@pytest.fixture
def summariser(tmp_path):
    return write_folder(tmp_path / "bart", "bart", "untied", **CASES["summariser"])


@pytest.mark.parametrize("case", CASES)
def test_predict_writes_what_generate_writes(tmp_path, case):
    folder = write_folder(tmp_path, "bart", "untied", **CASES[case])
    lines = pipeline.predict(folder, ROWS, settings=EAGER)
    ours = [candidate for line in lines for candidate in line.get("candidates", [line])]
    theirs = json.loads(RECORDED.read_text())[case]
    assert [candidate["prediction"] for candidate in ours] == theirs["texts"]
    if theirs["scores"]:
        assert [x["score"] for x in ours] == pytest.approx(theirs["scores"], abs=1e-4)


def test_the_export_has_the_checkpoints_own_ids(summariser, tmp_path):
    output = tmp_path / "exported"
    results("export", "--checkpoint", summariser, "--output", output, "--format=huggingface")
    expected = {"forced_bos_token_id": 0, "pad_token_id": 1, "forced_eos_token_id": 2}
    expected |= {"eos_token_id": 2, "decoder_start_token_id": 2}
    assert expected.items() < json.loads((output / "generation_config.json").read_text()).items()


def test_a_rewards_samples_ignore_the_decoding_rules(summariser, tmp_path):
    def sampled(folder):
        task = pipeline.load_task(folder, settings={"decode.max_decode_len": 6})[0]
        context = Context(create_variables(task.weights(), seed=0), PassOptions())
        return roll_out(task, context, BATCH, RewardConfig(samples=2)).ids.numpy()

    ids = sampled(summariser)
    assert len(set(ids[:, 0])) > 2
    np.testing.assert_array_equal(ids, sampled(write_folder(tmp_path / "plain", "bart", "untied")))


def test_the_start_token_earns_no_reward(summariser, monkeypatch):
    def fixed_samples(*arguments, **options):
        ids = tf.constant([[2, 7, 5, 1]] * 8)
        return roll_out(*arguments, **options)._replace(ids=ids)

    monkeypatch.setattr(rewarded, "roll_out", fixed_samples)
    task = pipeline.load_task(summariser, settings={"reward.metric": "rouge1"})[0]
    means = task.measure(Context(create_variables(task.weights(), seed=0), PassOptions()), BATCH)
    # One of the two tokens of text is right. Counting <s> would make that two of three.
    assert means["reward"].total.numpy().tolist() == [0.5] * 8


def test_a_packed_student_keeps_its_teachers_lengths(summariser, tmp_path):
    settings = EAGER | {"train.steps": 1, "train.pack": True, "distill.teacher": summariser}
    pipeline.train(tmp_path / "student", ROWS, settings=settings)
    student, teacher = (pipeline.load_task(x)[0] for x in (tmp_path / "student", summariser))
    assert student.decoding == teacher.decoding
    assert student.decoding.min_decode_len == 5
