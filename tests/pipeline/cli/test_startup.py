"""What a command's log keeps of TensorFlow's import. A small module stands in for TensorFlow."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT

TENSORFLOW = """
import logging, os, resource, signal, types

os.write(2, b"written while importing\\n")
if "CRASH" in os.environ:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.raise_signal(signal.SIGSEGV)
__version__ = "2.19.1"
config = types.SimpleNamespace(list_physical_devices=list)
get_logger = lambda: logging.getLogger("tensorflow")
"""
COMMAND = """
import logging, os, sys
from seqsmith.pipeline.cli import startup

sys.path.insert(0, sys.argv[1])
with startup.as_command(sys.argv[2:]):
    startup.set_up_tensorflow(verbose=False)
assert "tensorflow" not in sys.modules
import tensorflow
logging.getLogger("tensorflow").warning("a later warning")
print(os.environ["TF_CPP_MIN_LOG_LEVEL"], os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
"""


def start(folder, words, **variables):
    (folder / "tensorflow.py").write_text(TENSORFLOW)
    ignored = ("TF_", "TPU_", "PYTHONFAULTHANDLER")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(ignored)} | variables
    line = [sys.executable, "-c", COMMAND, folder, *words.split()]
    return subprocess.run(line, capture_output=True, text=True, env=environment, cwd=ROOT)


@pytest.mark.parametrize("words", ["train --use_tpu", "train --set runtime.use_tpu=true"])
def test_a_tpus_log_keeps_warnings_and_what_the_import_writes(tmp_path, words):
    done = start(tmp_path, words)
    assert (done.stdout, done.stderr) == ("1 true\n", "written while importing\na later warning\n")


def test_a_crash_on_a_tpu_leaves_its_place_in_the_log(tmp_path):
    done = start(tmp_path, "train --config job.yaml", TPU_NAME="local", CRASH="1")
    assert done.returncode == -signal.SIGSEGV
    assert done.stderr.startswith("written while importing\nFatal Python error: Segmentation fault")
    assert 'tensorflow.py", line' in done.stderr


def test_elsewhere_the_import_is_quiet_and_the_users_choice_of_memory_is_kept(tmp_path):
    done = start(tmp_path, "train --use_tpu=false", TF_FORCE_GPU_ALLOW_GROWTH="false")
    assert (done.stdout, done.stderr) == ("3 false\n", "")
