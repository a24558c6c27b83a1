"""Every rule and search, in the graphs that a TPU runs."""

import pytest
import tensorflow as tf

from seqsmith.pipeline.tpu.check import tpu_job
from seqsmith.pipeline.tpu.graphs import estimator_graph
from seqsmith.pipeline.tpu.lowering import lower
from tests.pipeline.tpu.test_tpu_graphs import V3, nodes
from tests.support import write_jsonl
from tests.task_cases import CASES

RULES = {"no_repeat_ngram_size": 3, "repetition_penalty": 1.2, "min_decode_len": 2}
RULES |= {"forced_first_id": 2, "forced_last_id": 1, "num_candidates": 2}
BEAMS = RULES | {"beam_size": 3, "early_stopping": "false"}


@pytest.mark.parametrize(
    ("case", "decode"),
    [
        (None, BEAMS),
        (None, RULES | {"temperature": 1.0, "top_p": 0.9}),
        ("causal_lm", BEAMS),
        ("lstm", RULES),
    ],
    ids=["beams", "samples", "prompt", "stream"],
)
def test_prediction_lowers_through_xla_with_static_shapes(case, decode, tiny, tmp_path):
    task, settings = None, tiny
    if case:
        task, settings, rows = CASES[case]
        settings = settings | {"train.data": write_jsonl(tmp_path / "rows.jsonl", rows)}
    job = tpu_job(settings | {"decode": decode, "train.batch_size": 16}, task, V3)[0]
    assert b"scatter" in lower(job, "predict", 2)


@pytest.mark.estimator
def test_each_core_returns_its_rows_candidates(tiny):
    job = tpu_job(tiny | {"decode": BEAMS, "train.batch_size": 16}, None, V3)[0]
    feed = next(x for x in nodes(estimator_graph(job, "predict")) if x.op == "OutfeedDequeueTuple")
    shapes = [tf.TensorShape(shape).as_list() for shape in feed.attr["shapes"].list.shape]
    assert [2, 2, 24] in shapes and [2, 2] in shapes
