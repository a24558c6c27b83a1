"""`seqsmith run` starts a program as `python` does, and gives it the right TensorFlow."""

import importlib.metadata
import json
import os
import signal
import subprocess
import sys

import pytest
import tensorflow as tf

from seqsmith.pipeline.cli import entry
from tests.support import command

pytestmark = pytest.mark.every_tensorflow

SELF_PORTRAIT = """
import json, sys
heavy = [name for name in ("numpy", "tensorflow") if name in sys.modules]
print(json.dumps([sys.argv, __name__, __file__, __package__, sys.path, input(), heavy]))
sys.exit(7)
"""

FORMS = """
import importlib, json, multiprocessing, os, subprocess, sys
from unittest import mock
import numpy as np
assert np.int is int and "tensorflow" not in sys.modules

def helper():
    import tensorflow as tf
    return tf.contrib.tpu.TPUConfig and tf.__version__

def failure(text):
    try:
        exec(compile(text, "text.py", "exec"), globals())
    except (AttributeError, ImportError) as error:
        return f"{type(error).__name__}: {error}"

def main(_):
    tf.logging.info("said by the program")
    tf.layers.dense(tf.to_float([[1]]), 2)
    tf.nn.rnn_cell.MultiRNNCell([tf.nn.rnn_cell.GRUCell(1)])
    tf.logging.set_verbosity(tf.logging.ERROR)
    tf.logging.info("too quiet")

if __name__ == "__main__":
    found = {}
    import tensorflow as tf
    import tensorflow.compat.v1 as v1
    import tensorflow.contrib.tpu.python.tpu.tpu_config as tpu_config
    import tensorflow.python.ops.math_ops as math_ops
    from tensorflow import *
    from tensorflow.contrib.training import HParams
    from tensorflow.keras.layers import Dense
    from tensorflow.python.framework import ops
    from tensorflow.python.keras.layers import *
    from tensorflow.python.tools.optimize_for_inference_lib import optimize_for_inference
    from tensorflow.train import AdamOptimizer
    import keras.layers
    import library, sibling

    found["forms"] = [
        importlib.import_module("tensorflow") is __import__("tensorflow") is sibling.tf is tf,
        importlib.import_module("tensorflow.contrib.training").HParams is HParams,
        v1.placeholder is placeholder is tf.placeholder,
        tpu_config.RunConfig is tf.estimator.tpu.RunConfig,
        math_ops.matmul is tf.matmul and ops.Graph is tf.Graph,
        AdamOptimizer is tf.train.AdamOptimizer,
        Dense is keras.layers.Dense is tf.keras.layers.Dense,
        not tf.executing_eagerly(),
    ]
    with mock.patch("tensorflow.gfile.Exists", return_value="patched"):
        found["patched"] = tf.gfile.Exists("nothing")
    found["library"] = [library.tf.__version__, hasattr(library.tf, "contrib")]
    found["onednn"] = os.environ["TF_ENABLE_ONEDNN_OPTS"]
    found["hasattr"] = hasattr(tf.contrib, "nothing")
    found["failures"] = [failure(text) for text in MISSING]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found["fork"] = pool.apply(helper)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found["spawn"] = pool.apply(helper)
    child = "import tensorflow as tf; print(tf.__version__)"
    found["child"] = subprocess.check_output(["python", "-c", child], text=True).strip()
    sys.stdout.write(json.dumps(found))
    tf.app.run(main)
"""
MISSING = [
    "\ntf.contrib.lite.Missing",
    "tf.train.Missing",
    "from tensorflow.contrib import lite",
    "import tensorflow.contrib.lite.python",
]

VERSION_2 = """
import sys
import tensorflow as tf
import tensorflow.compat.v2 as v2
from tensorflow.estimator import Estimator
from tensorflow.python.estimator.model_fn import EstimatorSpec
assert tf is sys.modules["tensorflow"] and tf.executing_eagerly()
assert EstimatorSpec is tf.estimator.EstimatorSpec and v2.compat.v1.estimator.tpu.TPUEstimator
assert not isinstance(tf.keras.optimizers.SGD(), tf.keras.optimizers.legacy.Optimizer)
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    weight = tf.Variable(1.0)
    step = tf.keras.optimizers.SGD(0.25).get_updates(weight * weight, [weight])
    session.run(tf.compat.v1.global_variables_initializer())
    session.run(step)
    assert session.run(weight) == 0.5
tf.placeholder
"""


def start(line, folder, **options):
    return subprocess.run(line, capture_output=True, text=True, timeout=600, cwd=folder, **options)


def with_path(folder):
    return os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{os.environ.get('PYTHONPATH', '')}"}


