"""A new built-in task is one file, as this one is, and one line of the catalog."""

import json
import subprocess
import sys
from dataclasses import dataclass

import pytest
import tensorflow as tf

from seqsmith.data import Feature, InputError
from seqsmith.data.settings import Section, setting
from seqsmith.model_fns import Loss
from seqsmith.model_fns.networks import heads
from seqsmith.model_fns.tasks.encoder import EncoderTask

pytestmark = pytest.mark.newest_tensorflow


@dataclass(frozen=True, kw_only=True)
class BucketsConfig(Section):
    """The buckets that a number falls into."""

    section = "buckets"

    width: int = setting(10, "The width of each of the four buckets.", least=1)


@dataclass(frozen=True, kw_only=True)
class BucketTask(EncoderTask):
    buckets: BucketsConfig

    def features(self):
        return self.network.features() | {"bucket": Feature("int32", target=True)}

    def weights(self):
        return self.network.weights() | heads.linear_weights(self.model, "bucket", 4)

    def encode(self, row, *, targets):
        features = self.encode_inputs(row)
        if targets:
            features["bucket"] = min(row.number("targets") // self.buckets.width, 3)
        return features

    def predict(self, context, batch):
        first_token = tf.cast(self.network.encode(context, batch)[:, 0], tf.float32)
        return {"logits": heads.linear(context, first_token, "bucket")}

    def measure(self, context, batch):
        logits = self.predict(context, batch)["logits"]
        return {
            "loss": Loss(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["bucket"], logits))
        }


def use_the_commands(folder):
    """Runs in a process of its own, since the catalog is read once."""
    from seqsmith.pipeline.config.catalog import TASK_CLASSES

    sys.modules["seqsmith.model_fns.tasks.buckets"] = sys.modules[__name__]
    TASK_CLASSES["bucket"] = "buckets:BucketTask"
    from tests.support import PAIRS, results, shared, write_jsonl

    data = write_jsonl(
        folder / "rows.jsonl", [row | {"targets": len(row["inputs"])} for row in PAIRS]
    )
    bert, run = shared("reference/upstream/bert"), folder / "run"
    quick = ["--runtime=distribute", "--set=runtime.eager=true"]
    start = ["--task=bucket", "--init_checkpoint", bert, "--train_data", data, "--train_steps=1"]
    with pytest.raises(InputError, match="Leave out --weight_column"):
        results("train", "--model_dir", run, *start, "--weight_column=targets")
    results("train", "--model_dir", run, *start, "--set=buckets.width=8", *quick)
    assert json.loads((run / "warm_start.json").read_text())["new"] == [
        "bucket/bias",
        "bucket/kernel",
    ]
    with pytest.raises(InputError, match=r"buckets\.width was 8 and is now 9"):
        results("train", "--model_dir", run, "--train_steps=2", "--set=buckets.width=9", *quick)
    predicted = results("predict", "--checkpoint", run, "--data", data, *quick)
    assert [len(row["logits"]) for row in predicted] == [4] * len(PAIRS)
    assert results("checkpoint", "inspect", "--checkpoint", run)[0]["warm_start"]["unused"] == []
    (found,) = results("checkpoint", "inspect", "--checkpoint", bert, "--task=bucket")
    assert found["warm_start"]["new"] == ["bucket/bias", "bucket/kernel"]
    with pytest.raises(InputError, match="no place for the head 'bucket'"):
        results("export", "--checkpoint", run, "--output", folder / "hf", "--format=huggingface")


def test_a_task_with_its_own_head_and_settings_works_in_the_commands(tmp_path):
    from tests.support import ROOT, shared

    shared("reference/upstream/bert")
    program = (
        f"import pathlib, {__name__} as m; m.use_the_commands(pathlib.Path({str(tmp_path)!r}))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
