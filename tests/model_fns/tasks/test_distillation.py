"""Distillation: its loss against NumPy, and whole runs with a teacher."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import Feature, InputError
from seqsmith.data.vocabulary import train_pieces
from seqsmith.model_fns import Loss, Task, Weight
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.jobs.build import new_job
from seqsmith.pipeline.runtimes.distribute import DistributeRuntime
from seqsmith.pipeline.training.prepare import finalize_settings
from tests.support import (
    PAIRS,
    POINTS,
    Line,
    assert_same_tensors,
    contents,
    read_jsonl,
    results,
    runtime_cases,
    shared,
    tensors,
)


class Tagger(Task):
    """One of three labels for each token. The teacher has a table and a scale of its own."""

    def features(self):
        tokens = Feature("int32", (4,), padded=True)
        return {"ids": tokens, "labels": Feature("int32", (4,), padded=True, target=True)}

    def weights(self):
        return {"table": Weight((5, 3))}

    def logits(self, context, batch):
        return tf.gather(context.weight("table"), batch["ids"])

    def measure(self, context, batch):
        logits, real = self.logits(context, batch), tf.cast(batch["ids"] > 0, tf.float32)
        context.mark_logits(logits, mask=real)
        nll = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["labels"], logits)
        return {"loss": Loss(tf.reduce_sum(nll * real, 1), tf.reduce_sum(real, 1))}

    def teacher(self):
        return NoisyTagger()


class NoisyTagger(Tagger):
    def weights(self):
        return {"table": Weight((5, 3)), "scale": Weight((1,))}

    def logits(self, context, batch):
        return context.dropout(super().logits(context, batch), 0.5, "t") * context.weight("scale")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("micro_batch_size", [None, 2])
def test_the_loss_and_its_gradient_equal_numpys(tmp_path, runtime, micro_batch_size):
    student, teacher = np.random.RandomState(0).randn(2, 5, 3).astype(np.float32)
    write_tensors(str(tmp_path / "student"), {"table": student})
    write_tensors(str(tmp_path / "teacher"), {"table": teacher, "scale": np.float32([1.5])})
    rows = [
        {"ids": [1, 2, 3, 4], "labels": [0, 2, 1, 1]},
        {"ids": [4], "labels": [2]},
        {"ids": [2, 2], "labels": [1, 0]},
    ]
    balance, temperature = 0.3, 2.5
    settings = {"distill.task_balance": balance, "distill.temperature": temperature}
    settings |= {"distill.teacher": tmp_path / "teacher", "runtime.name": runtime}
    training = {"optimizer.name": "sgd", "optimizer.learning_rate": 1, "train.steps": 2}
    training |= {"train.batch_size": 3, "train.micro_batch_size": micro_batch_size}
    training |= {"train.save_checkpoints_steps": 1, "runtime.iterations_per_loop": 1}
    start = {"init_checkpoint": tmp_path / "student", "task": Tagger()}
    pipeline.train(tmp_path / "run", rows, **start, settings=settings | training)
    first = tmp_path / "run/model.ckpt-1"

    ids, labels = (np.concatenate([row[key] for row in rows]) for key in ("ids", "labels"))
    z, hot = student[ids].astype(np.float64), np.eye(3)[labels]
    p, q = softmax(1.5 * teacher[ids] / temperature), softmax(z / temperature)
    hard, soft = -(hot * np.log(softmax(z))).sum(1).mean(), (p * np.log(p / q)).sum(1).mean()
    wanted = {"task_loss": hard, "distillation_loss": soft}
    wanted["loss"] = balance * hard + (1 - balance) * temperature**2 * soft
    by_token = balance * (softmax(z) - hot) + (1 - balance) * temperature * (q - p)
    gradient = np.eye(5)[ids].T @ by_token / len(ids)

    logged, second = read_jsonl(tmp_path / "run/metrics.jsonl")
    evaluated = pipeline.evaluate(tmp_path / "student", rows, task=Tagger(), settings=settings)
    for reported in (logged, evaluated):
        assert {name: reported[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)
    teacher_alone = {"distill.teacher": tmp_path / "teacher", "runtime.eager": True}
    after = pipeline.evaluate(first, rows, task=Tagger(), settings=teacher_alone)
    # The second step still has the teacher that is on disk.
    assert second["distillation_loss"] == pytest.approx(after["distillation_loss"], abs=1e-6)
    soft_part = (1 - balance) * temperature**2 * after["distillation_loss"]
    assert after["loss"] == pytest.approx(balance * after["task_loss"] + soft_part, abs=1e-6)
    saved = tensors(first)
    assert saved.keys() == {"table", "global_step"}
    np.testing.assert_allclose(student - saved["table"], gradient, atol=1e-6)


@pytest.mark.parametrize("runtime", runtime_cases(exhaustive="distribute"))
def test_a_shrunk_student_resumes_exactly_and_outlives_its_teacher(
    trained, tmp_path, pairs, runtime, monkeypatch
):
    teacher = shutil.copytree(trained, tmp_path / "teacher")
    before, runtimes, train = contents(teacher), [], DistributeRuntime.train
    monkeypatch.setattr(
        DistributeRuntime, "train", lambda self, *x: (runtimes.append(self), train(self, *x))
    )
    flags = ["--teacher_checkpoint", teacher, "--student_decoder_layers=1", "--dropout=0.1"]
    flags += ["--train_data", pairs, "--runtime", runtime, "--save_checkpoints_steps=2"]
    (whole,) = results("train", "--model_dir", tmp_path / "whole", "--train_steps=4", *flags)
    resumed = shutil.copytree(tmp_path / "whole", tmp_path / "resumed")
    (resumed / "model.ckpt-4.index").unlink()
    (again,) = results("train", "--model_dir", resumed, "--runtime", runtime)
    assert again["updates"] == 2
    assert_same_tensors(whole["checkpoint"], again["checkpoint"], atol=0)

    assert contents(teacher) == before
    assert len(runtimes) == (2 if runtime == "distribute" else 0)
    stored = tensors(teacher / "model.ckpt-60")
    for name, variable in (x for used in runtimes for x in used.engine.external_variables.items()):
        if name.startswith("teacher/"):
            np.testing.assert_array_equal(variable, stored[name.removeprefix("teacher/")])
    assert not [n for n in tensors(whole["checkpoint"]) if "teacher" in n or "layer_1" in n]

    shutil.rmtree(teacher)
    assert len(list(pipeline.predict(resumed, PAIRS[:2], settings={"runtime.eager": True}))) == 2
    assert results("export", "--checkpoint", resumed, "--output", tmp_path / "export")
    with pytest.raises(InputError, match=r"Cannot use the teacher .* no checkpoint"):
        pipeline.train(resumed, settings={"train.steps": 5})


@pytest.mark.parametrize(
    ("given", "rate", "schedule"),
    [
        ({}, 1e-2, "linear"),
        ({"optimizer.learning_rate": 0.5}, 0.5, "constant"),
        ({"optimizer.schedule": "cosine"}, 1e-3, "cosine"),
        ({"optimizer.name": "adam"}, 1e-4, "constant"),
        ({"warm_start.decoder_layers": None}, 1e-3, "constant"),
    ],
)
def test_a_shrunk_model_has_a_rate_of_its_own_unless_one_is_chosen(trained, given, rate, schedule):
    settings = {"warm_start.checkpoint": str(trained), "warm_start.decoder_layers": 1} | given
    optimizer = finalize_settings(new_job(settings, None, PAIRS), len(PAIRS)).config.optimizer
    assert (optimizer.learning_rate, optimizer.schedule) == (rate, schedule)


def test_a_perfect_match_reads_zero(trained):
    settings = {"distill.teacher": trained, "runtime.eager": True, "decode.max_decode_len": 1}
    same = pipeline.evaluate(trained, PAIRS[:5], settings=settings)
    assert same["distillation_loss"] == pytest.approx(0, abs=1e-6)
    assert same["loss"] == pytest.approx(same["task_loss"] / 2, abs=1e-5)
    other = pipeline.evaluate(trained / "model.ckpt-20", PAIRS[:5], settings=settings)
    assert other["distillation_loss"] > 1e-3


def test_layers_are_copied_evenly_spaced(trained):
    job = new_job(
        parse_settings({"distill.teacher": trained, "warm_start.decoder_layers": 2}), None, None
    )
    plan, kernel = job.plan_warm_start(), "decoder/layer_{}/ffn/dense/kernel".format
    assert [plan.assignment_map.get(kernel(n)) for n in range(3)] == [kernel(0), None, kernel(1)]
    assert kernel(1) in plan.unused and plan.share == 1


@pytest.mark.parametrize("size", [{"model.hidden_size": 8}, {"warm_start.preset": "pegasus-tiny"}])
def test_a_student_of_another_width_takes_all_but_the_weights(trained, size):
    job = new_job(parse_settings({"distill.teacher": trained} | size), None, None)
    teacher = pipeline.load_task(trained)[0]
    assert job.source is None and job.config.model.hidden_size != teacher.model.hidden_size
    assert (job.config.data, job.config.model.vocab_size) == (
        teacher.data,
        teacher.model.vocab_size,
    )
    assert job.vocabulary.tokens() == teacher.vocabulary.tokens()


def test_a_student_remapped_to_its_teacher_reads_what_the_teacher_read(tiny, tmp_path):
    teacher, student = tmp_path / "teacher", tmp_path / "student"
    own = {"model.vocab_size": 128, "data.prefix": "here ", "runtime.eager": True}
    pipeline.train(teacher, PAIRS, settings=tiny | own | {"train.steps": 1})
    source = shared("reference/upstream/pegasus")
    results(
        "checkpoint", "remap", "--checkpoint", source, "--output", student, "--new_vocab", teacher
    )
    given = {"distill.teacher": teacher, "warm_start.checkpoint": student, "data.max_target_len": 9}
    job = new_job(parse_settings(given), None, None)
    data = job.config.data
    assert (data.prefix, data.max_input_len, data.max_target_len) == ("here ", 32, 9)
    assert job.plan_warm_start().share == 1


def test_what_cannot_be_distilled_is_refused(trained, tmp_path):
    def refused(message, task=None, rows=PAIRS, **settings):
        settings = {"distill": {"teacher": trained}} | settings
        with pytest.raises(InputError, match=message):
            pipeline.train(tmp_path / "run", rows, task=task, settings=settings)

    refused("is 4, but the source has 3", warm_start={"decoder_layers": 4})
    refused("starts from neither", warm_start={"decoder_layers": 1, "preset": "tiny"})
    refused("not in the checkpoint", Line(), POINTS)
    (tmp_path / "other.model").write_bytes(train_pieces(["some other words"], 30, newline=False))
    other = tmp_path / "other"
    results(
        "checkpoint",
        "remap",
        "--checkpoint",
        trained,
        "--output",
        other,
        f"--new_vocab={other}.model",
    )
    refused("different vocabularies", warm_start={"checkpoint": other})
    write_tensors(
        str(tmp_path / "line"), {"slope": np.ones([2, 1], "f"), "offset": np.ones(1, "f")}
    )
    refused("mark_logits", Line(), POINTS, distill={"teacher": tmp_path / "line"})


def test_a_run_is_not_resumed_under_another_teacher(tmp_path):
    for name, scale in (("a", 1), ("b", 2)):
        table = {"table": np.ones([5, 3], "f"), "scale": np.float32([scale])}
        write_tensors(str(tmp_path / name), table)

    def train(teacher, steps):
        settings = {"distill.teacher": teacher, "train.steps": steps, "runtime.eager": True}
        pipeline.train(
            tmp_path / "run", [{"ids": [1], "labels": [1]}], task=Tagger(), settings=settings
        )

    train(tmp_path / "a", 1)
    with pytest.raises(InputError, match=r"content of distill\.teacher"):
        train(tmp_path / "b", 2)
    with pytest.raises(InputError, match="another loss"):
        train(None, 2)


def test_the_teachers_decodes_become_a_training_file(trained, tmp_path):
    (tmp_path / "inputs.txt").write_text("".join(row["inputs"] + "\n" for row in PAIRS[:5]))
    output, eager = tmp_path / "decodes.jsonl", {"runtime.eager": True}
    words = ["data", "distil", "--checkpoint", trained, "--data", tmp_path / "inputs.txt"]
    assert results(*words, "--output", output, settings=eager)[0]["rows"] == 5
    decodes = pipeline.predict(trained, PAIRS[:5], settings=eager)
    assert [json.loads(line) for line in output.read_text().splitlines()] == [
        {"inputs": row["inputs"], "targets": result["prediction"]}
        for row, result in zip(PAIRS, decodes, strict=False)
    ]
    with pytest.raises(InputError, match="never overwritten"):
        results(*words, "--output", output)
    with pytest.raises(InputError, match="both be written as 'targets'"):
        results(*words, "--output", tmp_path / "back.jsonl", "--inputs_column=targets")
