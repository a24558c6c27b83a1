"""The pooler's settings, and what a classifier's evaluation tells of its classes."""

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.networks import heads
from seqsmith.pipeline.jobs.build import new_job
from seqsmith.pipeline.training.samples import Sampler
from tests.task_cases import BERT, LABELLED, TEXT_TO_TEXT

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}


def test_a_decoder_is_pooled_at_each_rows_last_token():
    weights = {"pooler/kernel": tf.eye(2), "pooler/bias": tf.zeros(2)}
    states = tf.constant([[[1.0, 1], [2, -2], [9, 9]], [[3, 3], [4, 4], [-5, 5]]])
    mask = tf.constant([[1, 1, 0], [1, 1, 1]])
    pooled = heads.pool(Context(weights, PassOptions()), states, mask, "decoder", "relu")
    assert pooled.numpy().tolist() == [[2, 0], [0, 5]]


def test_a_familys_pooler_outlasts_tasks_that_have_none(tmp_path):
    pooler = {"heads.pooling": "decoder", "heads.pooler_activation": "relu"}
    pooler["heads.pooler_stddev"] = 0.02
    step = EAGER | {"train.steps": 1}
    first = TEXT_TO_TEXT | pooler | step
    pipeline.train(tmp_path / "a", LABELLED, task="classification", settings=first)
    for name, task in (("b", "seq2seq"), ("c", "masked_lm")):
        start = tmp_path / "a"
        pipeline.train(tmp_path / name, LABELLED, init_checkpoint=start, task=task, settings=step)
    for name, pooling, layers in (("b", "decoder", 1), ("c", None, 0)):
        job = new_job({"warm_start.checkpoint": tmp_path / name}, "classification", LABELLED)
        assert (job.config.heads.pooling, job.config.model.num_decoder_layers) == (pooling, layers)
        assert job.config.heads.pooler_activation == "relu"
        kernel = job.task.weights()["pooler/kernel"]
        assert (kernel.stddev, kernel.uniform) == (0.02, False)
    with pytest.raises(InputError, match=r"heads\.pooling is decoder, but this model has none"):
        new_job({"warm_start.checkpoint": tmp_path / "c"} | pooler, "classification", LABELLED)


@pytest.fixture(scope="module")
def judged():
    """A task with four classes, and rows with results: (truth, prediction, confidence)."""
    settings = BERT | {"heads.labels": list("cabz"), "heads.per_class": True}
    task = new_job(settings, "classification", LABELLED).task
    cases = [("a", "a", 0.9)] * 21 + [("a", "b", 0.4 + n / 100) for n in range(25)]
    cases += [("c", "a", 0.99), ("b", "b", 0.5)]
    return task, [
        (Row({"inputs": f"text {n}", "targets": t}, ""), {"prediction": x, "probabilities": {x: p}})
        for n, (t, x, p) in enumerate(cases)
    ]


def test_each_class_has_its_precision_and_recall(judged):
    task, pairs = judged
    found = task.compare(pairs)
    assert set(found) == set(task.corpus_metrics)
    expected = {"precision/a": 21 / 22, "recall/a": 21 / 46, "f1/a": 42 / 68}
    expected |= {"precision/b": 1 / 26, "recall/b": 1, "recall/c": 0, "f1/z": 0}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_the_report_gets_the_confusion_and_the_surest_mistakes_of_all_rows(judged):
    task, pairs = judged
    sampler = Sampler(task)
    for row, result in pairs:
        sampler.observe(row, result)
    record = sampler.record()
    counts = [[0, 1, 0], [0, 21, 25], [0, 0, 1]]
    assert record["confusion"] == {"labels": ["c", "a", "b"], "counts": counts, "omitted": 0}
    assert [row["correct"] for row in record["rows"]] == [True] * 20
    surest = {"input": ["text 46"], "references": ["c"], "prediction": ["a (99%)"]}
    assert record["mistakes"][0] == surest | {"correct": False, "confidence": 0.99}
    confidences = [row["confidence"] for row in record["mistakes"][1:]]
    np.testing.assert_allclose(confidences, np.arange(64, 45, -1) / 100)
