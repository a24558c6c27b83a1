"""Lost workers and Ctrl-C, which the real Estimator would handle in ways of its own."""

import os
import signal
import time

import pytest
import tensorflow as tf
from tensorflow.python.training import monitored_session

from seqsmith import pipeline
from seqsmith.data import make_input_fn
from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.model_fns import load_estimator, make_model_fn
from seqsmith.pipeline.runtimes.estimator import EstimatorEngine
from seqsmith.pipeline.tpu.check import tpu_job
from seqsmith.pipeline.tpu.graphs import estimator_graph
from tests.support import POINTS, Line, assert_same_tensors

pytestmark = pytest.mark.estimator

ESTIMATOR = {"runtime.name": "estimator"}
RUN = ESTIMATOR | {"train.steps": 5, "train.save_checkpoints_steps": 2, "train.batch_size": 4}


def hook(method, action, call=1):
    """Returns a hook that runs `action` once, at that call of its `method`."""
    calls = []

    def count(*_):
        calls.append(method)
        if len(calls) == call:
            action()

    return type("Hook", (tf.compat.v1.train.SessionRunHook,), {method: count})()


def lose_worker():
    raise tf.errors.UnavailableError(None, None, "Socket closed")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return pipeline.train(tmp_path_factory.mktemp("run"), POINTS, task=Line(), settings=RUN)


def test_a_lost_worker_ends_training_and_the_resume_repeats_no_row(tmp_path, monkeypatch, unbroken):
    monkeypatch.setattr(EstimatorEngine, "hooks", [hook("before_run", lose_worker, call=4)])
    with pytest.raises(tf.errors.UnavailableError, match="Socket closed"):
        pipeline.train(tmp_path, POINTS, task=Line(), settings=RUN)
    assert tf.errors.UnavailableError in monitored_session._PREEMPTION_ERRORS
    resumed = pipeline.train(tmp_path, POINTS, task=Line(), settings=RUN)
    assert resumed["updates"] == 3
    assert_same_tensors(resumed["checkpoint"], unbroken["checkpoint"], atol=0)


@pytest.mark.parametrize(
    ("function", "method", "call"),
    [
        (pipeline.predict, "before_run", 2),
        (pipeline.predict, "begin", 1),
        (pipeline.evaluate, "after_create_session", 1),
        (pipeline.evaluate, "end", 1),
    ],
)
def test_a_lost_worker_ends_inference(monkeypatch, unbroken, function, method, call):
    monkeypatch.setattr(EstimatorEngine, "hooks", [hook(method, lose_worker, call)])
    settings = ESTIMATOR | {"eval.batch_size": 4}
    with pytest.raises(tf.errors.UnavailableError, match="Socket closed"):
        list(function(unbroken["checkpoint"], POINTS, task=Line(), settings=settings))


def test_a_users_own_estimator_does_not_read_rows_again(tmp_path):
    estimator = load_estimator().Estimator(make_model_fn(Line()), str(tmp_path))
    training, rows = (make_input_fn(Line(), POINTS, x, batch_size=4) for x in ("train", "infer"))
    with pytest.raises(ConnectionError, match="would now read the same rows again"):
        estimator.train(training, [hook("before_run", lose_worker, call=2)], max_steps=3)
    with pytest.raises(ConnectionError, match="would now read the same rows again"):
        list(estimator.predict(rows, hooks=[hook("before_run", lose_worker, call=2)]))


def signal_hook_on_a_tpu(monkeypatch):
    """Returns the hook that TPUEstimator puts after that of its infeed, when we train on a TPU."""
    hooks = []

    def record(estimator, spec, *arguments):
        hooks.extend(spec.training_hooks)
        return train(estimator, spec, *arguments)

    kind = load_estimator().Estimator
    train = kind._train_with_estimator_spec
    job, *_ = tpu_job({"train.batch_size": 8}, "tests.support:Line", parse_accelerator("v3-8"))
    with monkeypatch.context() as patch:
        patch.setattr(kind, "_train_with_estimator_spec", record)
        estimator_graph(job, "train")
    return hooks[[type(x).__name__ for x in hooks].index("TPUInfeedOutfeedSessionHook") + 1]


def test_ctrl_c_saves_beside_the_signal_hook_of_a_tpu(tmp_path, monkeypatch):
    def press_ctrl_c():
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.5)  # The main thread must get to run the handler.

    hooks = [signal_hook_on_a_tpu(monkeypatch), hook("before_run", press_ctrl_c)]
    monkeypatch.setattr(EstimatorEngine, "hooks", hooks)
    with pytest.raises(KeyboardInterrupt, match=r"SIGINT\. Step 1 is saved"):
        pipeline.train(tmp_path, POINTS, task=Line(), settings=RUN)
