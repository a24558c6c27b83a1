"""The losses beyond a teacher's logits: against NumPy, under any split, and through whole runs."""

import logging
import shutil

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, rel_entr, softmax

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.data.examples import encode_in_order
from seqsmith.data.features import parse
from seqsmith.model_fns.core.context import Context, PassOptions, forward_pass
from seqsmith.model_fns.core.measures import Measures
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.tasks.distillation import divergences, hidden, on_policy
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.jobs.build import new_job
from tests.pipeline.checkpoints.tiny_models import write_folder
from tests.support import PAIRS, assert_same_tensors, read_jsonl, results, runtime_cases, tensors
from tests.task_cases import ASKED, BERT, LABELLED, MANY_LABELS, TAGGED

EAGER = {"runtime.eager": True}
NARROW = {"model.hidden_size": 8, "model.num_decoder_layers": 2}
EVERY_LOSS = {"distill.hidden_weight": 3, "distill.relation_weight": 2, "distill.relation_heads": 2}
EVERY_LOSS |= {"distill.on_policy_weight": 1.5, "distill.allow_unlabelled": True}
ROWS = {"classification": LABELLED, "regression": LABELLED, "multi_label": MANY_LABELS}
ROWS |= {"tagging": TAGGED, "question_answering": ASKED}
TARGETS = ("targets", "words", "answers")
PARTLY = [row if n % 3 else {"inputs": row["inputs"]} for n, row in enumerate(PAIRS)]


def job_of(teacher, settings, rows=PAIRS):
    return new_job(parse_settings({"distill.teacher": teacher} | settings), None, rows)


def random_weights(job):
    """Values for the student and the teacher that are far from each other and from zero."""
    random, external = np.random.RandomState(0), step_traits_of(job.task).external_weights
    weights = job.task.weights() | {external.scope + k: x for k, x in external.weights.items()}
    return {k: np.float32(x.mean + 0.4 * random.randn(*x.shape)) for k, x in weights.items()}


def batch_of(job, rows, *, static=False):
    examples = encode_in_order(job.task, rows, None, "train")
    return parse(tf.constant(list(examples.records())), examples.features, static=static)


def measure(job, weights, batch, **options):
    """Returns a training step's losses and metrics, and the student's pass."""
    weights = {name: tf.convert_to_tensor(value) for name, value in weights.items()}
    context = Context(weights, PassOptions(training=True, **options))
    measures = Measures(job.task.measure(context, batch), tf.ones(len(next(iter(batch.values())))))
    means = measures.finish(tf.reduce_sum(measures.by_row(), 0))
    return {name: float(value) for name, value in means.items()}, forward_pass(context)


def kl(p, q):
    return rel_entr(p, q).sum(-1)


def numpy_divergence(student, teacher, beta):
    q, p = softmax(np.float64(student), -1), softmax(np.float64(teacher), -1)
    if beta in (0, 1):
        return kl(q, p) if beta else kl(p, q)
    mixture = beta * p + (1 - beta) * q
    return beta * kl(p, mixture) + (1 - beta) * kl(q, mixture)


def standardised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


@pytest.fixture(scope="module")
def encoder_teacher(tmp_path_factory):
    """Returns a function from a task to a model directory with a BERT of three layers."""
    root = tmp_path_factory.mktemp("teachers")
    settings = BERT | EAGER | {"model.num_encoder_layers": 3, "model.dropout": 0, "train.steps": 1}
    settings |= {"model.activation": "relu"}

    def teacher(task):
        if not (root / task).exists():
            column = {"data.targets_column": "words"} if task == "regression" else {}
            pipeline.train(root / task, ROWS[task], task=task, settings=settings | column)
        return root / task

    return teacher


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_a_divergence_and_its_gradient_equal_numpys(beta):
    student, teacher = np.float32(3 * np.random.RandomState(0).randn(2, 2, 6) - 40)
    student[0, 0] = teacher[0, 0] = -1e9
    logits, factors = tf.constant(student), np.float32([1, -2])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        value = divergences.generalised_divergence(logits, tf.constant(teacher), beta)
        total = tf.reduce_sum(value * factors)
    np.testing.assert_allclose(value, numpy_divergence(student, teacher, beta), atol=2e-5)
    nudges = 1e-5 * np.eye(6)[:, None]
    up, down = (numpy_divergence(student + x, teacher, beta) for x in (nudges, -nudges))
    slopes = (factors * (up - down) / 2e-5).T
    np.testing.assert_allclose(tape.gradient(total, logits), slopes, atol=2e-5)


