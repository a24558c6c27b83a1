"""`seqsmith checkpoint average` joins only models whose weights mean the same."""

import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from tests.support import PAIRS, results

MODELS = {
    "no, yes": ("classification", ["no", "yes"], {}),
    "down, up": ("classification", ["down", "up"], {}),
    "three classes": ("classification", ["no", "yes", "maybe"], {}),
    "prefixed": ("classification", ["no", "yes"], {"data.prefix": "here "}),
    "shorter": ("classification", ["no", "yes"], {"data.max_input_len": 16, "model.dropout": 0}),
    "metres": ("regression", [1.0, 3.0], {}),
    "millimetres": ("regression", [1000.0, 3000.0], {}),
}


@pytest.fixture(scope="module")
def models(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    common = {key: x for key, x in tiny.items() if "decoder" not in key and "target" not in key}
    common |= {"train.steps": 1, "runtime.name": "distribute", "runtime.eager": True}
    for name, (task, targets, settings) in MODELS.items():
        rows = [row | {"targets": target} for row, target in zip(PAIRS, targets, strict=False)]
        pipeline.train(folder / name, rows, task=task, settings=common | settings)
    return folder


def average(models, names, output):
    flags = [f"--checkpoint={models / name}" for name in names]
    return results("checkpoint", "average", *flags, "--output", output)


@pytest.mark.parametrize(
    ("one", "other", "difference"),
    [
        ("no, yes", "down, up", r"heads.labels \(\('no', 'yes'\) and \('down', 'up'\)\)"),
        ("no, yes", "three classes", "heads.labels"),
        ("no, yes", "prefixed", "data.prefix"),
        ("metres", "millimetres", r"heads.value_mean \(2.0 and 2000.0\), heads.value_scale"),
        ("no, yes", "metres", r"their tasks \(classification and regression\)"),
    ],
)
def test_what_differs_is_named(models, one, other, difference, tmp_path):
    with pytest.raises(InputError, match=f"differ in {difference}"):
        average(models, (one, other), tmp_path / "mean")
    assert not (tmp_path / "mean").exists()


def test_other_lengths_are_named_and_other_dropout_is_not(models, tmp_path, caplog):
    average(models, ("no, yes", "shorter"), tmp_path)
    assert "differ in data.max_input_len (32 and 16). The average takes" in caplog.text
    assert pipeline.load_task(tmp_path)[0].data.max_input_len == 16
