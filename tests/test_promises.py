"""What every later release must keep: the public surface, and model directories."""

import json
import shutil

import pytest

from seqsmith import pipeline
from tests import surface
from tests.support import PAIRS, ROOT, RUNTIMES

pytestmark = pytest.mark.every_tensorflow

VERSION_1 = ROOT / "tests/format_1"


def test_the_public_surface_is_the_recorded_one():
    """A line may gain something, through `python -m tests.surface`. None may lose anything."""
    assert list(surface.lines()) == surface.FILE.read_text().splitlines()


def test_a_model_directory_of_format_1_predicts_and_resumes(tmp_path):
    """The fixture is never written again."""
    folder = shutil.copytree(VERSION_1 / "model", tmp_path / "moved")
    recorded = json.loads((VERSION_1 / "expected.json").read_text())
    eager = {"runtime.name": "distribute", "runtime.eager": True}
    predicted = list(pipeline.predict(folder, PAIRS[:4], settings=eager))
    assert predicted == [pytest.approx(row, abs=1e-4) for row in recorded["predictions"]]
    more = {"runtime.name": RUNTIMES[0], "train.steps": 62}
    assert pipeline.train(folder, PAIRS, settings=more)["updates"] == 2
    last = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    assert (last["step"], last["loss"]) == (61, pytest.approx(recorded["loss_at_61"], abs=1e-3))
