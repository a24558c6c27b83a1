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
SLOW = {"tensorflow", "pydantic", "yaml", "regex", "huggingface_hub", "charset_normalizer", "tqdm"}
# Its engine answers each input with itself, so that no model needs converting.
PROGRAM = """
import json, sys
import numpy as np
from seqsmith import pipeline
from seqsmith.pipeline.cli import entry
from seqsmith.pipeline.runtimes import engine, select

class Echo(engine.Engine):
    suits = classmethod(lambda cls, job, devices: True)
    load = lambda self, model: model.fingerprint()

    def predict(self, examples, *, score):
        return ({"ids": x["inputs"], "scores": np.float32(0)} for x in examples.arrays())

select.ENGINES.insert(0, "__main__:Echo")
checkpoint, commands = json.loads(sys.argv[1])
predictor = pipeline.Predictor(checkpoint, settings={"eval.precision": "int8"})
print(json.dumps(predictor.predict(["red cat"])[0]))
for words in commands:
    try:
        entry.main([*words, "--precision", "int8"])
    except SystemExit as stop:
        print(stop.code)
print(json.dumps(list(sys.modules)))
"""


def test_commands_and_their_errors_import_nothing_slow(trained, tmp_path):
    sources = [trained, trained / "model.ckpt-20", tiny_t5.write(tmp_path / "folder")]
    texts = {"a.jsonl": '{"inputs": "red cat"}\n', "a.csv": "id,inputs\n1,red cat\n"}
    texts["a.txt"] = "red cat\n"
    commands = []
    for source, (name, text) in zip(sources, texts.items(), strict=True):
        open_model(source, None, None)
        (tmp_path / name).write_text(text)
        commands.append(["predict", f"--checkpoint={source}", f"--data={tmp_path / name}"])
    commands.append(["data", "distil", *commands[0][1:], f"--output={tmp_path}/new.jsonl"])
    commands.append(["evaluate", *commands[0][1:]])  # The rows have no targets.
    line = [sys.executable, "-c", PROGRAM, json.dumps([str(trained), commands])]
    done = subprocess.run(line, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    *printed, modules = map(json.loads, done.stdout.splitlines())
    assert [x for x in printed if isinstance(x, int)] == [0, 0, 0, 0, 2], done.stderr
    assert [printed[n]["prediction"] for n in (0, 1, 3)] == ["here red cat"] * 3
    assert not SLOW & set(modules)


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
