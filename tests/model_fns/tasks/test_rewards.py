"""Training on a reward, on a model whose outputs are few enough to list."""

import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf
from rouge_score.rouge_scorer import RougeScorer

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.networks.transformer import Tokens, Transformer
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.steps import Trainer
from seqsmith.model_fns.tasks.rewards.config import RewardConfig
from seqsmith.model_fns.tasks.rewards.rollouts import roll_out
from seqsmith.model_fns.tasks.rewards.scores import token_rouge
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.config.parsing import parse_settings, section_of
from seqsmith.pipeline.jobs import reward as reward_jobs
from seqsmith.pipeline.jobs.precedence import given_settings
from seqsmith.pipeline.jobs.resolve import resolve_job
from seqsmith.pipeline.jobs.reward import with_reward
from seqsmith.pipeline.tpu.check import tpu_job
from seqsmith.pipeline.tpu.lowering import lower
from tests.support import PAIRS, USUAL_RUNTIME, read_jsonl, results
from tests.task_cases import TEXT_TO_TEXT

pytestmark = pytest.mark.newest_tensorflow

SIZE, LENGTH, REFERENCE = 8, 3, [6, 7, 1]
SCORER = RougeScorer(["rouge1", "rouge2", "rougeL"])


def job_of(**reward):
    settings = TEXT_TO_TEXT | {"vocab.sentinels": 0, "data.max_target_len": LENGTH}
    settings |= {"model.hidden_size": 8, "model.filter_size": 8, "optimizer.learning_rate": 0}
    settings = parse_settings(settings | {"reward": {"metric": "rouge1", **reward}})
    return with_reward(resolve_job(settings, None, None, [{"inputs": "a b"}], training=True))


def batch_of(rows):
    return {"inputs": tf.constant([[7, 6, 1]] * rows), "targets": tf.constant([REFERENCE] * rows)}


def ended(ids):
    return tuple(ids[: ids.index(1) + 1] if 1 in ids else ids)


def text(ids):
    return " ".join(f"w{token}" for token in ended(list(ids)) if token > 1)


def reward_of(ids):
    return SCORER.score(text(REFERENCE), text(ids))["rouge1"].fmeasure


def values_of(job):
    """With a critic that is far from zero, since it must bias nothing whatever it says."""
    variables = create_variables(job.task.weights(), seed=3)
    draw = np.random.RandomState(0)
    return {
        name: tf.constant(
            draw.normal(0, 0.5, x.shape) if "critic" in name else x.numpy(), "float32"
        )
        for name, x in variables.items()
    }


def log_probs_of(job, weights, outputs, *, forced=False):
    ids = tf.constant([[*output, *[0] * (LENGTH - len(output))] for output in outputs])
    real = tf.sequence_mask([len(output) for output in outputs], LENGTH, tf.float32)
    network, batch = (
        Transformer(Context(weights, PassOptions()), job.config.model),
        batch_of(len(outputs)),
    )
    before = Tokens.padded(batch["targets"])._replace(ids=batch["targets"] if forced else ids)
    logits = network.decode(before, network.encode(Tokens.padded(batch["inputs"]))).by_row()
    logits /= job.config.reward.temperature
    return tf.reduce_sum(tf.gather(tf.nn.log_softmax(logits), ids, batch_dims=2) * real, 1)


def gradient_of(loss, weights):
    """Of the model's weights, as one vector."""
    sources = [x for name, x in weights.items() if "critic" not in name]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        value = loss()
    return tf.concat([tf.reshape(x, [-1]) for x in tape.gradient(value, sources)], 0)


def estimates(job, weights, rows, steps):
    @tf.function(autograph=False)
    def estimate(step):
        def loss():
            means = job.task.measure(
                Context(weights, PassOptions(training=True, step=step)), batch_of(rows)
            )
            return tf.reduce_mean(means["reward_loss"].total)

        return gradient_of(loss, weights)

    return np.array([estimate(tf.constant(step)) for step in range(steps)])


