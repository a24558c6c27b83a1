"""Multi-label classification."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import f1_score, recall_score

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.pipeline.jobs.build import new_job
from tests.model_fns.tasks.head_cases import HEADS, TEXTS, recorded, write_classifier
from tests.support import read_jsonl, results
from tests.task_cases import BERT

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
LABELS, FLAGS = HEADS["multi"]["labels"], np.array(HEADS["multi"]["targets"])
CELLS = [["happy"], "", "late, rude", [0, 2]]
ROWS = [{"inputs": text, "targets": cell} for text, cell in zip(TEXTS, CELLS, strict=True)]


def rows_of(cells):
    return [{"inputs": "a film", "targets": cell} for cell in cells]


def flags_of(task, cell):
    return task.encode(Row(rows_of([cell])[0], "here"), targets=True)["labels"]


def probabilities(found):
    return [[result["probabilities"][label] for label in LABELS] for result in found]


@pytest.fixture(scope="module")
def hub_model(tmp_path_factory):
    return write_classifier(tmp_path_factory.mktemp("hub"), LABELS, "multi_label_classification")


def test_every_way_to_write_a_rows_labels_is_read(hub_model):
    task, _ = pipeline.load_task(hub_model)
    joined = ["late,happy", "happy; LATE", "late|happy|", "0,2", "2 0", "0.0, 2.0"]
    lists = [["late", "happy"], (2, 0), np.array([0, 2]), ["late", "happy", "late"]]
    written = ["['late', 'happy']", "['late' 'happy']", '["l\\u0061te","happy"]', "[0 2]", "[0, 2]"]
    flags = [[1, 0, 1], [1.0, 0.0, 1.0], [True, False, True], "1,0,1", "[1. 0. 1.]"]
    for cell in [*joined, *lists, *written, *flags]:
        assert flags_of(task, cell) == [1, 0, 1], cell
    for cell in ("", " ", [], "[]", None, float("nan"), [0, 0, 0]):
        assert flags_of(task, cell) == [0, 0, 0], cell
    assert flags_of(task, [0, 1]) == flags_of(task, "1,0") == [1, 1, 0]
    assert flags_of(task, 1) == flags_of(task, 1.0) == [0, 1, 0]
    for cell, problem in (
        ("late,sad", "the label 'sad' is none"),
        ([0, 1, 1, 0], "holds 4 flags, but the model has 3"),
        (["late", None], "null or NaN"),
    ):
        with pytest.raises(InputError, match=problem):
            flags_of(task, cell)


@pytest.mark.parametrize(
    ("cells", "separator", "classes", "last"),
    [
        (["3,7", "", "10", "3,0"], None, ("0", "3", "7", "10"), [1, 1, 0, 0]),
        ([[], [0, 0, 1], [1, 0, 0]], None, ("0", "1", "2"), [1, 0, 0]),
        ([[True, False], [False, True]], None, ("0", "1"), [0, 1]),
        (["Toys", "Health, Beauty/Toys"], "/", ("Health, Beauty", "Toys"), [1, 1]),
        ([["Health, Beauty"], ["Toys"]], None, ("Health, Beauty", "Toys"), [0, 1]),
    ],
)
def test_the_classes_come_from_the_data(cells, separator, classes, last):
    job = new_job(BERT | {"heads.separator": separator}, "multi_label", rows_of(cells))
    assert (job.config.heads.labels, flags_of(job.task, cells[-1])) == (classes, last)


def test_two_whole_numbers_are_not_guessed_to_be_flags():
    job = new_job(BERT, "multi_label", rows_of([[0, 1], [1, 0]]))
    with pytest.raises(InputError, match="may be labels or a flag for each class"):
        flags_of(job.task, [1, 0])


def test_a_hub_models_head_gives_what_transformers_and_scikit_learn_give(hub_model):
    expected, settings = recorded("multi"), EAGER | {"heads.threshold": 0.635}
    shares = np.array(expected["probabilities"])
    found = list(pipeline.predict(hub_model, ROWS, settings=settings))
    np.testing.assert_allclose(probabilities(found), shares, atol=1e-5)
    both = ["late", "happy"]
    assert [result["prediction"] for result in found] == [[], both, ["happy"], both]

    metrics = pipeline.evaluate(hub_model, ROWS, settings=settings | {"heads.per_class": True})
    assert metrics["loss"] == pytest.approx(expected["loss"], abs=1e-5)
    # late has 1 hit, 1 false alarm and 1 miss; rude 1 miss; happy 1 hit, 2 false alarms, 1 miss.
    by_hand = {"micro_f1": 4 / 10, "macro_f1": (2 / 4 + 0 + 2 / 5) / 3, "accuracy": 1 / 4}
    by_hand |= {"precision/happy": 1 / 3, "precision/rude": 0, "f1/late": 1 / 2}
    assert {name: metrics[name] for name in by_hand} == pytest.approx(by_hand)
    for average in ("micro", "macro"):
        wanted = f1_score(FLAGS, shares >= 0.635, average=average, zero_division=0)
        assert metrics[f"{average}_f1"] == pytest.approx(wanted)
    recalls = recall_score(FLAGS, shares >= 0.635, average=None)
    assert [metrics[f"recall/{label}"] for label in LABELS] == pytest.approx(recalls)

    scores = [result["log_prob"] for result in pipeline.score(hub_model, ROWS, settings=EAGER)]
    np.testing.assert_allclose(scores, np.log(np.where(FLAGS, shares, 1 - shares)).sum(1), 1e-4)


def test_a_head_that_is_not_marked_as_multi_label_is_taken_when_asked(tmp_path, caplog):
    found = pipeline.predict(
        write_classifier(tmp_path, LABELS), ROWS, task="multi_label", settings=EAGER
    )
    np.testing.assert_allclose(probabilities(found), recorded("multi")["probabilities"], atol=1e-5)
    assert "gets a sigmoid for each" in caplog.text


def test_it_learns_and_is_exported(hub_model, tmp_path):
    settings = {"runtime.name": "distribute", "train.steps": 300, "train.batch_size": 4}
    settings |= {"optimizer.learning_rate": 0.01, "model.dropout": 0, "eval.metric": "micro_f1"}
    run = tmp_path / "run"
    outcome = pipeline.train(
        run, ROWS, eval_data=ROWS, init_checkpoint=hub_model, settings=settings
    )
    assert (outcome["best"]["micro_f1"], outcome["best"]["accuracy"]) == (1, 1)
    (saved,) = read_jsonl(run / "evaluation_samples.jsonl")
    assert [row["references"] for row in saved["rows"][1:3]] == [["(no label)"], ["late, rude"]]
    assert all(row["correct"] for row in saved["rows"]) and "confusion" not in saved

    ours = probabilities(pipeline.predict(run, ROWS, settings=EAGER))
    results("export", "--checkpoint", run, "--output", tmp_path / "hf", "--format", "huggingface")
    again = probabilities(pipeline.predict(tmp_path / "hf", ROWS, settings=EAGER))
    np.testing.assert_allclose(again, ours, atol=1e-6)
    results("export", "--checkpoint", run, "--output", tmp_path / "served")
    features = pipeline.load_task(run)[0].encode(Row(ROWS[2], "here"), targets=False)
    served = tf.saved_model.load(str(tmp_path / "served"))
    outputs = served.signatures["serving_default"](
        **{name: tf.constant([ids]) for name, ids in features.items()}
    )
    np.testing.assert_allclose(outputs["probabilities"], ours[2:3], atol=1e-5)
    assert outputs["labels"].numpy().tolist() == [[1, 1, 0]]


def test_distillation_compares_each_class_by_itself(hub_model, tmp_path):
    # With a new pooler of zeros and a new head, every probability of the student is 1/2.
    settings = EAGER | {"train.steps": 1, "train.batch_size": 4, "distill.teacher": hub_model}
    settings |= {"warm_start.new": "^(pooler|multi_label)/", "heads.pooler_stddev": 0}
    pipeline.train(tmp_path, ROWS, settings=settings)
    (logged,) = read_jsonl(tmp_path / "metrics.jsonl")
    shares = np.array(recorded("multi")["probabilities"])
    soft = 1 / (1 + np.sqrt((1 - shares) / shares))  # The sigmoid at the temperature 2.
    kl = np.mean(soft * np.log(2 * soft) + (1 - soft) * np.log(2 * (1 - soft)))
    assert logged["distillation_loss"] == pytest.approx(kl, abs=1e-6)
    assert logged["loss"] == pytest.approx(0.5 * np.log(2) + 0.5 * 4 * kl, abs=1e-5)