@pytest.mark.parametrize("program", [["tool/main.py"], ["-m", "tool.main"], ["-mtool.main"]])
def test_a_program_starts_as_under_python(tmp_path, program):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/main.py").write_text(SELF_PORTRAIT)
    words = [*program, "--help", "--tf2", "-m", "--", "", "a b", os.fsdecode(b"caf\xe9")]
    ours = start(command("run", *words), tmp_path, input="typed\n")
    theirs = start([sys.executable, *words], tmp_path, input="typed\n")
    assert (ours.returncode, ours.stdout, ours.stderr) == (7, theirs.stdout, "")


def test_a_signal_reaches_the_program(tmp_path):
    (tmp_path / "wait.py").write_text("import time; print(flush=True); time.sleep(60)")
    with subprocess.Popen(command("run", tmp_path / "wait.py"), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == -signal.SIGTERM


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    """The findings and the log of a program that is installed beside a library."""
    folder = tmp_path_factory.mktemp("forms") / "site-packages"
    (folder / "tool-1.dist-info").mkdir(parents=True)
    (folder / "tool-1.dist-info/METADATA").write_text("Name: tool\nVersion: 1\n")
    (folder / "tool-1.dist-info/top_level.txt").write_text("tool\nsibling\n")
    (folder / "tool.py").write_text(f"MISSING = {MISSING}{FORMS}")
    for name in ("library", "sibling"):
        (folder / f"{name}.py").write_text("import tensorflow as tf")
    plain = with_path(folder)
    del plain["TF_ENABLE_ONEDNN_OPTS"], plain["TF_CPP_MIN_LOG_LEVEL"]
    done = start(command("run", "-m", "tool"), folder.parent, env=plain)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"log": done.stderr}


def test_every_form_of_import_gives_tensorflow_1(forms):
    assert forms["forms"] == [True] * 8
    assert forms["patched"] == "patched"


def test_a_library_keeps_the_real_module(forms):
    assert forms["library"] == [tf.__version__, False]


def test_helper_processes_get_tensorflow_1(forms):
    assert forms["fork"] == forms["spawn"] == forms["child"] == "1.15.5"


def test_a_missing_name_is_told_with_its_place(forms):
    assert not forms["hasattr"]
    assert [text.partition(". Use")[0].rstrip(".") for text in forms["failures"]] == [
        f"{error}: text.py, line {line}: `seqsmith run` does not provide tf.{name}"
        for error, line, name in [
            ("AttributeError", 2, "contrib.lite"),
            ("AttributeError", 1, "train.Missing"),
            ("ImportError", 1, "contrib.lite"),
            ("ModuleNotFoundError", 1, "contrib.lite.python"),
        ]
    ]
    assert all("Use tf.lite" in text for text in forms["failures"] if "contrib" in text)


def test_onednn_is_on_and_the_log_is_the_programs_own(forms):
    assert forms["onednn"] == "1"
    [line] = forms["log"].splitlines()
    assert line.endswith("said by the program")


def test_a_program_for_tensorflow_2_gets_the_real_module_with_estimator(tmp_path):
    (tmp_path / "new.py").write_text(VERSION_2)
    done = start(command("run", "--tf2", "new.py"), tmp_path)
    assert done.returncode == 1
    assert "new.py, line 16: `seqsmith run` does not provide tf.placeholder" in done.stderr
    assert "without --tf2" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Give one script"),
        (["-m"], "Give one script"),
        (["--check", ".", "train.py"], "Give one script"),
        (["absent.py"], "no script 'absent.py'"),
        (["-m", "absent.train"], "no module 'absent.train'"),
        (["--check", "absent"], "no file or folder 'absent'"),
        (["--check", "."], "holds no .py file"),
        (["--tf3", "train.py"], "Did you mean --tf2?"),
    ],
)
def test_bad_input_is_refused(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(words, monkeypatch, capsys)


@pytest.mark.parametrize(
    ("installed", "needed"),
    [
        ({"keras": "3.0.0"}, "Estimator 2.15 and tf-keras"),
        ({"keras": "3.0.0", "tensorflow-estimator": "2.15.0"}, "tf-keras"),
        ({"keras": "2.15.0", "tensorflow-estimator": "2.8.0"}, "Estimator 2.15"),
    ],
)
def test_a_missing_extra_is_named(installed, needed, monkeypatch, capsys):
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda x: installed.get(x) or version("no"))
    message = refusal([__file__], monkeypatch, capsys)
    assert f"needs {needed}." in message and "'.[estimator]'" in message


def refusal(words, monkeypatch, capsys):
    monkeypatch.setattr(entry.startup, "show_our_logs", lambda: None)
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("The program was started."))
    with pytest.raises(SystemExit, match="2"):
        entry.main(["run", *words])
    return capsys.readouterr().err
