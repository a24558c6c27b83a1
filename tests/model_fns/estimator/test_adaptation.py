"""The real Estimator in a fresh process, under either Keras, and an installation without it."""

import json
import os
import pathlib
import subprocess
import sys
import sysconfig

import pytest
import tensorflow as tf

from seqsmith.data import InputError
from seqsmith.model_fns.estimator import has_estimator, load_estimator
from tests.support import IS_2_15, POINTS, ROOT, write_jsonl

after_2_15 = pytest.mark.skipif(IS_2_15, reason="TensorFlow 2.15 has Estimator itself")


@pytest.fixture(scope="module", params=["keras"] if IS_2_15 else ["keras", "tf_keras"])
def seen(request, tmp_path_factory):
    environment = os.environ | {
        "TF_USE_LEGACY_KERAS": "1" if request.param == "tf_keras" else "0",
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)])),
    }
    environment.pop("TF_TPU_GRACEFUL_SHUTDOWN_MODE", None)
    line = [sys.executable, "-m", "tests.model_fns.estimator.probe"]
    printed = subprocess.check_output(line, cwd=tmp_path_factory.mktemp("probe"), env=environment)
    return json.loads(printed) | {"wanted_keras": request.param}


@pytest.mark.estimator
class TestWithTheExtra:
    def test_nothing_is_patched_or_imported_until_estimator_is_asked_for(self, seen):
        assert seen["imported"] == seen["before"]
        if not IS_2_15:
            assert not any(seen["before"].values()) and all(seen["loaded"].values())

    def test_keras_stays_the_users_choice(self, seen):
        assert seen["keras"] == seen["wanted_keras"]

    def test_train_and_evaluate_and_export_saved_model(self, seen):
        assert seen["line"] == pytest.approx({"loss": 0, "served": 2.5}, abs=1e-3)

    def test_a_strategy_on_one_machine_averages_over_its_replicas(self, seen):
        # The replicas have x = 1 and x = 2, so a step closes 0.1 * 2 * mean(x^2) of the gap to 3.
        assert seen["mirrored"] == pytest.approx(1.5 * 3 * (1 - 0.5**2))

    @after_2_15
    def test_each_stand_in_names_its_feature(self, seen):
        features = {
            "TPU embedding columns": ["embedding", "gradient"],
            "watchdog and graceful shutdown": ["watchdog", "shutdown"],
            "strategy over several machines": ["coordinator", "experimental", "cluster"],
        }
        for feature, uses in features.items():
            for use in uses:
                assert feature in seen["refusals"][use], use


@pytest.mark.estimator
def test_the_estimator_of_an_earlier_tensorflow_is_not_taken_for_ours(monkeypatch):
    monkeypatch.setattr(tf, "__version__", "2.22.0")
    monkeypatch.setattr("importlib.metadata.version", lambda name: "2.13.0")
    assert not has_estimator()
    with pytest.raises(InputError, match=r"estimator 2\.13\.0 does not fit.*\[estimator\]"):
        load_estimator()


@after_2_15
@pytest.mark.newest_tensorflow
def test_without_the_extra_distribute_trains_and_estimator_is_refused(tmp_path):
    # This stands for an environment that has all of ours except the extra's two packages.
    site = tmp_path / "site"
    (site / "seqsmith").mkdir(parents=True)
    for path in pathlib.Path(sysconfig.get_path("purelib")).iterdir():
        is_extra = path.name.startswith(("tensorflow_estimator", "tf_keras"))
        if not is_extra and path.name != "seqsmith":
            (site / path.name).symlink_to(path)
    for package in ("data", "launch", "model_fns", "optimizers", "pipeline"):
        (site / "seqsmith" / package).symlink_to(ROOT / package)
    line = [sys.executable, "-S", "-m", "seqsmith.pipeline", "train", "--task=tests.support:Line"]
    line += ["--train_data", write_jsonl(tmp_path / "points.jsonl", POINTS), "--train_steps=2"]
    line += ["--model_dir", tmp_path / "run"]
    options = {"cwd": ROOT, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}

    refused = subprocess.run([*line, "--runtime=estimator"], capture_output=True, **options)
    assert refused.returncode == 2
    (message,) = refused.stderr.splitlines()
    assert "pip install '.[estimator]'" in message

    trained = subprocess.run(line, capture_output=True, **options)
    assert trained.returncode == 0, trained.stderr
    assert json.loads(trained.stdout)["updates"] == 2
    assert "distribute" in trained.stderr
