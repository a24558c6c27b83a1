"""How labels find their classes, and when a checkpoint's head is kept."""

import json
import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.data.readers import SkipBadRows
from seqsmith.pipeline.jobs.build import new_job
from tests.model_fns.tasks.head_cases import HEADS, TEXTS, recorded, write_classifier
from tests.support import read_jsonl, results
from tests.task_cases import BERT

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
FROZEN_STEP = EAGER | {"train.steps": 1, "optimizer.learning_rate": 0, "model.dropout": 0}
NLI = ("entailment", "neutral", "contradiction")
NEW_HEAD = ["classifier/bias", "classifier/kernel"]


def rows_of(labels):
    return [{"inputs": TEXTS[n % 4], "targets": label} for n, label in enumerate(labels)]


def parquet_of(folder, labels, names):
    """Writes a ClassLabel column, with the metadata that Hugging Face datasets gives it."""
    features = {"inputs": {"dtype": "string", "_type": "Value"}}
    features["targets"] = {"names": list(names), "_type": "ClassLabel"}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path = folder / "rows.parquet"
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows_of(labels), metadata=metadata), path)
    return str(path)


def job_from(tmp_path, head, data, task="classification", **settings):
    start = {"warm_start.checkpoint": write_classifier(tmp_path / "start", head)}
    return new_job(start | {key.replace("__", "."): x for key, x in settings.items()}, task, data)


def indices(job, labels):
    return [job.task.encode(Row(row, "here"), targets=True)["label"] for row in rows_of(labels)]


def warnings_in(caplog):
    return " ".join(x.getMessage() for x in caplog.records if x.levelno >= logging.WARNING)


def test_a_files_metadata_names_the_classes_and_marks_rows_without_one(tmp_path):
    data = parquet_of(tmp_path, [2, 0, -1, 1], NLI)
    with pytest.raises(InputError, match=r"row 3: it has no label.*--skip_bad_rows"):
        new_job(BERT, "classification", data)
    job = new_job(BERT, "classification", skipping := SkipBadRows(data))
    assert (job.config.heads.labels, list(skipping.skipped)) == (NLI, [2])
    assert indices(job, [2, "neutral"]) == [2, 1]
    with pytest.raises(InputError, match="-1 often means no label"):
        indices(job, [-1])


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        ([0, 1, 2, -1], "-1 is trained as a class"),
        ([-1, 1], ""),
        ([-2, -1, 0, 1], ""),
        (["3,7", "3", "3,0", "0"], "'3,0' in 'targets' looks like several labels"),
        (["late|rude", "late", "fine"], "--task multi_label"),
        (["['a', 'b']", "['a']"], "--task multi_label"),
        (["Health, Beauty", "Toys"], ""),
        (["1,00", "2,00"], ""),
        (["Spam", "spam", "ham"], "differ only in case"),
    ],
)
def test_each_label_is_a_class_and_doubtful_ones_get_a_warning(caplog, labels, warning):
    job = new_job(BERT, "classification", rows_of(labels))
    assert set(job.config.heads.labels) == set(map(str, labels))
    assert len(set(indices(job, labels))) == len(labels)
    assert warning in warnings_in(caplog) if warning else not warnings_in(caplog)


@pytest.mark.parametrize(
    ("head", "labels", "expected", "logged"),
    [
        (["False", "True"], [True, "false"], [1, 0], "classes are kept"),
        (["1.0", "0.0"], [0, 1], [1, 0], "classes are kept"),
        (["POSITIVE", "NEGATIVE"], ["negative", "Positive"], [1, 0], "classes are kept"),
        (["NEGATIVE", "POSITIVE"], [1, "0", 1.0], [1, 0, 1], "0 is 'NEGATIVE', 1 is 'POSITIVE'"),
        (["LABEL_0", "LABEL_1"], [1, 0], [1, 0], "1 is 'LABEL_1'"),
        (NLI, [0, 2], [0, 2], "only 2 of the checkpoint's 3 classes"),
    ],
)
def test_a_head_that_covers_the_labels_is_kept(tmp_path, caplog, head, labels, expected, logged):
    job = job_from(tmp_path, head, rows_of(labels), task=None)
    assert (job.config.heads.labels, job.plan_warm_start(convert=False).new) == (tuple(head), [])
    assert indices(job, labels) == expected
    assert logged in caplog.text


@pytest.mark.parametrize(
    ("head", "labels"),
    [
        (["NEGATIVE", "POSITIVE"], [1, 2]),
        (["1", "2", "3"], [0, 1]),
        (["LABEL_0", "LABEL_1"], ["cat", "dog"]),
    ],
)
def test_any_other_head_is_replaced(tmp_path, head, labels):
    job = job_from(tmp_path, head, rows_of(labels))
    assert job.config.heads.labels == tuple(map(str, labels))
    assert job.plan_warm_start(convert=False).new == NEW_HEAD


