"""The flags, input patterns and output files of PEGASUS."""

import json
import re

import pytest

from seqsmith.data import InputError
from seqsmith.data.formats.records import untransformed
from tests.support import read_jsonl, results, shared, write_jsonl


def test_a_pegasus_command_line_trains_and_evaluates(tmp_path, caplog):
    source, records = shared("reference/upstream/pegasus"), shared("data/pegasus/data.tfrecord")
    overrides = (
        f"--param_overrides=vocab_filename={source}/vocab.model,batch_size=2,train_steps=2,"
        f"train_pattern=tfrecord:{records},test_pattern=tfrecord:{records},learning_rate=0.01,"
        "max_decode_len=3,beam_size=2,beam_alpha=0.6,encoder_type=sentencepiece_newline"
    )
    common = [f"--model_dir={tmp_path}", overrides, "--set=runtime.eager=true"]
    results(
        "train",
        f"--train_init_checkpoint={source}/model.ckpt-700",
        "--train_warmup_steps=4",
        *common,
    )
    rates = [row["learning_rate"] for row in read_jsonl(tmp_path / "metrics.jsonl")]
    assert rates == pytest.approx([0.01 / 4, 0.02 / 4])
    assert "ends within its warm-up of 4 steps" in caplog.text
    assert (
        json.loads((tmp_path / "seqsmith.json").read_text())["config"]["decode"]["beam_alpha"]
        == 0.6
    )
    results("evaluate", "--evaluate_test", "--eval_tag=mine", *common)
    kinds = ("inputs", "predictions", "targets", "text_metrics")
    assert sorted(p.name for p in tmp_path.glob("*.txt")) == [f"{k}-2-mine.test.txt" for k in kinds]


def test_the_text_files_hold_each_row_and_the_metrics(tmp_path):
    source = shared("reference/upstream/pegasus")
    rows = [*read_jsonl(source / "examples.jsonl"), {"inputs": "-----:0", "targets": "a\n-----:7"}]
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    earlier = {"predictions-700-.dev.txt": "newer", "predictions-700-.dev.txt.1": "older"}
    for name, text in earlier.items():
        (tmp_path / name).write_text(text)
    (metrics,) = results(
        "evaluate", "--checkpoint", source, "--data", data, "--output_dir", tmp_path
    )

    def entries(kind):
        return re.split(
            r"^-----:\d+\n", (tmp_path / f"{kind}-700-.dev.txt").read_text(), flags=re.M
        )[1:]

    expected = json.loads((source / "expected.json").read_text())["rows"]
    assert entries("predictions")[:-1] == [row["beam_text"] + "\n" for row in expected]
    assert entries("targets") == [row["targets"] + "\n" for row in rows[:-1]] + ["a\n -----:7\n"]
    assert len(entries("inputs")) == len(rows)
    assert [path.read_text() for path in sorted(tmp_path.glob("*.txt.*"))] == ["older", "newer"]
    lines = [
        line.split(",") for line in (tmp_path / "text_metrics-700-.dev.txt").read_text().split()
    ]
    assert [line[0] for line in lines[:3]] == ["rouge1-R", "rouge1-P", "rouge1-F"]
    low, mid, high = map(float, lines[2][1:])
    assert low < mid < high and mid == pytest.approx(metrics["rouge1"] / 100, abs=0.01)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("bach_size=2", "Did you mean 'batch_size'"),
        ("batch_size", "name=value"),
        ("batch_size=two", "whole number"),
        ("encoder_type=subword", "sentencepiece or"),
        ("train_pattern=a.jsonl", "dev_pattern"),
    ],
)
def test_bad_overrides_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        results("evaluate", "--model_dir=none", f"--param_overrides={overrides}")


def test_transformed_datasets_are_resplit():
    assert untransformed("billsum-validation-take_5") == "billsum-train[90%:]-take_5"
    assert untransformed("reddit_tifu/long-test") == "reddit_tifu/long-train[90%:]"
    with pytest.raises(InputError, match="Write the split yourself"):
        untransformed("xsum-train")


def test_text_files_are_refused_for_a_task_whose_evaluation_writes_none(trained, pairs, tmp_path):
    flags = ["--checkpoint", trained, "--task=span_corruption", "--data", pairs]
    with pytest.raises(InputError, match="span_corruption generates no text"):
        results("evaluate", *flags, "--output_dir", tmp_path / "texts")
    assert not (tmp_path / "texts").exists()
