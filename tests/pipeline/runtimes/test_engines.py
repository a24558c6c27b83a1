"""An engine is one class behind its seam."""

import dataclasses
import tempfile
import threading
from unittest import mock

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.data.features import deserialize
from seqsmith.pipeline.inference.session import Session
from seqsmith.pipeline.runtimes import in_flight, machine, memory, select
from seqsmith.pipeline.runtimes.engine import Devices, Engine
from tests.support import PAIRS, RUNTIMES

pytestmark = pytest.mark.newest_tensorflow


class Echo(Engine):
    """Answers each input with itself."""

    @classmethod
    def suits(cls, job, devices):
        return True

    def load(self, model):
        self.step = model.step

    def predict(self, examples, *, score):
        for record in examples.records():
            ids = deserialize(record, examples.features)["inputs"]
            yield {"ids": ids, "scores": np.float32(self.step)}


def test_a_listed_engine_serves_the_functions_and_the_predictor_in_order(trained, monkeypatch):
    monkeypatch.setattr(select, "ENGINES", [f"{__name__}:Echo", *select.ENGINES])
    settings = {"eval.batch_size": 3, "data.prefix": ""}
    wanted = [{"prediction": row["inputs"], "score": 60, "cut_off": False} for row in PAIRS]
    assert list(pipeline.predict(trained, PAIRS, settings=settings)) == wanted
    assert pipeline.Predictor(trained, settings=settings).predict(PAIRS) == wanted
    with pytest.raises(InputError, match="Echo predicts and scores, but cannot evaluate"):
        pipeline.evaluate(trained, PAIRS)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_stopping_early_leaves_no_file_or_thread(trained, runtime, tmp_path, monkeypatch):
    session = Session.open(trained, PAIRS, None, {"runtime.name": runtime})
    # Without a step, as from Hugging Face, Estimator needs a copy of the checkpoint.
    session.model = dataclasses.replace(session.model, step=None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(threading.enumerate())
    results = session.results(PAIRS, score=True)
    next(results)
    assert list(tmp_path.glob("seqsmith-*"))
    results.close()
    assert not list(tmp_path.glob("seqsmith-*"))
    assert all(thread.daemon for thread in set(threading.enumerate()) - before)


@pytest.mark.parametrize("serving", [False, True])
def test_two_batches_in_flight_give_the_results_of_one_unless_memory_is_short(
    trained, serving, monkeypatch
):
    settings = {"runtime.name": "distribute", "eval.batch_size": 3, "decode.beam_size": 2}
    session = Session.open(trained, PAIRS, None, settings)
    if serving:
        session = Session(session.model, Devices(None, is_serving=True))
    with session.encoded(PAIRS, "predict") as examples:
        step = memory._longest_step(session.model.job, session.engine.devices, examples, "predict")
    monkeypatch.setattr(machine, "cores", lambda: 2)
    pools = mock.Mock(wraps=in_flight.ThreadPoolExecutor)
    monkeypatch.setattr(in_flight, "ThreadPoolExecutor", pools)
    together = list(session.results(PAIRS))
    assert pools.call_count == 1
    monkeypatch.setattr(machine, "memory", lambda: machine.HostMemory(int(step.likely_peak()) + 1))
    assert list(session.results(PAIRS)) == together
    assert pools.call_count == 1


def test_calls_in_flight_keep_their_order_and_end_with_the_first_error():
    second_has_ended, begun = threading.Event(), []

    def call(number):
        begun.append(number)
        if number == 0:
            assert second_has_ended.wait(60)
        if number == 2:
            second_has_ended.set()
            raise ValueError("the third")
        return number

    threads = threading.active_count()
    results = in_flight.map_in_flight(call, range(100), 2)
    assert [next(results), next(results)] == [0, 1]
    with pytest.raises(ValueError, match="the third"):
        next(results)
    assert len(begun) <= 6 and threading.active_count() <= threads