def test_each_layer_matches_the_last_of_the_block_that_it_replaces():
    assert hidden.matched_layers(3, 12) == [4, 8, 12]
    assert hidden.matched_layers(1, 6) == [6]
    assert hidden.matched_layers(4, 2) == [1, 1, 2, 2]


def numpy_bert(weights, scope, ids, depth):
    """Returns a BERT's states and each layer's queries, keys and values, for one unpadded row."""

    def norm(x, name):
        gamma, beta = (weights[f"{scope}{name}/LayerNorm/{part}"] for part in ("gamma", "beta"))
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * gamma + beta

    def dense(x, name):
        return x @ weights[f"{scope}{name}/kernel"] + weights[f"{scope}{name}/bias"]

    x = np.float64(weights[f"{scope}embeddings/weights"][ids])
    x += weights[f"{scope}embeddings/positions"][: len(ids)]
    x = norm(x + weights[f"{scope}embeddings/token_types"][0], "encoder")
    states, projections = [], []
    for layer in range(depth):
        attention, ffn = f"encoder/layer_{layer}/self_attention", f"encoder/layer_{layer}/ffn"
        projections.append([dense(x, f"{attention}/{part}_proj") for part in "qkv"])
        heads = zip(*(np.split(y, 2, -1) for y in projections[-1]), strict=True)
        mixed = np.hstack([softmax(q @ k.T / q.shape[1] ** 0.5, -1) @ v for q, k, v in heads])
        x = norm(x + dense(mixed, f"{attention}/output_proj"), attention)
        x = norm(x + dense(np.maximum(dense(x, f"{ffn}/dense"), 0), f"{ffn}/dense_1"), ffn)
        states.append(x)
    return states, projections


@pytest.mark.parametrize(("hidden_weight", "on_tpu"), [(3, False), (0, False), (3, True)])
def test_hidden_states_and_relations_equal_numpys(encoder_teacher, hidden_weight, on_tpu):
    settings = {"model.hidden_size": 8, "model.num_encoder_layers": 2}
    settings |= {"distill.hidden_weight": hidden_weight, "distill.relation_weight": 2}
    settings |= {"distill.relation_heads": 4, "distill.relation_layer": 2}
    job = job_of(encoder_teacher("classification"), settings, LABELLED)
    weights, batch = random_weights(job), batch_of(job, LABELLED[:3], static=on_tpu)
    means, _ = measure(job, weights, batch, on_tpu=on_tpu)

    def relations(vectors):
        return np.array([softmax(x @ x.T / x.shape[1] ** 0.5, -1) for x in np.split(vectors, 4, 1)])

    errors, divergence = [], []
    for ids, mask in zip(batch["input_ids"].numpy(), batch["input_mask"].numpy(), strict=True):
        ours, our_projections = numpy_bert(weights, "", ids[mask > 0], 2)
        theirs, their_projections = numpy_bert(weights, "teacher/", ids[mask > 0], 3)
        pairs = zip(their_projections[1], our_projections[1], strict=True)
        divergence.extend(sum(kl(relations(a), relations(b)).mean(0) for a, b in pairs))
        if hidden_weight:
            guess = (
                standardised(np.array(ours)) @ weights["training_only/encoder_projection/kernel"]
            )
            errors.extend(np.square(guess - standardised(np.array(theirs[1:]))).mean((0, 2)))
    assert means["relation_loss"] == pytest.approx(np.mean(divergence), rel=1e-4)
    total = means["classification_loss"] / 2 + 2 * means["distillation_loss"]
    total += 2 * np.mean(divergence)
    if hidden_weight:
        assert means["encoder_hidden_loss"] == pytest.approx(np.mean(errors), rel=1e-4)
        total += 3 * np.mean(errors)
    assert means["loss"] == pytest.approx(total, rel=1e-4)


