"""Several examples in one row."""

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, examples
from seqsmith.data.batches import Feed, training_batches
from seqsmith.model_fns.core.context import Context, PassOptions
from tests.support import (
    PAIRS,
    POINTS,
    Line,
    assert_same_tensors,
    read_jsonl,
    results,
    runtime_cases,
    shared,
    tensors,
)

pytestmark = pytest.mark.newest_tensorflow


def unpacked(batch):
    """Each example of each row, as (inputs, targets)."""
    batch = {name: x.numpy() for name, x in batch.items()}
    return [
        tuple(
            tuple(batch[name][row][batch[f"{name}/segments"][row] == segment])
            for name in ("inputs", "targets")
        )
        for row, segments in enumerate(batch["targets/segments"])
        for segment in range(1, segments.max() + 1)
    ]


def test_every_example_is_packed_once_and_whole_into_nearly_full_rows(tiny, monkeypatch):
    monkeypatch.setattr(examples, "SHARD_BYTES", 300_000)
    data = ",".join(str(shared(f"data/multi30k/val.{language}.gz")) for language in ("en", "de"))
    task, _ = pipeline.load_task(
        settings=tiny | {"data": {"max_input_len": 256, "max_target_len": 256}}
    )
    plain, packed = (
        examples.encode_cached(task, data, training=True, packed=pack) for pack in (False, True)
    )
    assert len(packed.shard_sizes) > 1
    assert (packed.rows, packed.digest) == (1014, plain.digest)
    before, after = (
        next(iter(training_batches(x, Feed(x.count), seed=0, step=0))) for x in (plain, packed)
    )
    before = {**before, **{f"{n}/segments": tf.sign(x) for n, x in before.items()}}
    assert sorted(unpacked(after)) == sorted(unpacked(before))
    assert np.count_nonzero(after["targets"]) > 0.85 * 256 * packed.count


@pytest.mark.parametrize("preset", ["tiny", "pegasus-tiny"])
def test_packed_rows_give_the_measures_and_updates_of_their_examples(tmp_path, tiny, preset):
    settings = tiny | {"warm_start.preset": preset, "runtime.name": "distribute"}
    settings |= {"model.dropout": 0, "loss.label_smoothing": 0.1, "train.steps": 30}
    settings |= {"optimizer": {"name": "sgd", "learning_rate": 0.2}}
    task, _ = pipeline.load_task(settings=settings)
    rows = examples.encode_cached(task, PAIRS, training=True, packed=True).count
    assert rows < len(PAIRS) / 1.5
    runs = {"plain": {"batch_size": len(PAIRS)}, "packed": {"batch_size": rows, "pack": True}}
    for name, train in runs.items():
        pipeline.train(tmp_path / name, PAIRS, settings=settings | {"train": train})
    assert_same_tensors(*(tmp_path / name / "model.ckpt-30" for name in runs), atol=1e-4)
    plain, packed = (read_jsonl(tmp_path / name / "metrics.jsonl") for name in runs)
    assert packed == [pytest.approx(line, rel=1e-3, abs=1e-5) for line in plain]


def test_sequence_accuracy_counts_examples_not_rows(trained):
    task, prefix = pipeline.load_task(trained)
    context, inputs = Context(tensors(prefix), PassOptions()), [5, 6, 7, 1]
    right = [
        i for i in task.predict(context, {"inputs": tf.constant([inputs])})["ids"][0].numpy() if i
    ]
    wrong = [right[0] % 9 + 2, 1]
    batch = {"inputs": inputs * 3, "targets": right + wrong + right + [0]}
    batch["inputs/segments"] = np.repeat([1, 2, 3], 4)
    batch["targets/segments"] = np.repeat([1, 2, 3, 0], [len(right), 2, len(right), 1])
    means = task.measure(context, {name: tf.cast([x], tf.int32) for name, x in batch.items()})
    accuracy = means["sequence_accuracy"]
    assert (accuracy.total.numpy().tolist(), accuracy.weight.numpy().tolist()) == ([2], [3])


@pytest.mark.parametrize("runtime", runtime_cases(exhaustive="distribute"))
def test_a_packed_run_resumes_exactly_and_only_packed(tmp_path, tiny, pairs, runtime):
    def train(name, steps, *flags):
        words = ("--model_dir", tmp_path / name, "--train_data", pairs, f"--train_steps={steps}")
        (outcome,) = results("train", *words, f"--runtime={runtime}", *flags, settings=tiny)
        return outcome["checkpoint"]

    train("broken", 3, "--pack")
    assert_same_tensors(train("broken", 7), train("whole", 7, "--pack"), atol=0)
    with pytest.raises(InputError, match=r"train\.pack was True"):
        train("broken", 9, "--nopack")
    path = tmp_path / "broken/seqsmith.json"
    path.write_text(path.read_text().replace('"pack": true,', ""))
    with pytest.raises(InputError, match=r"train\.pack was False"):
        train("broken", 9, "--pack")


def test_what_cannot_keep_examples_apart_is_not_packed(tmp_path, tiny):
    with pytest.raises(InputError, match="only the built-in seq2seq"):
        pipeline.train(tmp_path, POINTS, task=Line(), settings={"train.pack": True})
    sparse = {"warm_start.preset": "bigbird-tiny", "data.max_input_len": 640, "train.pack": True}
    with pytest.raises(InputError, match=r"block-sparse.*Leave out train.pack"):
        pipeline.train(tmp_path, PAIRS, settings=tiny | sparse)
