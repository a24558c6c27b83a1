"""With warm caches, inference in int8 imports neither TensorFlow nor any other slow library."""

import json
import shutil
import subprocess
import sys

import pytest

from seqsmith import pipeline
from seqsmith.data import InputError, files
from seqsmith.pipeline.jobs.loading import open_model
from tests.pipeline.checkpoints import tiny_t5
from tests.support import PAIRS, ROOT, results

pytestmark = pytest.mark.newest_tensorflow

INT8 = {"eval.precision": "int8"}
SLOW = {"pydantic", "yaml", "regex", "huggingface_hub", "charset_normalizer", "tqdm"}
PROGRAM = """
import contextlib, io, json, sys
from seqsmith import pipeline
from seqsmith.pipeline.cli import entry

checkpoint, commands = json.loads(sys.argv[1])
pipeline.Predictor(checkpoint, settings={"eval.precision": "int8"}).predict(["red cat"])
for words in commands:
    try:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            entry.main(words)
    except SystemExit as stop:
        lines = [json.loads(line) for line in printed.getvalue().splitlines()]
        print(json.dumps([stop.code, lines, list(sys.modules)]))
"""


def test_commands_and_their_errors_do_not_import_tensorflow(trained, pairs, tmp_path):
    (tmp_path / "a.csv").write_text("id,inputs\n1,red cat\n")
    (tmp_path / "a.txt").write_text("red cat\n")
    folder = tiny_t5.write(tmp_path / "folder")

    def words(command, checkpoint, data):
        return [
            *command.split(),
            f"--checkpoint={checkpoint}",
            f"--data={data}",
            "--precision=int8",
        ]

    warm = [
        words("predict", trained / "model.ckpt-60", tmp_path / "a.csv"),
        words("score", folder, pairs),
        words("evaluate", trained, pairs),
    ]
    expected = [results(*command) for command in warm]
    distil = [*words("data distil", trained, tmp_path / "a.txt"), f"--output={tmp_path}/b.jsonl"]
    without_targets = words("evaluate", trained, tmp_path / "a.csv")
    job = json.dumps([str(trained), [*warm, distil, without_targets]])
    line = [sys.executable, "-c", PROGRAM, job]
    done = subprocess.run(line, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    statuses, printed, modules = zip(*map(json.loads, done.stdout.splitlines()), strict=True)
    assert statuses == (0, 0, 0, 0, 2), done.stderr
    assert list(printed[:3]) == expected
    assert "tensorflow" not in modules[-1]
    assert not SLOW & set(modules[1])  # Only the metrics of an evaluation need some of these.


def test_a_checkpoint_that_was_whole_before_is_refused_once_it_is_damaged(
    trained, tmp_path, monkeypatch
):
    monkeypatch.setattr(files, "_COARSEST_TICK_SECONDS", -1)
    folder = shutil.copytree(trained, tmp_path / "run")
    open_model(folder / "model.ckpt-20", None, INT8)
    (data,) = folder.glob("model.ckpt-20.data-*")
    content, before = data.read_bytes(), data.stat().st_ctime_ns
    while data.stat().st_ctime_ns == before:
        data.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(InputError, match="is damaged"):
        open_model(folder / "model.ckpt-20", None, INT8)


def test_a_fingerprint_follows_the_weights_and_not_their_place(trained, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "run")
    paths = (trained / "model.ckpt-20", copy / "model.ckpt-20", copy / "model.ckpt-40")
    first, moved, later = (open_model(path, None, None).fingerprint() for path in paths)
    assert first == moved != later


def test_int8_is_refused_in_training_and_on_a_tpu(trained, tiny, pairs, tmp_path):
    with pytest.raises(InputError, match="Training cannot compute in int8"):
        words = ["--model_dir", tmp_path, "--train_data", pairs, "--precision=int8"]
        results("train", *words, settings=tiny)
    with pytest.raises(InputError, match="A training run cannot evaluate in int8"):
        pipeline.train(tmp_path, PAIRS, settings=tiny | INT8)
    with pytest.raises(InputError, match="int8 runs on a CPU only"):
        pipeline.evaluate(trained, PAIRS, settings=INT8 | {"runtime.use_tpu": True})
