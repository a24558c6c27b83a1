"""What holds for every built-in task: any runtime, any split, a resume, every command."""

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data.batches import Feed, ordered_batches
from seqsmith.data.examples import encode_cached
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


def test_an_export_gives_what_predict_does(run, tmp_path):
    folder, _, _, rows = run
    rows = [row | {"inputs": f"{row['inputs']} [MASK] dog"} for row in rows[:3]]
    wanted = list(pipeline.predict(folder, rows))
    results("export", "--checkpoint", folder, "--output", tmp_path)
    task = pipeline.load_task(folder)[0]
    examples = encode_cached(task, rows, training=False, targets=False)
    batch = next(iter(ordered_batches(examples, Feed(3))))
    served = tf.saved_model.load(str(tmp_path))
    outputs = served.signatures["serving_default"](**{k: batch[k] for k in examples.features})
    for number, result in enumerate(wanted):
        got = task.decode({name: np.asarray(x[number]) for name, x in outputs.items()})
        assert result["prediction"] != []
        assert got == {key: pytest.approx(value, abs=1e-4) for key, value in result.items()}