def test_replacing_or_dropping_a_head_is_a_warning(tmp_path, caplog):
    start = write_classifier(tmp_path / "start", ["NEGATIVE", "POSITIVE"])
    for task, labels in (("classification", "abc"), ("regression", [0.5, 2])):
        caplog.clear()
        pipeline.train(
            tmp_path / task, rows_of(labels), init_checkpoint=start, task=task, settings=FROZEN_STEP
        )
        assert "classifier" in warnings_in(caplog)


def test_numbers_are_evaluated_against_a_heads_names_as_in_transformers(tmp_path, caplog):
    start = write_classifier(tmp_path, HEADS["named"]["labels"])
    found = pipeline.evaluate(start, rows_of(HEADS["named"]["targets"]), settings=EAGER)
    assert found["loss"] == pytest.approx(recorded("named")["loss"], abs=1e-5)
    assert "index the model's classes: 0 is 'NEGATIVE', 1 is 'POSITIVE'" in caplog.text
    with pytest.raises(InputError, match="the label '2' is none of the model's"):
        pipeline.evaluate(start, rows_of([2]), settings=EAGER)


@pytest.mark.parametrize(
    ("head", "names", "classes", "expected"),
    [
        (NLI[::-1], NLI, NLI[::-1], [2, 1]),
        (["LABEL_0", "LABEL_1"], ("neg", "pos"), ("neg", "pos"), [0, 1]),
        (["NEGATIVE", "POSITIVE"], ("neg", "pos"), ("neg", "pos"), [0, 1]),
    ],
)
def test_a_files_names_decide_before_positions(tmp_path, head, names, classes, expected):
    job = job_from(tmp_path, head, parquet_of(tmp_path, [0, 1], names))
    assert (job.config.heads.labels, job.plan_warm_start(convert=False).new) == (classes, [])
    rows = [Row(row, "here", classes={"targets": names}) for row in rows_of([0, 1])]
    assert [job.task.encode(row, targets=True)["label"] for row in rows] == expected


def test_a_file_that_declares_fewer_classes_gets_a_new_head(tmp_path):
    job = job_from(tmp_path, NLI, parquet_of(tmp_path, [0, 1], "01"))
    assert job.config.heads.labels == ("0", "1")
    assert job.plan_warm_start(convert=False).new == NEW_HEAD


@pytest.mark.parametrize("names", [NLI, ("1", "2", "3")])
def test_a_model_of_bare_numbers_goes_on_reading_them_whatever_the_file_calls_them(tmp_path, names):
    task, _ = pipeline.load_task(write_classifier(tmp_path, ["-1", "0", "1", "2"]))
    rows = [Row(row, "here", classes={"targets": names}) for row in rows_of([-1, 0, 2])]
    assert [task.encode(row, targets=True)["label"] for row in rows] == [0, 1, 3]


def test_only_an_older_directory_reads_a_decimal_comma(tmp_path):
    start, saved = write_classifier(tmp_path / "start", ["0", "3"]), tmp_path / "saved"
    results("checkpoint", "convert", "--checkpoint", start, "--output", saved)
    row = Row(rows_of(["3,0"])[0], "here")
    for checkpoint in (start, saved):
        with pytest.raises(InputError, match="the label '3,0' is none of the model's"):
            pipeline.load_task(checkpoint)[0].encode(row, targets=True)
    manifest = json.loads((saved / "seqsmith.json").read_text())
    del manifest["config"]["heads"]["decimal_commas"]
    (saved / "seqsmith.json").write_text(json.dumps(manifest))
    assert pipeline.load_task(saved)[0].encode(row, targets=True)["label"] == 1
    tuned = new_job({"warm_start.checkpoint": saved}, None, rows_of([0, 3]))
    assert not tuned.config.heads.decimal_commas


def test_the_user_can_name_numbered_labels_in_training(tmp_path):
    job = job_from(tmp_path, ["0", "1"], rows_of([0, 1]), heads__labels=["no", "yes"])
    assert (job.config.heads.labels, indices(job, [1, 0, "yes"])) == (("no", "yes"), [1, 0, 1])
    assert job.plan_warm_start(convert=False).new == []


def test_swapping_a_trained_heads_names_is_a_warning(tmp_path, caplog):
    start = write_classifier(tmp_path, ["no", "yes"])
    pipeline.load_task(start, settings={"heads.labels": ["bad", "good"]})
    assert not warnings_in(caplog)
    pipeline.load_task(start, settings={"heads.labels": ["yes", "no"]})
    assert "swap their meanings" in warnings_in(caplog)


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    """A one-logit checkpoint, and a run on 0/1 labels that has not moved its weights."""
    folder = tmp_path_factory.mktemp("reranker")
    start = write_classifier(folder / "start", ["LABEL_0"])
    rows = rows_of([1, 0, 0, 1])
    settings = FROZEN_STEP | {"train.batch_size": 4}
    pipeline.train(
        folder / "run", rows, init_checkpoint=start, task="classification", settings=settings
    )
    return start, folder / "run", rows


