"""What needs real processes: signals, locks, a full disk, stalls and several workers."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import time

import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.model_fns import Weight
from tests import kill_drill
from tests.support import (
    POINTS,
    ROOT,
    RUNTIMES,
    Line,
    NoisyLine,
    assert_same_tensors,
    command,
    read_jsonl,
    run,
    write_jsonl,
)


@contextlib.contextmanager
def started(*words, settings=None, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": ROOT}
    with subprocess.Popen(command(*words, settings=settings), **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(path, process):
    deadline = time.monotonic() + 300
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def line_flags(folder, steps, task="tests.support:NoisyLine"):
    data = write_jsonl(folder / "points.jsonl", POINTS)
    flags = ["--model_dir", folder / "run", "--train_data", data, "--task", task]
    return ["train", *flags, "--train_steps", steps]


def assert_resumes_as_if_unbroken(folder, resume, atol=0):
    steps = int(tf.train.latest_checkpoint(folder / "run").rpartition("-")[2]) + 5
    resume(steps)
    settings = {"train.steps": steps, "runtime.name": "distribute"}
    whole = pipeline.train(folder / "whole", POINTS, task=NoisyLine(), settings=settings)
    assert_same_tensors(folder / f"run/model.ckpt-{steps}", whole["checkpoint"], atol)


@pytest.mark.parametrize(
    ("runtime", "number"),
    [
        (RUNTIMES[0], signal.SIGTERM),
        pytest.param("distribute", signal.SIGINT, marks=pytest.mark.newest_tensorflow),
    ],
)
def test_a_signal_saves_and_exits_and_a_second_trainer_is_refused(tmp_path, runtime, number):
    def resume(steps):
        return pipeline.train(tmp_path / "run", task=NoisyLine(), settings={"train.steps": steps})

    flags = [*line_flags(tmp_path, 10**6), "--runtime", runtime, "--save_checkpoints_steps", 10**6]
    with started(*flags) as process:
        wait_for(tmp_path / "run/metrics.jsonl", process)
        with pytest.raises(InputError, match="Another process is training"):
            resume(5)
        process.send_signal(number)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + number
    assert "is saved" in errors
    assert_resumes_as_if_unbroken(tmp_path, resume, atol=1e-5)


def test_killed_runs_reach_the_same_weights(tmp_path):
    kill_drill.drill(tmp_path, 3, RUNTIMES[0])


class Heavy(Line):
    def weights(self):
        return {**super().weights(), "ballast": Weight((500, 500))}


def test_a_full_disk_leaves_earlier_checkpoints_whole(tmp_path):
    flags = line_flags(tmp_path, 4, f"{__name__}:Heavy")
    settings = {"train.steps": 2, "train.keep_checkpoints": 1}
    pipeline.train(tmp_path / "run", POINTS, task=Heavy(), settings=settings)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    done = run(*flags, preexec_fn=limit_files)
    assert done.returncode == 1
    assert "Cannot write the checkpoint of step 4" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list((tmp_path / "run").glob("*.partial"))
    assert pipeline.evaluate(tmp_path / "run", POINTS, task=Heavy())["step"] == 2


class Stuck(Line):
    def measure(self, context, batch):
        time.sleep(600)


def test_a_stall_ends_the_run(tmp_path):
    done = run(*line_flags(tmp_path, 4, f"{__name__}:Stuck"), settings={"runtime.stall_seconds": 1})
    assert (done.returncode, "No step has finished" in done.stderr) == (1, True)


class Endless(Line):
    """Its step makes the file that STEP_BEGAN names, and then waits inside TensorFlow for ever."""

    def measure(self, context, batch):
        with tf.control_dependencies([tf.io.write_file(os.environ["STEP_BEGAN"], "")]):
            never = tf.queue.FIFOQueue(1, tf.float32, [[]], shared_name="empty").dequeue()
        return super().measure(context, {**batch, "y": batch["y"] + never})


def test_a_second_signal_ends_the_command_inside_a_step(tmp_path):
    flags = line_flags(tmp_path, 4, f"{__name__}:Endless")
    with started(*flags, env=os.environ | {"STEP_BEGAN": str(tmp_path / "began")}) as process:
        wait_for(tmp_path / "began", process)
        for _ in range(2):
            process.send_signal(signal.SIGINT)
            time.sleep(1)
        errors = process.communicate(timeout=30)[1]
    assert (process.returncode, "Traceback" in errors) == (130, False)


def test_evaluate_follows_a_running_job(tmp_path):
    data = write_jsonl(tmp_path / "points.jsonl", POINTS)
    flags = ["--checkpoint", tmp_path / "run", "--data", data, "--task", "tests.support:Line"]
    with started("evaluate", "--wait", *flags) as follower:
        assert "Waiting for checkpoints" in follower.stderr.readline()
        settings = {"train.steps": 5, "train.save_checkpoints_steps": 2}
        pipeline.train(tmp_path / "run", data, task=Line(), settings=settings)
        output = follower.communicate(timeout=120)[0]
    assert [json.loads(line)["step"] for line in output.splitlines()] == [2, 4, 5]
    assert follower.returncode == 0


@contextlib.contextmanager
def two_workers(*words, settings=None):
    with socket.socket() as one, socket.socket() as other:
        for listener in (one, other):
            listener.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (one, other)]}
    with contextlib.ExitStack() as stack:
        described = ({"cluster": cluster, "task": {"type": "worker", "index": i}} for i in (0, 1))
        yield [
            stack.enter_context(
                started(*words, settings=settings, env=os.environ | {"TF_CONFIG": json.dumps(d)})
            )
            for d in described
        ]


def finish(workers):
    errors = [worker.communicate(timeout=300)[1] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], errors


@pytest.mark.parametrize(
    ("name", "rate"),
    [
        ("adafactor", 0.02),
        pytest.param("adam_weight_decay", 0.003, marks=pytest.mark.exhaustive),
        pytest.param("sgd", 0.1, marks=pytest.mark.exhaustive),
    ],
)
def test_two_workers_train_like_one(tmp_path, tiny, pairs, name, rate):
    settings = tiny | {"model.dropout": 0, "train.steps": 20, "decode.max_decode_len": 4}
    settings |= {"optimizer.name": name, "optimizer.learning_rate": rate}
    if name == "adafactor":
        settings["eval.data"] = pairs
    flags = ["train", "--model_dir", tmp_path / "two", "--train_data", pairs]
    with two_workers(*flags, settings=settings) as workers:
        finish(workers)
    alone = pipeline.train(tmp_path / "one", pairs, settings=settings)
    assert_same_tensors(alone["checkpoint"], tmp_path / "two/model.ckpt-20", atol=1e-4)
    if alone["best"]:
        assert read_jsonl(tmp_path / "two/evaluations.jsonl") == [
            pytest.approx(alone["best"], rel=1e-4)
        ]


def test_a_worker_exits_when_the_other_is_killed_and_a_restart_continues(tmp_path):
    with two_workers(*line_flags(tmp_path, 10**6), "--save_checkpoints_steps", 20) as workers:
        wait_for(tmp_path / "run/checkpoint", workers[0])
        workers[1].kill()
        errors = workers[0].communicate(timeout=200)[1]
        assert workers[0].returncode != 0, errors

    def resume(steps):
        with two_workers(*line_flags(tmp_path, steps)) as workers:
            finish(workers)

    assert_resumes_as_if_unbroken(tmp_path, resume, atol=1e-5)
