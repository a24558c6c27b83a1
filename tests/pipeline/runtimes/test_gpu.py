"""GPUs, without one: TensorFlow's own device settings are given cards that do not exist."""

import contextlib

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from seqsmith import pipeline
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.runtimes import gpu, select
from seqsmith.pipeline.runtimes.grappler import session_config
from tests.support import POINTS, Line

CARDS = [tf.config.PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in range(2)]
uses_tf32 = tf.config.experimental.tensor_float_32_execution_enabled


@pytest.fixture
def fresh_process(monkeypatch):
    """Stands for a process with two cards, in which no op has run."""
    fresh = context.Context()
    fresh.list_physical_devices()
    fresh._physical_devices = fresh._physical_devices + CARDS
    fresh._visible_device_list = list(fresh._physical_devices)
    fresh._memory_growth_map = dict.fromkeys(CARDS)
    monkeypatch.setattr(context, "_context", fresh)
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    return fresh


@pytest.fixture
def one_card(monkeypatch):
    """Makes a card visible to Seqsmith. Steps still run on the CPU."""
    monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: CARDS[:1])
    details = {"device_name": "Tesla T4"}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)


def growth():
    return [tf.config.experimental.get_memory_growth(card) for card in CARDS]


@pytest.mark.estimator
def test_memory_grows_in_sessions_too_and_an_idle_card_is_reported(fresh_process, caplog):
    select.find_devices(RuntimeConfig())
    assert growth() == [True, True]
    assert session_config(RuntimeConfig()).gpu_options.allow_growth
    assert "Estimator uses 1 of 2 GPUs" in caplog.text


@pytest.mark.every_tensorflow
def test_cards_that_the_caller_has_hidden_stay_unused(fresh_process):
    tf.config.set_visible_devices(CARDS[1:], "GPU")
    assert select.find_devices(RuntimeConfig(name="distribute")).replicas == 1
    config = session_config(RuntimeConfig())
    assert (config.gpu_options.visible_device_list, config.device_count["GPU"]) == ("1", 1)


@pytest.mark.every_tensorflow
@pytest.mark.parametrize("choice", ["no growth", "limit", "variable", "initialised"])
def test_the_callers_memory_settings_are_kept(fresh_process, monkeypatch, choice):
    if choice == "no growth":
        tf.config.experimental.set_memory_growth(CARDS[1], False)
    elif choice == "limit":
        limit = tf.config.LogicalDeviceConfiguration(memory_limit=1024)
        tf.config.set_logical_device_configuration(CARDS[1], [limit])
    elif choice == "variable":
        monkeypatch.setenv("TF_FORCE_GPU_ALLOW_GROWTH", "false")
    else:
        monkeypatch.setattr(fresh_process, "_context_handle", object())
    before = growth()
    gpu.set_up()
    assert growth() == before


class Watchful(Line):
    """Records whether TF32 is on at the moment when its ops run."""

    def __init__(self):
        self.seen = set()

    def look(self):
        self.seen.add(uses_tf32())
        return 0.0

    def predict(self, context, batch):
        zero = tf.cast(tf.numpy_function(self.look, [], tf.float64), tf.float32)
        return super().predict(context, {**batch, "x": batch["x"] + tf.reshape(zero, [])})


def test_the_card_is_named_and_tf32_is_off_only_inside_our_steps(
    one_card, runtime, tmp_path, caplog
):
    task, settings = Watchful(), {"runtime.name": runtime}
    pipeline.train(
        tmp_path, POINTS, eval_data=POINTS, task=task, settings=settings | {"train.steps": 1}
    )
    assert f"float32, {runtime} runtime on 1 GPU (Tesla T4)." in caplog.text
    assert (task.seen, uses_tf32()) == ({False}, True)

    task.seen.clear()
    between_rows = {
        uses_tf32() for _ in pipeline.predict(tmp_path, POINTS, task=task, settings=settings)
    }
    pipeline.Predictor(tmp_path, task=task).predict(POINTS)
    assert "Running on 1 GPU (Tesla T4)." in caplog.text
    assert (task.seen, between_rows, uses_tf32()) == ({False}, {True}, True)


def test_tf32_stays_off_until_the_last_of_overlapping_calls_ends(one_card):
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(gpu.full_float32(RuntimeConfig()))
        second.enter_context(gpu.full_float32(RuntimeConfig()))
        first.close()
        assert not uses_tf32()
    assert uses_tf32()
    with gpu.full_float32(RuntimeConfig(use_tpu=True)):
        assert uses_tf32()


PCI_CARD = {"sys/bus/pci/devices/0/vendor": "0x10de\n", "sys/bus/pci/devices/0/class": "0x030200\n"}
DRIVER = {"proc/driver/nvidia/version": ""}


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        (PCI_CARD | DRIVER | {"dev/nvidia0": ""}, "For the CUDA libraries"),
        ({"usr/lib/wsl/lib/libcuda.so.1": ""}, "For the CUDA libraries"),
        (PCI_CARD, "Install NVIDIA's driver"),
        (PCI_CARD | DRIVER, None),
        (PCI_CARD | {"sys/bus/pci/devices/0/class": "0x060400\n"}, None),
        (PCI_CARD | {"sys/bus/pci/devices/0/vendor": "0x8086\n"}, None),
    ],
    ids=["driver", "wsl", "no driver", "container", "bridge", "other maker"],
)
def test_an_unused_card_gets_one_warning_with_its_remedy(
    tmp_path, monkeypatch, caplog, files, remedy
):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = gpu.unused_card_remedy(tmp_path)
    monkeypatch.setattr(gpu, "unused_card_remedy", lambda: found)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    gpu._warn_of_unused_card.cache_clear()

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    select.find_devices(RuntimeConfig(name="distribute"))
    assert not caplog.messages
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    for _ in range(2):
        select.find_devices(RuntimeConfig(name="distribute"))
    assert [remedy in message for message in caplog.messages] == ([True] if remedy else [])
