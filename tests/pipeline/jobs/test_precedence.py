"""Which source of a setting wins, and asking a run where each value came from."""

import json

import pytest

from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.jobs.build import new_job
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings
from tests.support import PAIRS, ROOT, results, write_jsonl
from tests.task_cases import BERT, LABELLED

pytestmark = pytest.mark.newest_tensorflow


def origins(folder):
    (found,) = results("checkpoint", "inspect", "--checkpoint", folder, "--settings")
    return {key: (entry["value"], entry["origin"]) for key, entry in found["settings"].items()}


def test_a_run_records_where_each_value_came_from_and_a_resume_keeps_that(trained, tmp_path):
    (tmp_path / "run.yaml").write_text("train: {seed: 1, batch_size: 2, log_steps: 5}")
    run = ["train", "--model_dir", tmp_path / "run", "--set=runtime.name=distribute"]
    flags = ["--init_checkpoint", trained, "--config", tmp_path / "run.yaml", "--train_epochs=1"]
    flags += [
        "--seed=2",
        "--batch_size=3",
        "--set=train.batch_size=16",
        "--student_decoder_layers=1",
    ]
    results(*run, *flags, "--train_data", write_jsonl(tmp_path / "rows.jsonl", PAIRS))
    wanted = {
        "train.keep_checkpoints": (5, "default"),
        "data.prefix": ("here ", "checkpoint"),
        "optimizer.learning_rate": (0.01, "student layers"),
        "train.log_steps": (5, "--config"),
        "train.seed": (2, "flag"),
        "train.data": (str(tmp_path / "rows.jsonl"), "flag"),
        "train.batch_size": (16, "--set"),
        "train.steps": (2, "computed"),
        "model.num_decoder_layers": (1, "computed"),
    }
    assert wanted.items() <= origins(tmp_path / "run").items()
    results(*run, "--train_steps=3")
    assert (wanted | {"train.steps": (3, "flag")}).items() <= origins(tmp_path / "run").items()


def test_presets_tasks_and_data_are_named_too():
    given = BERT | {"heads.labels": [], "optimizer.schedule": "cosine"}
    manifest = new_job(given, "classification", LABELLED).manifest("optimizer")
    keys = ("model.token_types", "optimizer.name", "heads.labels", "optimizer.schedule")
    assert [manifest.origins[key] for key in keys] == ["preset", "task", "data", "Python argument"]
    assert manifest.settings["heads.labels"] == ("cat", "none")


def test_a_directory_that_recorded_no_origins_still_lists_its_values():
    folder = ROOT / "tests/format_1/model"
    stored = json.loads((folder / "seqsmith.json").read_text())["config"]
    assert origins(folder)["train.steps"] == (stored["train"]["steps"], None)


def test_steps_and_epochs_override_each_other_only_in_a_file():
    epochs = {Layer.FLAG: {"train.epochs": 2}}
    for layer in (Layer.SAVED_RUN, Layer.CONFIG_FILE):
        assert LayeredSettings({layer: {"train.steps": 9}} | epochs) == {"train.epochs": 2}
    assert len(LayeredSettings({Layer.SET: {"train.steps": 9}} | epochs)) == 2


@pytest.mark.parametrize("file", [Layer.SAVED_RUN, Layer.CONFIG_FILE])
def test_a_null_length_on_the_command_line_clears_the_length_in_a_file(file):
    steps, null = {file: {"train.steps": 9}}, {"train.epochs": None}
    assert LayeredSettings(steps | {Layer.SET: null}) == null
    assert LayeredSettings(steps | {Layer.PYTHON: null})["train.steps"] == 9


def test_a_null_over_a_config_files_value_is_filled_in_from_the_data():
    file = parse_settings(BERT | {"heads.labels": ["a", "b"]})
    given = LayeredSettings({Layer.CONFIG_FILE: file, Layer.SET: {"heads.labels": ()}})
    assert new_job(given, "classification", LABELLED).config.heads.labels == ("cat", "none")


def test_a_null_over_a_config_files_rate_gives_a_shrunk_model_its_own(trained):
    file = {"warm_start.checkpoint": str(trained), "warm_start.decoder_layers": 1}
    file["optimizer.learning_rate"] = 0.5
    given = LayeredSettings({Layer.CONFIG_FILE: file, Layer.SET: {"optimizer.learning_rate": None}})
    assert new_job(given, None, PAIRS).config.optimizer.learning_rate == 0.01