@pytest.mark.parametrize(
    "reward",
    [
        {"baseline": "none", "samples": 2},
        {"baseline": "constant", "constant": 0.4, "sampler": "teacher_forced"},
        {"baseline": "greedy"},
        {"baseline": "leave_one_out", "samples": 2, "temperature": 0.6},
        {"baseline": "value"},
        {"baseline": "hinge"},
        {"method": "relax"},
        {"method": "relax", "sampler": "teacher_forced", "samples": 2},
    ],
    ids=str,
)
def test_the_mean_gradient_is_the_exact_one(reward):
    job, forced = job_of(**reward), "sampler" in reward
    weights = values_of(job)
    outputs = sorted({ended(list(ids)) for ids in itertools.product(range(SIZE), repeat=LENGTH)})
    rewards = np.float32([reward_of(output) for output in outputs])
    if reward.get("baseline") == "hinge":
        # It is biased for the reward, and unbiased for the reward's excess over the greedy one.
        greedy = job.task.predict(Context(weights, PassOptions()), batch_of(1))["ids"][0].numpy()
        assert 0 < reward_of(greedy) < 1
        rewards = np.maximum(rewards - np.float32(reward_of(greedy)), 0)

    def shares():
        return tf.exp(log_probs_of(job, weights, outputs, forced=forced))

    assert np.sum(shares()) == pytest.approx(1, abs=1e-5)
    exact = gradient_of(lambda: -tf.reduce_sum(shares() * rewards), weights).numpy()
    drawn = estimates(job, weights, 2000, 20)
    noise = np.sqrt(drawn.var(0, ddof=1).sum() / len(drawn))
    assert np.linalg.norm(drawn.mean(0) - exact) < 2.5 * noise < 0.15 * np.linalg.norm(exact)


