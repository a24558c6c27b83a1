"""A head of the user's own on a pretrained encoder."""

import ast
import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import Row
from seqsmith.data.row import state_of
from seqsmith.model_fns import Context
from seqsmith.model_fns.core.context import PassOptions
from tests.support import PAIRS, ROOT, hub_folder, shared, tensors, write_jsonl

pytestmark = pytest.mark.newest_tensorflow


def test_the_states_are_those_of_googles_bert():
    folder = shared("reference/upstream/bert")
    network, arrays = pipeline.load_network(folder), np.load(folder / "outputs.npz")
    stored = tensors(pipeline.load_task(folder)[1])
    context = Context(
        {name: tf.constant(stored[name]) for name in network.weights()}, PassOptions()
    )
    states = network.encode(
        context, {k: tf.constant(arrays[k], tf.int32) for k in network.features()}
    )
    real = arrays["input_mask"] > 0
    assert states.shape[-1] == network.hidden_size
    np.testing.assert_allclose(states[real], arrays["sequence_output"][real], atol=1e-4)


def test_a_pair_is_laid_out_and_truncated_as_in_bert():
    folder = hub_folder("google/bert_uncased_L-2_H-128_A-2")
    network, row = pipeline.load_network(folder, settings={"data.max_input_len": 7}), Row({}, "")
    assert network.tokenize("Hello world")["input_ids"] == [101, 7592, 2088, 102]
    assert network.tokenize("hello " * 9, "world", row=row) == {
        "input_ids": [101, 7592, 7592, 7592, 102, 2088, 102],
        "input_mask": [1] * 7,
        "segment_ids": [0, 0, 0, 0, 0, 1, 1],
    }
    assert state_of(row).counts["inputs truncated"] == (1, 1)


def test_a_seq2seq_model_gives_its_encoder(trained):
    network = pipeline.load_network(trained)
    assert {name.partition("/")[0] for name in network.weights()} == {"embeddings", "encoder"}
    assert network.tokenize("red")["input_ids"] == [*network.vocabulary.encode("red"), 1]


def test_the_example_learns_from_berts_weights(tmp_path):
    hub_folder("google/bert_uncased_L-2_H-128_A-2")
    rows = [{"inputs": row["inputs"], "targets": int("cat" in row["inputs"])} for row in PAIRS]
    data = write_jsonl(tmp_path / "train.jsonl", rows[:24] * 20)
    held_out = write_jsonl(tmp_path / "dev.jsonl", rows[24:])
    line = [sys.executable, ROOT / "examples/own_head.py", tmp_path / "run", data, held_out]
    assert ast.literal_eval(subprocess.check_output(line, text=True))["accuracy"] == 1
    report = json.loads((tmp_path / "run/warm_start.json").read_text())
    assert report["new"] == ["head/kernel"] and len(report["loaded"]) == 37
