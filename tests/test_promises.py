"""What every later release must keep: the public surface, and model directories."""

import json
import shutil

import pytest

from seqsmith import pipeline
from tests import surface
from tests.support import PAIRS, ROOT, USUAL_RUNTIME

pytestmark = pytest.mark.every_tensorflow

VERSION_1 = ROOT / "tests/format_1"
VERSION_2 = ROOT / "tests/format_2"


def test_the_public_surface_is_the_recorded_one():
    """`python -m tests.surface` records what was added. Nothing may be lost."""
    recorded = surface.FILE.read_text().splitlines()
    assert surface.all_promises(surface.lines()) == surface.all_promises(recorded)


RECORDED = ["a.f(x, y=1, *, z=None)", "seqsmith go: --far --fast", "b.key = 'x' x|y", "task lm"]


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        ("a.f(", "a.g(", "a.f needs only"),
        (", *, z=None", "", "a.f has z=None"),
        ("y=1", "y=2", "a.f has y=1"),
        ("y=1, *", "*, y=1", "a.f has y at position 1"),
        ("z=None", "w, z=None", "a.f needs only"),
        (" --fast", "", "seqsmith go --fast"),
        ("b.key", "b.other", "b.key = 'x'"),
        ("x|y", "x|z", "b.key takes y"),
        ("task lm", "task mlm", "task lm"),
    ],
)
def test_recording_the_surface_refuses_to_drop_anything(tmp_path, before, after, lost):
    path = tmp_path / "surface.txt"
    path.write_text("\n".join(RECORDED))
    with pytest.raises(SystemExit, match=lost):
        surface.record(path, [line.replace(before, after) for line in RECORDED])
    assert path.read_text().splitlines() == RECORDED


def test_recording_the_surface_adds_what_is_new(tmp_path):
    path = tmp_path / "surface.txt"
    path.write_text("\n".join(RECORDED))
    grown = ["a.f(x, y=1, w=0, *, z=None)", "seqsmith go: --far --fast --up", "b.key = 'x' x|y|z"]
    surface.record(path, ["a.g()", "task lm", *grown])
    added = ["a.g()", grown[0], "seqsmith go: --up", grown[2]]
    assert path.read_text().splitlines() == RECORDED + added


def test_a_model_directory_of_format_1_predicts_and_resumes(tmp_path):
    """The fixture is never written again."""
    folder = shutil.copytree(VERSION_1 / "model", tmp_path / "moved")
    recorded = json.loads((VERSION_1 / "expected.json").read_text())
    eager = {"runtime.name": "distribute", "runtime.eager": True}
    predicted = list(pipeline.predict(folder, PAIRS[:4], settings=eager))
    assert predicted == [pytest.approx(row, abs=1e-4) for row in recorded["predictions"]]
    more = {"runtime.name": USUAL_RUNTIME, "train.steps": 62}
    assert pipeline.train(folder, PAIRS, settings=more)["updates"] == 2
    last = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    assert (last["step"], last["loss"]) == (61, pytest.approx(recorded["loss_at_61"], abs=1e-3))


def test_a_model_directory_of_format_2_predicts_and_resumes(tmp_path):
    """The fixture is a LoRA run whose initial checkpoint is gone. It is never written again."""
    folder = shutil.copytree(VERSION_2 / "model", tmp_path / "moved")
    recorded = json.loads((VERSION_2 / "expected.json").read_text())
    assert json.loads((folder / "seqsmith.json").read_text())["format_version"] == 2
    eager = {"runtime.name": "distribute", "runtime.eager": True}
    predicted = list(pipeline.predict(folder, PAIRS[:4], settings=eager))
    assert predicted == [pytest.approx(row, abs=1e-4) for row in recorded["predictions"]]
    assert pipeline.train(folder, PAIRS, settings=eager | {"train.steps": 6})["updates"] == 2
    last = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    assert (last["step"], last["loss"]) == (5, pytest.approx(recorded["loss_at_5"], abs=1e-3))