@pytest.mark.parametrize("baseline", ["greedy", "leave_one_out"])
def test_a_baseline_belongs_to_its_own_row(baseline):
    """Any baseline leaves the mean gradient exact, so that test cannot see a wrong one."""
    job = job_of(baseline=baseline, samples=3)
    weights, references = values_of(job), [[6, 7, 1], [2, 3, 1], [4, 5, 1]]
    batch = {"inputs": tf.constant(references), "targets": tf.constant(references)}

    def context():
        return Context(weights, PassOptions(training=True))

    def score(ids, row):
        return SCORER.score(text(references[row]), text(ids))["rouge1"].fmeasure

    def rollouts():
        return roll_out(job.task.inner, context(), batch, job.config.reward)

    samples = rollouts().ids.numpy()
    greedy = job.task.predict(Context(weights, PassOptions()), batch)["ids"].numpy()
    rewards = [score(ids, n // 3) for n, ids in enumerate(samples)]
    if baseline == "greedy":
        subtracted = [score(greedy[n // 3], n // 3) for n in range(9)]
    else:
        others = [[m for m in range(9) if m != n and m // 3 == n // 3] for n in range(9)]
        subtracted = np.take(rewards, others).mean(1)
    assert len(set(subtracted)) > 1
    advantages = np.float32(rewards) - np.float32(subtracted)

    def direct():
        return -tf.reduce_sum(advantages[:, None] * rollouts().log_probs) / 3

    def ours():
        return tf.reduce_sum(job.task.measure(context(), batch)["reward_loss"].total)

    np.testing.assert_allclose(gradient_of(ours, weights), gradient_of(direct, weights), atol=1e-5)


def test_changed_defaults_reach_only_new_runs_that_leave_them_open(tiny, tmp_path, monkeypatch):
    settings = tiny | {"reward.metric": "rouge1", "reward.sampler": "teacher_forced"}
    settings |= {"runtime.name": "distribute", "runtime.eager": True, "train.steps": 1}

    def train(name, **more):
        pipeline.train(tmp_path / name, PAIRS, settings=settings | parse_settings(more))
        saved = ModelDir(str(tmp_path / name)).manifest().settings
        return saved["reward.baseline"], saved["optimizer.learning_rate"]

    before = train("old")
    monkeypatch.setattr(reward_jobs, "ESTIMATOR_DEFAULTS", {"reward.baseline": "none"})
    monkeypatch.setattr(reward_jobs, "ADAFACTOR_DEFAULTS", {"optimizer.learning_rate": 0.125})
    assert train("old", train={"steps": 2}) == before
    assert train("new") == ("none", 0.125)
    assert train("other", reward={"method": "risk"}, optimizer={"name": "sgd"}) == ("greedy", 0.01)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("leave_one_out", 4, 0.6)),
        ({"reward.samples": 8, "reward.temperature": 1.0}, ("leave_one_out", 8, 1.0)),
        ({"reward.samples": 1}, ("greedy", 1, 1.0)),
        ({"reward.baseline": "hinge"}, ("hinge", 1, 1.0)),
    ],
    ids=str,
)
def test_the_default_estimator_yields_to_the_user(given, expected):
    settings = reward_jobs.with_reward_defaults(given_settings(given | {"reward.metric": "rougeL"}))
    config = section_of(RewardConfig, settings)
    assert (config.baseline, config.count, config.temperature) == expected


def test_expected_risk_is_the_direct_sum_over_distinct_candidates():
    job = job_of(method="risk", samples=24, sharpness=0.5)
    weights, batch = values_of(job), batch_of(1)

    def context():
        return Context(weights, PassOptions(training=True))

    drawn = roll_out(job.task.inner, context(), batch, job.config.reward).ids
    candidates = sorted({ended(ids) for ids in drawn.numpy().tolist()})
    assert 2 < len(candidates) < 24

    def direct():
        powers = tf.exp(log_probs_of(job, weights, candidates)) ** 0.5
        return tf.reduce_sum(powers * [1 - reward_of(x) for x in candidates]) / tf.reduce_sum(
            powers
        )

    def ours():
        return job.task.measure(context(), batch)["reward_loss"].total[0]

    assert float(ours()) == pytest.approx(float(direct()), 1e-5)
    np.testing.assert_allclose(gradient_of(ours, weights), gradient_of(direct, weights), atol=1e-6)


@pytest.mark.parametrize(
    "reward",
    [{"method": "relax"}, pytest.param({"baseline": "value"}, marks=pytest.mark.exhaustive)],
    ids=str,
)
def test_a_trained_critic_lowers_the_variance_of_plain_reinforce(reward):
    job = job_of(**reward, critic_rate=0.02)
    variables, step = create_variables(job.task.weights(), seed=3), tf.Variable(0, dtype=tf.int64)
    recipe = dataclasses.replace(job.recipe(), train_steps=100)
    trainer = Trainer(job.task, variables, step, recipe)
    train = tf.function(
        lambda: trainer.train(batch_of(128), Shard.of_strategy()).step, autograph=False
    )
    assert [int(train()) for _ in range(100)] == list(range(100))
    weights = {name: tf.constant(x) for name, x in variables.items()}
    ours, plain = (
        estimates(x, weights, 16, 100).var(0).sum() for x in (job, job_of(baseline="none"))
    )
    print(f"{reward}: {ours / plain:.2f} of the variance")
    assert ours < 0.7 * plain


@pytest.mark.parametrize("kind", ["rouge1", "rouge2", "rougeL"])
def test_rouge_of_ids_equals_rouge_score(kind):
    draw = np.random.RandomState(0)
    shares = [0.06, 0.4, 0.3, 0.2, 0.04]
    ours, theirs = (draw.choice(range(1, 6), [300, n], p=shares).astype("int32") for n in (9, 13))
    wanted = [SCORER.score(text(b), text(a))[kind] for a, b in zip(ours, theirs, strict=True)]
    for measure, expected in zip(("precision", "recall", "f"), np.transpose(wanted), strict=True):
        found = token_rouge(tf.constant(ours), tf.constant(theirs), kind, measure)
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_switch_picks_one_loss_for_all_rows_and_the_weight_mixes_both():
    def coefficients(job, **options):
        context = Context(values_of(job), PassOptions(training=True, **options))
        means = job.task.measure(context, batch_of(1))
        return float(means["reward_loss"].coefficient), float(means["task_loss"].coefficient)

    assert coefficients(job_of(weight=0.25, sampler="teacher_forced")) == (0.25, 0.75)
    job = job_of(weight=0.25, mix="switch", sampler="teacher_forced")
    here, there = ([coefficients(job, step=n, first_row=row) for n in range(8)] for row in (0, 5))
    assert here == there
    assert here.count((0, 1)) > here.count((1, 0)) == 8 - here.count((0, 1)) > 0


def dogs(prediction, reference):
    return prediction.split().count("dog") / 8


def test_a_users_function_is_raised_and_must_be_named_again(trained, pairs, tmp_path):
    flags = ["--model_dir", tmp_path, "--train_data", pairs, "--init_checkpoint", trained]
    flags += ["--runtime", USUAL_RUNTIME, "--learning_rate=0.05", "--student_decoder_layers=1"]
    results(
        "train",
        *flags,
        "--train_steps=40",
        "--reward_function=tests.model_fns.tasks.test_rewards:dogs",
    )
    rewards = [logged["reward"] for logged in read_jsonl(tmp_path / "metrics.jsonl")]
    assert np.mean(rewards[-5:]) > np.mean(rewards[:5]) + 0.3
    with pytest.raises(InputError, match="Name it with --reward_function"):
        results("train", *flags, "--train_steps=41")


def test_text_rewards_use_stems_and_are_refused_on_a_tpu_where_ids_compile(tiny):
    assert job_of(over="text", measure="recall").task._function("Cats ran", "cat") == 1
    settings, v3 = tiny | {"reward.metric": "rouge2"}, parse_accelerator("v3-8")
    with pytest.raises(InputError, match="cannot run on a TPU: a reward on text is computed by"):
        tpu_job(settings | {"reward.over": "text"}, None, v3)
    assert b"dot" in lower(tpu_job(settings | {"reward.method": "risk"}, None, v3)[0], "train", 2)


def test_a_reward_that_is_no_number_is_explained(trained, tmp_path, runtime):
    settings = {"runtime.name": runtime, "warm_start.decoder_layers": 1}
    settings |= {"reward.sampler": "teacher_forced"}
    with pytest.raises(InputError, match="The reward function gave None"):
        pipeline.train(tmp_path, PAIRS, init_checkpoint=trained, reward=print, settings=settings)