def test_one_logit_is_kept_under_a_sigmoid_loss(reranker):
    start, run, rows = reranker
    expected = recorded("one logit")
    (logged,) = read_jsonl(run / "metrics.jsonl")
    assert logged["loss"] == pytest.approx(expected["loss"], abs=1e-5)
    for checkpoint in (start, run):
        found = pipeline.predict(checkpoint, rows, task="classification", settings=EAGER)
        shares = [[result["probabilities"]["1"]] for result in found]
        np.testing.assert_allclose(shares, expected["probabilities"], atol=1e-5)


def test_one_logit_is_exported_and_distilled(reranker, tmp_path):
    _, run, rows = reranker
    results("export", "--checkpoint", run, "--output", tmp_path / "out", "--format", "huggingface")
    logits = [[x["prediction"]] for x in pipeline.predict(tmp_path / "out", rows, settings=EAGER)]
    shares = np.array(recorded("one logit")["probabilities"])
    np.testing.assert_allclose(logits, np.log(shares / (1 - shares)), atol=1e-4)

    # The student has two logits, which are 0 since its new pooler is.
    student = write_classifier(tmp_path / "student", ["0", "1"])
    settings = FROZEN_STEP | {"distill.teacher": run, "distill.temperature": 1}
    settings |= {"warm_start.new": "^(pooler|classifier)/", "heads.pooler_stddev": 0}
    settings["train.batch_size"] = 4
    pipeline.train(tmp_path / "distilled", rows, init_checkpoint=student, settings=settings)
    (logged,) = read_jsonl(tmp_path / "distilled/metrics.jsonl")
    kl = shares * np.log(2 * shares) + (1 - shares) * np.log(2 * (1 - shares))
    assert logged["distillation_loss"] == pytest.approx(kl.mean(), abs=1e-6)


def test_one_logit_serves_two_classes_only_and_says_which_is_high(tmp_path, caplog):
    with pytest.raises(InputError, match=r"--task regression for numbers, or --task classific"):
        job_from(tmp_path, ["LABEL_0"], rows_of([0, 1]), task=None)
    assert job_from(tmp_path, ["LABEL_0"], rows_of([True, False])).config.heads.one_logit
    assert not warnings_in(caplog)
    assert job_from(tmp_path, ["LABEL_0"], rows_of(["match", "other"])).config.heads.one_logit
    assert "A high value means 'other'" in warnings_in(caplog)
    three = job_from(tmp_path, ["LABEL_0"], rows_of([0, 1, 2]))
    assert three.plan_warm_start(convert=False).new == NEW_HEAD
    with pytest.raises(InputError, match="exactly two classes"):
        job_from(tmp_path, ["LABEL_0"], rows_of([0, 1, 2]), heads__one_logit=True)


def test_a_teacher_must_agree_with_its_student(tmp_path, caplog):
    teacher = {"distill.teacher": write_classifier(tmp_path / "teacher", ["False", "True"])}
    rows = rows_of([0, 1])
    assert new_job(teacher | {"heads.labels": ["false", "true"]}, None, rows).teacher
    with pytest.raises(InputError, match="The teacher has the classes"):
        new_job(teacher | {"heads.labels": ["true", "false"]}, None, rows)
    assert not warnings_in(caplog)
    new_job(teacher | {"vocab.lowercase": False, "data.prefix": "a "}, None, rows)
    assert "with another vocab.lowercase." in warnings_in(caplog)


def test_a_teacher_must_have_its_students_units(tmp_path, caplog):
    rows = [row | {"stars": 1 + n} for n, row in enumerate(rows_of([0, 1]))]
    settings = FROZEN_STEP | BERT | {"heads.regression_column": "stars"}
    pipeline.train(tmp_path / "teacher", rows, task="classification", settings=settings)
    settings = FROZEN_STEP | {"distill.teacher": tmp_path / "teacher"}
    in_percent = [row | {"stars": 20 * row["stars"]} for row in rows]
    with pytest.raises(InputError, match=r"had the mean 1\.5 .* student's have 30 and 10"):
        pipeline.train(tmp_path / "student", in_percent, settings=settings)
    settings |= {"heads.regression_column": None, "data.prefix": "a "}
    assert pipeline.train(tmp_path / "student", in_percent, settings=settings)["step"] == 1
    assert "with another data.prefix." in warnings_in(caplog)