def test_a_copy_of_the_teacher_has_no_loss_but_its_tasks(trained):
    job = job_of(trained, EVERY_LOSS)
    stored = tensors(trained / "model.ckpt-60")
    weights = {name: stored[name.removeprefix("teacher/")] for name in random_weights(job)}
    means, _ = measure(job, weights, batch_of(job, PARTLY[:3]))
    for name in ("distillation", "encoder_hidden", "decoder_hidden", "relation", "on_policy"):
        assert means[f"{name}_loss"] == pytest.approx(0, abs=1e-5)


def test_the_on_policy_loss_is_a_mean_for_each_of_the_students_samples(trained, monkeypatch):
    job = job_of(trained, NARROW | {"distill.on_policy_weight": 1, "distill.on_policy_beta": 0.2})
    weights, batch = random_weights(job), batch_of(job, PAIRS[:3])
    samples = np.int32([[5, 1, 0, 0], [7, 8, 9, 6], [1, 0, 0, 0]])
    monkeypatch.setattr(on_policy, "sample", lambda *_: tf.constant(samples))
    means, _ = measure(job, weights, batch)

    def logits(task, scope, row):
        context = forward_pass(Context(weights, PassOptions())).frozen(scope)
        alone = {"inputs": batch["inputs"][row : row + 1], "targets": samples[row : row + 1]}
        task.measure(context, {name: tf.constant(x) for name, x in alone.items()})
        return forward_pass(context).logits[0].logits[: np.count_nonzero(samples[row])]

    by_row = [
        numpy_divergence(
            logits(job.built_in, "", n), logits(job.teacher, "teacher/", n), 0.2
        ).mean()
        for n in range(3)
    ]
    assert means["on_policy_loss"] == pytest.approx(np.mean(by_row), rel=1e-4)


@pytest.mark.parametrize("temperature", [1.0, 0.3])
def test_samples_follow_the_students_distribution_in_the_chosen_share_of_steps(
    trained, monkeypatch, temperature
):
    settings = {"distill.on_policy_weight": 1, "distill.on_policy_share": 0.3}
    settings["distill.on_policy_temperature"] = temperature
    job = job_of(trained, settings | {"decode.max_decode_len": 1, "warm_start.decoder_layers": 1})
    weights, drawn, sample = random_weights(job), [], on_policy.sample
    monkeypatch.setattr(on_policy, "sample", lambda *x: drawn.append(sample(*x)) or drawn[-1])
    is_due = [
        Context({}, PassOptions(step=step)).uniform([1], "on_policy")[0] < 0.3 for step in range(20)
    ]
    batch = batch_of(job, PAIRS[:1] * 1000)
    idle, _ = measure(job, weights, batch_of(job, PAIRS[:1]), step=is_due.index(False))
    assert idle["on_policy_loss"] == 0 and not drawn
    means, student = measure(job, weights, batch, step=is_due.index(True))
    probs = np.exp(log_softmax(student.logits[0].logits[0] / temperature))
    shares = np.bincount(drawn[0][:, 0], minlength=len(probs)) / 1000
    assert np.all(np.abs(shares - probs) < 4 * np.sqrt(probs / 1000) + 1e-3)
    assert means["on_policy_loss"] > 0


@pytest.mark.parametrize("task", ROWS)
def test_rows_without_targets_get_only_the_teachers_loss(encoder_teacher, task):
    rows = ROWS[task][:5]
    partly = rows[:3] + [{k: x for k, x in row.items() if k not in TARGETS} for row in rows[3:]]
    if task not in ("multi_label", "question_answering"):
        partly[4] |= {"targets": " ", "words": None}
    job = job_of(encoder_teacher(task), {"distill.allow_unlabelled": True}, partly)
    weights = random_weights(job)
    mixed, labelled, whole = (
        measure(job, weights, batch_of(job, some))[0] for some in (partly, rows[:3], rows)
    )
    (own,) = mixed.keys() & {"task_loss", "regression_loss", "classification_loss"}
    for name, same, other in ((own, labelled, whole), ("distillation_loss", whole, labelled)):
        assert mixed[name] == pytest.approx(same[name], rel=1e-5)
        assert mixed[name] != pytest.approx(other[name], rel=1e-5)
    with pytest.raises(InputError, match="no column"):
        encode_in_order(job.task, partly, None, "evaluate")


