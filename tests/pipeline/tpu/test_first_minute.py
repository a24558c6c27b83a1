"""The check that a job runs on its TPU before it trains."""

import sys
from types import ModuleType

import pytest
import tensorflow as tf

from seqsmith.pipeline.cli import entry, on_pod, startup
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.runtimes import select, tpu
from seqsmith.pipeline.runtimes.engine import Devices
from seqsmith.pipeline.tpu import first_minute

REPORT = "Compilation failed.\n  in the node attention/dot\nThe last line."


class Exited(BaseException):
    """Stands for `os._exit`."""


@pytest.fixture
def on_a_pod(monkeypatch):
    def leave_at_once(status):
        raise Exited(status)

    monkeypatch.setenv("TPU_NAME", "job")
    monkeypatch.setenv("TPU_LOAD_LIBRARY", "0")
    monkeypatch.setattr("os._exit", leave_at_once)
    monkeypatch.setattr(startup, "show_our_logs", lambda: None)
    monkeypatch.setattr(startup, "set_up_tensorflow", lambda verbose: None)
    yield
    select._tpu_strategy.cache_clear()


def fail(*_):
    raise tf.errors.InternalError(None, None, REPORT)


def test_a_sum_that_misses_a_device_fails_the_check(monkeypatch, capsys):
    one_device = Devices(tf.distribute.OneDeviceStrategy("/CPU:0"), 1)
    monkeypatch.setattr(select, "find_devices", lambda config: one_device)
    assert first_minute.main("1") == 0
    assert first_minute.main("2") == 1
    assert "error: Each of 2 devices should give 256, not [128.0]." in capsys.readouterr().err


def test_the_check_and_the_training_connect_to_a_pod_once(on_a_pod, monkeypatch, capsys):
    def connect(name):
        connections.append(name)
        return tf.distribute.OneDeviceStrategy("/CPU:0")

    def train(command, values):
        select.find_devices(RuntimeConfig(name="distribute", use_tpu=True, tpu="job", num_shards=1))
        print("Trained", values["train_steps"])

    connections = []
    monkeypatch.setattr(tpu, "open_strategy", connect)
    monkeypatch.setattr(entry, "_print_results", train)
    for name in ("googleapiclient.discovery", "oauth2client.client"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    assert (first_minute.main("pod"), connections) == (0, [])
    with pytest.raises(Exited, match="0"):
        on_pod.main("1", "job", "train", "--model_dir=run", "--train_steps=3")
    assert connections == ["job"]
    assert capsys.readouterr().out.endswith("is right.\nTrained 3\n")


def test_a_pod_that_cannot_be_opened_leaves_the_whole_error(on_a_pod, monkeypatch, capsys):
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", fail)
    with pytest.raises(Exited, match="1"):
        on_pod.main("1", "job", "train")
    assert f"{REPORT}\nerror: Cannot open the TPU 'job'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "ending"),
    [([], f"{REPORT}\nerror: The last line.\n"), (["--verbose"], f"{REPORT}\n")],
)
def test_a_failure_on_a_tpu_leaves_the_whole_error(on_a_pod, monkeypatch, capsys, flags, ending):
    monkeypatch.setattr(entry, "_print_results", fail)
    with pytest.raises(Exited, match="1"):
        entry.main(["train", "--model_dir=run", *flags])
    assert capsys.readouterr().err.endswith(ending)
