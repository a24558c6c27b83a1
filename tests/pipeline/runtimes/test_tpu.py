"""Finding a TPU. TensorFlow's resolver is real, and only its list of devices is a stand-in."""

import importlib.metadata
from types import SimpleNamespace

import pytest
import tensorflow as tf

from seqsmith.data import InputError
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.runtimes import select

TWO_HOSTS = "grpc://127.0.0.1:1,grpc://127.0.0.1:2"


def find(**settings):
    return select.find_devices(RuntimeConfig(use_tpu=True, **settings))


@pytest.fixture
def attach(monkeypatch):
    """Gives sessions the devices of a TPU, and `distribute` a strategy in its place."""

    def attach(hosts, each):
        kinds = ["CPU:0", "TPU_SYSTEM:0", *(f"TPU:{n}" for n in range(each))]
        names = [f"/job:worker/task:{n}/device:{kind}" for n in range(hosts) for kind in kinds]
        listed = [SimpleNamespace(name=name) for name in names]
        monkeypatch.setattr(tf.compat.v1.Session, "list_devices", lambda _: listed)
        monkeypatch.setattr(select, "_tpu_strategy", lambda *_: tf.distribute.get_strategy())

    return attach


@pytest.mark.estimator
@pytest.mark.parametrize("count", [4, 8], ids=["v4-8", "v3-8"])
def test_estimator_uses_the_devices_that_the_tpu_lists(attach, caplog, count):
    attach(1, count)
    devices = find()
    assert (devices.strategy, devices.replicas) == (None, count)
    assert "Estimator on a TPU is untested" in caplog.text
    assert select.describe_devices(RuntimeConfig(use_tpu=True), devices) == f"{count} TPU devices"
    with pytest.raises(InputError, match=f"--num_shards is 2, but the TPU has {count}"):
        find(num_shards=2)


@pytest.mark.estimator
@pytest.mark.parametrize(("hosts", "master"), [(2, None), (1, TWO_HOSTS)])
def test_eight_devices_on_two_hosts_are_a_pod(attach, hosts, master):
    attach(hosts, 4)
    assert find(master=master, num_shards=8).strategy is not None
    with pytest.raises(InputError, match="cannot use a TPU pod: use --runtime distribute"):
        find(master=master, name="estimator")


@pytest.mark.estimator
def test_estimator_is_kept_from_pjrt(attach, monkeypatch, caplog):
    attach(1, 4)
    monkeypatch.setenv("NEXT_PLUGGABLE_DEVICE_USE_C_API", "true")
    assert find().strategy is not None
    with pytest.raises(InputError, match="under PJRT: use --runtime distribute"):
        find(name="estimator")
    assert select.find_devices(RuntimeConfig()).strategy is None
    assert "untested" not in caplog.text


@pytest.mark.parametrize(
    ("installed", "advice"),
    [
        (["tensorflow"], "pip's tensorflow has no TPU kernels"),
        (
            ["tensorflow_tpu", "tensorflow"],
            "pip uninstall tensorflow tensorflow-tpu, then pip install tensorflow-tpu==2.19.1.",
        ),
        (["tensorflow_tpu"], "no other process is using"),
    ],
)
def test_a_missing_tpu_is_put_down_to_the_installed_build(
    runtime, tmp_path, monkeypatch, installed, advice
):
    for name in installed:
        (folder := tmp_path / f"{name}-2.19.1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 2.19.1\n")
        (folder / "top_level.txt").write_text("tensorflow\n")
    found = list(importlib.metadata.distributions(path=[str(tmp_path)]))
    monkeypatch.setattr(importlib.metadata, "distributions", lambda: found)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"^Cannot open the TPU 'local': [^\n]*$") as raised:
        find(name=runtime)
    assert advice in str(raised.value)