def test_a_regressor_teaches_its_estimates_from_a_file_without_targets(encoder_teacher, tmp_path):
    teacher, rows = encoder_teacher("regression"), [{"inputs": x["inputs"]} for x in PAIRS[:4]]
    settings = {"distill.teacher": teacher, "distill.allow_unlabelled": True, "train.steps": 2}
    settings |= {"model.hidden_size": 8, "train.batch_size": 4, "train.save_checkpoints_steps": 1}
    settings |= {"distill.task_balance": 0.25, "runtime.iterations_per_loop": 1}
    pipeline.train(tmp_path, rows, settings=settings | EAGER)
    ours, theirs = (
        np.array([x["prediction"] for x in pipeline.predict(model, rows, settings=EAGER)])
        for model in (tmp_path / "model.ckpt-1", teacher)
    )
    second = read_jsonl(tmp_path / "metrics.jsonl")[1]
    assert second["distillation_loss"] == pytest.approx(np.mean((ours - theirs) ** 2), rel=1e-3)
    assert second["loss"] == pytest.approx(0.75 * second["distillation_loss"])
    assert second["regression_loss"] == 0
    with pytest.raises(InputError, match="hidden_weight was 0"):
        pipeline.train(tmp_path, rows, settings={"distill.hidden_weight": 1, "train.steps": 3})


def test_a_regressor_that_records_no_units_teaches_targets_of_any_scale(encoder_teacher, tmp_path):
    rows = [{"inputs": "the cat", "targets": 1000 + 10 * n} for n in (-1, 1)]
    foreign = write_folder(tmp_path, "bert", "regressor")
    copy, narrow = job_of(foreign, {}, rows), job_of(foreign, {"model.hidden_size": 4}, rows)
    assert not copy.plan_warm_start().new
    assert (copy.config.heads.value_mean, copy.config.heads.value_scale) == (0, 1)
    assert (narrow.config.heads.value_mean, narrow.config.heads.value_scale) == (1000, 10)
    with pytest.raises(InputError, match=r"have 1000 and 10\. .* heads\.value_scale"):
        job_of(encoder_teacher("regression"), {"data.targets_column": "targets"}, rows)


def test_packing_leaves_the_losses_as_they_are(trained, tmp_path):
    settings = NARROW | EAGER | {"distill.hidden_weight": 1, "distill.relation_weight": 1}
    settings |= {"distill.teacher": trained, "train.steps": 1, "train.batch_size": 2}
    for name, pack in (("plain", False), ("packed", True)):
        pipeline.train(tmp_path / name, PAIRS[:2], settings=settings | {"train.pack": pack})
    plain, packed = (read_jsonl(tmp_path / x / "metrics.jsonl")[0] for x in ("plain", "packed"))
    assert packed["tokens"] == 2 * plain["tokens"]
    for name in ("encoder_hidden_loss", "decoder_hidden_loss", "relation_loss", "gradient_norm"):
        assert packed[name] == pytest.approx(plain[name], rel=1e-4)


