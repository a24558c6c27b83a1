"""What holds for every built-in task: any runtime, any split, a resume, every command."""

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data.batches import Feed, ordered_batches
from seqsmith.data.examples import encode_cached
from seqsmith.model_fns.tasks.windows import WindowedTask
from seqsmith.pipeline.inference.session import Session
from tests.support import RUNTIMES, assert_same_tensors, read_jsonl, results
from tests.task_cases import CASES

RECIPE = {"optimizer.name": "sgd", "optimizer.learning_rate": 0.1, "optimizer.clip_norm": 1}


@pytest.fixture(scope="module", params=CASES)
def run(request, tmp_path_factory):
    """Six steps with dropout, in one piece: (folder, task, settings, rows)."""
    task, settings, rows = CASES[request.param]
    folder, settings = tmp_path_factory.mktemp("run"), settings | RECIPE | {"train.steps": 6}
    own = {"runtime.name": "distribute", "train.save_checkpoints_steps": 3}
    pipeline.train(folder, rows, task=task, settings=settings | own)
    return folder, task, settings, rows


def test_a_run_resumed_in_another_runtime_and_split_ends_the_same(run, tmp_path):
    folder, _, _, rows = run
    for path in folder.iterdir():
        if path.is_file() and "ckpt-6" not in path.name:
            (tmp_path / path.name).write_bytes(path.read_bytes())
    other = {"runtime.name": RUNTIMES[0], "train.micro_batch_size": 3}
    assert pipeline.train(tmp_path, rows, settings=other)["updates"] == 3
    assert_same_tensors(folder / "model.ckpt-6", tmp_path / "model.ckpt-6", atol=1e-5)
    logged = read_jsonl(folder / "metrics.jsonl")
    assert read_jsonl(tmp_path / "metrics.jsonl") == [pytest.approx(x, 1e-3, 1e-5) for x in logged]


def test_evaluation_depends_on_neither_runtime_nor_batch_size_nor_seed(run):
    folder, _, _, rows = run
    one = {"runtime.name": RUNTIMES[0], "eval.batch_size": 5}
    other = {"runtime.name": "distribute", "eval.batch_size": 13, "train.seed": 7}
    one, other = (pipeline.evaluate(folder, rows[:13], settings=x) for x in (one, other))
    for text in ("checkpoint", "bleu_signature", "chrf_signature"):
        assert one.pop(text, None) == other.pop(text, None)
    assert one == pytest.approx(other, rel=1e-4)
    assert one["loss"] > 0


def served_outputs(saved_model, examples):
    """Returns the SavedModel's outputs for each of the first three examples."""
    batch = next(iter(ordered_batches(examples, Feed(3))))
    served = tf.saved_model.load(str(saved_model))
    outputs = served.signatures["serving_default"](**{k: batch[k] for k in examples.features})
    return [{name: np.asarray(x[number]) for name, x in outputs.items()} for number in range(3)]


def test_an_export_gives_what_predict_does(run, tmp_path):
    folder, name, _, rows = run
    results("export", "--checkpoint", folder, "--output", tmp_path)
    task = pipeline.load_task(folder)[0]
    if isinstance(task, WindowedTask):
        # Its SavedModel takes one window, so it is compared before the windows are joined.
        session = Session.open(folder, rows[:3], None, None)
        with session.encoded(rows[:3], "predict") as examples:
            wanted = list(session.engine.predict(examples, score=False))[:3]
            lengths = [len(example["input_ids"]) for example in examples.arrays()]
            served = served_outputs(tmp_path, examples)
            for got, expected, n in zip(served, wanted, lengths, strict=True):
                assert got.keys() == expected.keys()
                for key, value in got.items():
                    np.testing.assert_allclose(value[:n], expected[key][:n], atol=1e-4)
        return
    rows = [row | {"inputs": f"{row['inputs']} [MASK] dog"} for row in rows[:3]]
    wanted = list(pipeline.predict(folder, rows))
    examples = encode_cached(task, rows, training=False, targets=False)
    for outputs, result in zip(served_outputs(tmp_path, examples), wanted, strict=True):
        assert result["prediction"] != [] or name == "multi_label"
        expected = {key: pytest.approx(value, abs=1e-4) for key, value in result.items()}
        assert task.decode(outputs) == expected
