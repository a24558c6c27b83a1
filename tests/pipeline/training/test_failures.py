"""How a run in the caller's process ends: stalls, signals, and a lack of disk, memory or input."""

import contextvars
import errno
import os
import pathlib
import signal
import threading
import time

import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, storage
from seqsmith.data.readers import FilesConfig
from seqsmith.pipeline.checkpoints.tensors import list_checkpoints
from seqsmith.pipeline.cli import startup
from seqsmith.pipeline.training import interruptions, prepare
from tests.support import POINTS, Line, write_jsonl

FAST = {"runtime.name": "distribute", "runtime.eager": True}


def process_state():
    return [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)], dict(os.environ)


class Blocked(Line):
    """Its second step calls `action`, and then waits inside TensorFlow for `release`."""

    def __init__(self, action=lambda: None):
        self.action, self.release, self.steps = action, threading.Event(), 0

    def wait(self):
        self.steps += 1
        if self.steps == 2:
            self.action()
            self.release.wait(120)
        return 0.0

    def measure(self, context, batch):
        zero = tf.cast(tf.numpy_function(self.wait, [], tf.float64), tf.float32)
        return super().measure(context, {**batch, "y": batch["y"] + tf.reshape(zero, [])})

    def finish(self):
        self.release.set()
        while interruptions.has_abandoned_work():
            time.sleep(0.01)


def fit(folder, task, **settings):
    settings = {"train": {"steps": 3, "save_checkpoints_steps": 1}} | settings
    return pipeline.train(folder, POINTS, task=task, settings=settings)


def test_a_stall_raises_and_the_abandoned_step_saves_nothing(tmp_path):
    before, task = process_state(), Blocked()
    with pytest.raises(TimeoutError, match="No step has finished for 3 seconds"):
        fit(tmp_path, task, **FAST, runtime={"stall_seconds": 3})
    assert process_state() == before
    saved = list_checkpoints(str(tmp_path))
    task.finish()
    assert list_checkpoints(str(tmp_path)) == saved
    assert fit(tmp_path, task, **FAST)["step"] == 3


def test_a_second_signal_raises_while_a_step_is_still_running(tmp_path, runtime):
    def signal_twice():
        os.kill(os.getpid(), signal.SIGINT)
        os.kill(os.getpid(), signal.SIGTERM)

    before, task = process_state(), Blocked(signal_twice)
    with pytest.raises(KeyboardInterrupt, match="since the last checkpoint are lost"):
        fit(tmp_path, task, runtime={"name": runtime})
    assert interruptions.has_abandoned_work()
    assert process_state() == before
    task.finish()
    assert [step for step, _ in list_checkpoints(str(tmp_path))] == [1]


@pytest.mark.estimator
def test_evaluations_leave_no_thread_behind(tmp_path):
    before = set(threading.enumerate())
    settings = {"runtime.name": "estimator", "train.steps": 1}
    pipeline.train(tmp_path, POINTS, eval_data=POINTS, task=Line(), settings=settings)
    assert not [t for t in set(threading.enumerate()) - before if "tqdm" not in type(t).__module__]


def test_the_callers_device_scope_holds_in_training(tmp_path):
    class Placed(Line):
        def measure(self, context, batch):
            self.device = tf.add(1.0, 1.0).device
            return super().measure(context, batch)

    with tf.device("/CPU:2"):
        fit(tmp_path, task := Placed(), **FAST)
    assert task.device.endswith("CPU:2")


def test_a_shard_that_is_emptied_during_a_run_is_an_error(tmp_path, runtime, monkeypatch):
    def encode_and_lose(*arguments, **options):
        examples = encode_for(*arguments, **options)
        pathlib.Path(examples.paths[0]).write_bytes(b"")
        return examples

    encode_for = prepare.encode_for
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(prepare, "encode_for", encode_and_lose)
    with pytest.raises(OSError, match="encoded data in the cache is damaged"):
        fit(tmp_path / "run", Line(), runtime={"name": runtime, "stall_seconds": 60})


needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@needs_full_device
def test_a_full_disk_is_named_when_a_checkpoint_is_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(tf.raw_ops, "SaveV2", lambda **_: tf.io.write_file("/dev/full", "weights"))
    with pytest.raises(OSError, match="step 1: No space left on device") as raised:
        fit(tmp_path, Line(), **FAST)
    assert (raised.value.errno, "OOM" in str(raised.value)) == (errno.ENOSPC, False)


@needs_full_device
@pytest.mark.parametrize("name", ["seqsmith.json", "metrics.jsonl", "invocations.jsonl"])
def test_a_full_disk_is_named_when_another_file_is_written(tmp_path, monkeypatch, name):
    def open_file(path, mode="r"):
        is_full = name in str(path) and mode[0] in "wa"
        return real("/dev/full" if is_full else path, mode)

    real = storage.open_file
    monkeypatch.setattr(storage, "open_file", open_file)
    with pytest.raises(OSError, match="No space left on device") as raised:
        fit(tmp_path, Line(), **FAST)
    assert raised.value.errno == errno.ENOSPC


class Greedy(Line):
    """Asks for an exbibyte, either in training or outside it."""

    def __init__(self, training):
        self.training = training

    def predict(self, context, batch):
        if context.training == self.training:
            tf.fill([2**58], 1.0)
        return super().predict(context, batch)


def test_advice_on_memory_suits_what_was_running(tmp_path):
    with pytest.raises(MemoryError, match=r"Lower train\.micro_batch_size"):
        fit(tmp_path, Greedy(training=True), **FAST)
    with pytest.raises(MemoryError, match=r"Lower eval\.batch_size, which changes no result\.$"):
        settings = FAST | {"train.steps": 1}
        pipeline.train(tmp_path, POINTS, eval_data=POINTS, task=Greedy(False), settings=settings)
    with pytest.raises(MemoryError, match=r"Lower eval\.batch_size.* it is --batch_size"):
        list(pipeline.predict(tmp_path, POINTS, task=Greedy(training=False), settings=FAST))


@pytest.mark.parametrize(
    ("saved", "users_value", "expected"),
    [("gs://bucket/a.jsonl", None, None), ("gs://bucket/a.jsonl", "1", "1"), ("/a", None, "true")],
)
def test_saved_data_in_a_bucket_keeps_the_credentials_of_the_machine(
    tmp_path, monkeypatch, saved, users_value, expected
):
    """The real environment is untouched, and the run ends before it opens its data."""

    def stop(*_):
        raise InputError("about to read")

    data = write_jsonl(tmp_path / "points.jsonl", POINTS)
    pipeline.train(tmp_path / "run", data, task=Line(), settings=FAST | {"train.steps": 1})
    manifest = tmp_path / "run/seqsmith.json"
    manifest.write_text(manifest.read_text().replace(data, saved))
    monkeypatch.setattr(os, "environ", {"NO_GCE_CHECK": users_value} if users_value else {})
    monkeypatch.setattr(FilesConfig, "read", stop)

    def resume():
        startup.skip_cloud_lookup(f"--model_dir {tmp_path}/run")
        pipeline.train(tmp_path / "run", task=Line(), settings=FAST)

    with pytest.raises(InputError, match="about to read"):
        contextvars.copy_context().run(resume)
    assert os.environ.get("NO_GCE_CHECK") == expected
