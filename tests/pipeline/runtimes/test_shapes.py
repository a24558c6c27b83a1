"""A long run meets few shapes, since oneDNN keeps a kernel for each."""

import json

import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import Feature
from seqsmith.data.rounding import round_up
from seqsmith.model_fns import Loss, Mean, Task, Weight
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.networks.token_layout import UnpaddedLayout
from tests.support import read_jsonl


@pytest.mark.parametrize(
    ("size", "rounded"), [(1, 8), (121, 128), (128, 128), (129, 144), (257, 288), (1000, 1024)]
)
def test_the_multiple_grows_with_the_size(size, rounded):
    assert round_up(tf.constant(size), 8, per_doubling=8) == rounded


def test_a_large_batch_has_one_of_few_token_counts():
    segments = tf.sequence_mask([1000, 1050], 2000, tf.int32)
    layout = UnpaddedLayout(Context({}, PassOptions()), 1, segments)
    assert layout.from_batch(segments).shape == [2048 + 128]


class Width(Task):
    def features(self):
        return {"ids": Feature("int32", (300,), padded=True)}

    def weights(self):
        return {"w": Weight((1,))}

    def measure(self, context, batch):
        ones = tf.ones_like(batch["ids"], tf.float32)
        return {
            "loss": Loss(ones[:, 0] * context.weight("w")),
            "width": Mean(tf.reduce_sum(ones, 1)),
        }


def test_a_new_run_rounds_lengths_and_an_older_one_resumes_without(tmp_path, runtime):
    def width(steps):
        settings = {"train.steps": steps, "runtime.name": runtime}
        pipeline.train(tmp_path, [{"ids": [1] * 260}], task=Width(), settings=settings)
        return read_jsonl(tmp_path / "metrics.jsonl")[-1]["width"]

    assert (width(1), width(2)) == (288, 288)
    manifest = json.loads((tmp_path / "seqsmith.json").read_text())
    del manifest["config"]["train"]["round_lengths"]
    (tmp_path / "seqsmith.json").write_text(json.dumps(manifest))
    assert width(3) == 264
