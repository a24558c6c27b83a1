"""A run is the same however it is split: among runtimes, micro-batches, devices or restarts."""

import functools

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from tests.support import PAIRS, POINTS, NoisyLine, assert_same_tensors, read_jsonl, tensors

pytestmark = pytest.mark.newest_tensorflow

RATES = {"sgd": 0.1, "adam_weight_decay": 0.003, "adafactor": 0.02}
SPLITS = {
    "estimator": {"runtime.name": "estimator"},
    "estimator, 2 micro-batches": {"runtime.name": "estimator", "train.micro_batch_size": 4},
    "estimator, 4 micro-batches": {"runtime.name": "estimator", "train.micro_batch_size": 2},
    "2 micro-batches": {"train.micro_batch_size": 4},
    "4 micro-batches": {"train.micro_batch_size": 2},
    "4 devices": {"runtime.cpu_devices": 4},
}


@pytest.fixture(scope="module")
def train(tmp_path_factory, tiny, pairs):
    """Twenty steps on unevenly padded batches; returns the model directory."""

    @functools.cache
    def run(optimizer, *settings):
        folder = tmp_path_factory.mktemp("run")
        recipe = {"name": optimizer, "learning_rate": RATES[optimizer], "clip_norm": 1}
        common = {"optimizer": recipe, "train.steps": 20, "runtime.name": "distribute"}
        pipeline.train(
            folder, pairs, settings=tiny | common | {"model.dropout": 0} | dict(settings)
        )
        return folder

    return lambda optimizer, settings: run(optimizer, *settings.items())


def assert_same_run(one, other, atol):
    assert_same_tensors(one / "model.ckpt-20", other / "model.ckpt-20", atol)
    rows, other_rows = (read_jsonl(folder / "metrics.jsonl") for folder in (one, other))
    assert other_rows == [pytest.approx(row, rel=1e-3, abs=1e-4) for row in rows]
    assert rows[-1]["loss"] < 0.95 * rows[0]["loss"]


IN_CI = {
    "sgd": ["estimator, 2 micro-batches", "4 micro-batches"],
    "adam_weight_decay": ["estimator", "2 micro-batches"],
    "adafactor": ["estimator, 4 micro-batches", "4 devices"],
}


def split_case(optimizer, split):
    marks = [] if split in IN_CI[optimizer] else [pytest.mark.exhaustive]
    if "estimator" in split:
        marks.append(pytest.mark.estimator)
    return pytest.param(optimizer, split, marks=marks)


@pytest.mark.parametrize(("optimizer", "split"), [split_case(o, s) for o in RATES for s in SPLITS])
def test_twenty_steps_give_the_same_weights(train, optimizer, split):
    assert_same_run(train(optimizer, {}), train(optimizer, SPLITS[split]), atol=1e-4)


DROPOUT = {"model.dropout": 0.1}
RECOMPUTED = {"train.micro_batch_size": 3, "train.recompute": True}


@pytest.mark.parametrize(
    "split",
    [
        pytest.param({"runtime.name": "estimator", **RECOMPUTED}, marks=pytest.mark.estimator),
        pytest.param({"runtime.name": "distribute", **RECOMPUTED}, marks=pytest.mark.exhaustive),
        {"runtime.cpu_devices": 2, "train.micro_batch_size": 3, "runtime.iterations_per_loop": 1},
        {"runtime.eager": True},
    ],
    ids=str,
)
def test_dropout_draws_the_same_masks_under_any_split(train, split):
    assert_same_run(train("sgd", DROPOUT), train("sgd", DROPOUT | split), atol=1e-4)
    without = tensors(train("sgd", {}) / "model.ckpt-20")["embeddings/weights"]
    assert not np.allclose(
        without, tensors(train("sgd", DROPOUT) / "model.ckpt-20")["embeddings/weights"], atol=1e-3
    )


def test_stopping_at_step_7_changes_nothing(train, runtime):
    settings = DROPOUT | {"runtime.name": runtime}
    broken = train("adafactor", settings | {"train.steps": 7})
    pipeline.train(broken, settings={"train.steps": 20, "runtime.name": runtime})
    assert_same_run(train("adafactor", settings), broken, atol=1e-6)


def test_bfloat16_stays_close_and_keeps_float32_weights(train, runtime):
    exact = train("sgd", {})
    rounded = train("sgd", {"train.precision": "bfloat16", "runtime.name": runtime})
    losses = [[row["loss"] for row in read_jsonl(f / "metrics.jsonl")] for f in (exact, rounded)]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.02)
    assert tensors(rounded / "model.ckpt-20")["embeddings/weights"].dtype == np.float32


def test_devices_share_evaluation_and_prediction(train):
    folder, short = train("sgd", {}), {"decode.max_decode_len": 4, "decode.beam_size": 2}
    one, four = (
        pipeline.evaluate(folder, PAIRS[:13], settings=short | devices)
        for devices in ({"eval.batch_size": 3}, {"runtime.cpu_devices": 4, "eval.batch_size": 7})
    )
    for text in ("checkpoint", "bleu_signature", "chrf_signature"):
        assert four.pop(text) == one.pop(text)
    assert four == pytest.approx(one, rel=1e-5)


def fit(folder, steps, optimizer, **runtime):
    settings = {
        "train.steps": steps,
        "optimizer": {"learning_rate": 0.05, **optimizer},
        "runtime": runtime,
    }
    return pipeline.train(folder, POINTS, task=NoisyLine(), settings=settings)["checkpoint"]


@pytest.mark.estimator
@pytest.mark.parametrize(
    "optimizer", [{"momentum": 0.9}, {"name": "adam"}, {"name": "adam_weight_decay"}], ids=str
)
def test_each_runtime_resumes_the_other_slots_included(tmp_path, optimizer):
    for steps, name in ((3, "estimator"), (6, "distribute"), (9, "estimator")):
        mixed = fit(tmp_path / "mixed", steps, optimizer, name=name)
    assert_same_tensors(mixed, fit(tmp_path / "whole", 9, optimizer, name="distribute"), atol=1e-6)


@pytest.mark.parametrize("devices", [1, 2])
def test_several_steps_in_one_call_change_nothing(tmp_path, devices):
    looped = fit(
        tmp_path / "a", 11, {}, name="distribute", iterations_per_loop=4, cpu_devices=devices
    )
    assert_same_tensors(looped, fit(tmp_path / "b", 11, {}, name="distribute"), atol=1e-6)
    assert [row["step"] for row in read_jsonl(tmp_path / "a/metrics.jsonl")] == [3, 7, 10]


def test_asking_for_estimator_where_it_is_missing_gives_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr("seqsmith.model_fns.estimator.has_estimator", lambda: False)
    with pytest.raises(InputError, match=r"^[^\n]*runtime\.name distribute[^\n]*$"):
        fit(tmp_path, 1, {}, name="estimator")
