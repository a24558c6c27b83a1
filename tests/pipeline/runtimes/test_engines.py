"""An engine is one class behind its seam."""

import dataclasses
import tempfile
import threading

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.data.features import deserialize
from seqsmith.pipeline.inference.session import Session
from seqsmith.pipeline.runtimes import select
from seqsmith.pipeline.runtimes.engine import Engine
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