@pytest.mark.parametrize("runtime", runtime_cases(exhaustive="distribute"))
def test_every_loss_survives_a_split_and_a_resume_and_leaves_a_plain_student(
    trained, tmp_path, runtime, caplog
):
    settings = EVERY_LOSS | {"distill.teacher": trained, "distill.on_policy_share": 0.6}
    settings |= {"model.hidden_size": 8, "model.num_decoder_layers": 1, "model.dropout": 0.1}
    settings |= {"train.steps": 4, "train.batch_size": 4, "train.save_checkpoints_steps": 2}
    settings |= {"optimizer.name": "sgd", "optimizer.learning_rate": 0.02}
    settings |= {"runtime.iterations_per_loop": 1}
    split = {"train.micro_batch_size": 3, "train.recompute": True, "runtime.name": runtime}
    eager = pipeline.train(tmp_path / "eager", PARTLY, settings=settings | EAGER)
    parts = pipeline.train(tmp_path / "parts", PARTLY, settings=settings | split)
    assert_same_tensors(eager["checkpoint"], parts["checkpoint"], atol=1e-5)
    logged = read_jsonl(tmp_path / "parts/metrics.jsonl")
    assert {step["on_policy_loss"] > 0 for step in logged} == {False, True}

    resumed = shutil.copytree(tmp_path / "eager", tmp_path / "resumed")
    (resumed / "model.ckpt-4.index").unlink()
    again = pipeline.train(resumed, PARTLY, settings=EAGER)
    assert again["updates"] == 2
    assert_same_tensors(eager["checkpoint"], again["checkpoint"], atol=0)
    name = "training_only/decoder_projection/kernel"
    assert np.any(tensors(resumed / "model.ckpt-2")[name] != tensors(again["checkpoint"])[name])

    caplog.clear()
    from_file = EVERY_LOSS | EAGER | {"distill.teacher": trained, "decode.max_decode_len": 1}
    assert pipeline.evaluate(resumed, PAIRS[:2], settings=from_file)["distillation_loss"] > 0
    tuned = new_job(parse_settings({"warm_start.checkpoint": resumed}), None, PAIRS)
    assert not tuned.plan_warm_start().unused
    results("checkpoint", "strip", "--checkpoint", resumed, "--output", tmp_path / "stripped")
    assert name not in tensors(next(tmp_path.glob("stripped/*.index")).with_suffix(""))
    assert "training_only" not in caplog.text
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_shared_encoder_gives_the_update_of_a_frozen_copy(trained, tmp_path):
    settings = {"distill.teacher": trained, "warm_start.decoder_layers": 1, "train.steps": 2}
    settings |= {"distill.hidden_weight": 1, "distill.on_policy_weight": 1, "train.batch_size": 4}
    settings |= {"train.save_checkpoints_steps": 1}
    frozen = {"optimizer.freeze": ["^encoder/", "^embeddings/"]} | EAGER
    copy = pipeline.train(tmp_path / "copy", PAIRS, settings=settings | frozen)
    settings |= {"distill.share_encoder": True}
    shared = pipeline.train(tmp_path / "shared", PAIRS, settings=settings)
    assert_same_tensors(copy["checkpoint"], shared["checkpoint"], atol=1e-5)
    (tmp_path / "shared/model.ckpt-2.index").unlink()
    again = pipeline.train(tmp_path / "shared", PAIRS, settings=EAGER)
    assert_same_tensors(copy["checkpoint"], again["checkpoint"], atol=1e-5)
    loaded = step_traits_of(job_of(trained, settings).task).external_weights.weights
    assert {name.partition("/")[0] for name in loaded} <= {"decoder", "logits"}


def test_settings_that_cannot_work_are_refused(trained, encoder_teacher, tmp_path):
    def refused(message, settings, teacher=trained, rows=PAIRS):
        with pytest.raises(InputError, match=message):
            pipeline.train(tmp_path, rows, settings={"distill.teacher": teacher} | settings)

    share, relations = {"distill.share_encoder": True}, {"distill.relation_weight": 1}
    sampled = {"distill.on_policy_weight": 1}
    refused("relation_weight needs a", relations, teacher=None)
    refused("Choose a divisor of 16", relations | {"distill.relation_heads": 3})
    refused("from 1 to 1", relations | {"distill.relation_layer": 2})
    refused("share_encoder freezes", share | relations)
    refused("model.hidden_size is 8", share | NARROW)
    refused("has another", share | {"warm_start.checkpoint": trained / "model.ckpt-20"})
    refused("one sample for each row", sampled | {"train.pack": True})
    refused("only for .* seq2seq", sampled, encoder_teacher("classification"), LABELLED)
    refused("data distil", {"distill.allow_unlabelled": True})
    refused("no column 'targets'", sampled, rows=PARTLY)


def test_a_teacher_without_the_tasks_head_is_told_to_be_fine_tuned(tmp_path):
    with pytest.raises(InputError, match=r"no masked_lm/.* Fine-tune it first"):
        job_of(write_folder(tmp_path, "bert", "base"), {})


def test_a_setting_of_a_loss_that_is_off_gets_a_warning(trained, caplog):
    settings = {"distill.on_policy_share": 0.5, "distill.relation_heads": 2}
    job_of(trained, settings | {"distill.relation_weight": 1})
    warnings = [x.getMessage() for x in caplog.records if x.levelno == logging.WARNING]
    assert warnings == [
        "distill.on_policy_share does nothing, since distill.on_policy_weight is 0."
    ]
