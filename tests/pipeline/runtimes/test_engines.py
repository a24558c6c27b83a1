"""An engine is one class behind its seam."""

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.data.features import deserialize
from seqsmith.pipeline.runtimes import select
from seqsmith.pipeline.runtimes.engine import Engine
from tests.support import PAIRS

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
    monkeypatch.setattr(select, "ENGINES", [Echo, *select.ENGINES])
    settings = {"eval.batch_size": 3, "data.prefix": ""}
    wanted = [{"prediction": row["inputs"], "score": 60, "cut_off": False} for row in PAIRS]
    assert list(pipeline.predict(trained, PAIRS, settings=settings)) == wanted
    assert pipeline.Predictor(trained, settings=settings).predict(PAIRS) == wanted
    with pytest.raises(InputError, match="Echo predicts and scores, but cannot evaluate"):
        pipeline.evaluate(trained, PAIRS)
