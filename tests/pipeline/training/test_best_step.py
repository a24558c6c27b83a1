"""Which way a metric improves, the evaluation at step 0, and the record of each invocation."""

import json

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.model_fns import Loss, Mean
from seqsmith.pipeline.checkpoints import history
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from seqsmith.pipeline.cli import startup
from tests.support import POINTS, Line, read_jsonl

FAST = {"runtime.name": "distribute", "runtime.eager": True}


class Reporting(Line):
    """Its error falls at every step, and is reported under several names."""

    corpus_metrics = ("misses",)

    def __init__(self, **declared):
        self.higher_is_better = declared

    def measure(self, context, batch):
        error = tf.square(self.predict(context, batch)["y"] - batch["y"])
        return {
            "fit": Loss(error),
            "gap": Mean(error, higher_is_better=False),
            "negated_error": Mean(-error, higher_is_better=True),
            "mse": Mean(error),
            "spread": Mean(error),
        }

    def compare(self, results):
        return {"misses": sum((row["y"] - result["y"]) ** 2 for row, result in results)}


def fit(folder, metric, steps=3, task=None, start=None, **more):
    settings = FAST | {"optimizer": {"name": "sgd", "learning_rate": 0.1}, "eval.metric": metric}
    settings |= {"train": {"steps": steps, "batch_size": 13, "save_checkpoints_steps": 1}}
    task = task or Reporting()
    return pipeline.train(
        folder, POINTS, eval_data=POINTS, init_checkpoint=start, task=task, settings=settings | more
    )


@pytest.mark.parametrize("metric", ["fit", "gap", "negated_error", "misses"])
def test_a_declared_direction_chooses_the_best_step_without_a_warning(tmp_path, metric, caplog):
    outcome = fit(tmp_path, metric, task=Reporting(misses=False), eval={"patience": 1})
    assert (outcome["best"]["step"], outcome["stopped_early"]) == (3, False)
    assert "assumed" not in caplog.text
    assert pipeline.evaluate(tmp_path, POINTS, task=Line(), settings=FAST)["step"] == 3


@pytest.mark.parametrize(
    ("metric", "assumed", "step"),
    [("mse", "lower", 3), ("spread", "higher", 1), ("misses", "higher", 1)],
)
def test_a_guess_is_announced_with_the_way_to_set_it(tmp_path, metric, assumed, step, caplog):
    assert fit(tmp_path, metric)["best"]["step"] == step
    (warning,) = (r.getMessage() for r in caplog.records if r.levelname == "WARNING")
    assert f"{metric} is better, so {assumed} is assumed. Set eval.higher_is_better" in warning


def test_the_advice_can_be_followed_in_the_same_run(tmp_path, caplog):
    fit(tmp_path, "spread", 2)
    caplog.clear()
    assert fit(tmp_path, "spread", 3, eval={"higher_is_better": False})["best"]["step"] == 3
    assert "assumed" not in caplog.text


def test_a_resume_follows_a_corrected_declaration(tmp_path):
    assert fit(tmp_path, "misses", 2, Reporting(misses=True))["best"]["step"] == 1
    assert fit(tmp_path, "misses", 3, Reporting(misses=False))["best"]["step"] == 3


def test_an_older_run_that_kept_its_worst_step_gets_a_best_one_that_exists(tmp_path):
    fit(tmp_path, "fit", 4, eval={"higher_is_better": True}, **{"train.keep_checkpoints": 1})
    manifest = json.loads((tmp_path / "seqsmith.json").read_text())
    manifest["config"]["eval"]["higher_is_better"] = None
    del manifest["origins"]
    (tmp_path / "seqsmith.json").write_text(json.dumps(manifest))
    # The lowest loss is now that of step 2, whose checkpoint is gone.
    evaluations = read_jsonl(tmp_path / "evaluations.jsonl")
    evaluations[1]["fit"] = 0.0
    (tmp_path / "evaluations.jsonl").write_text("".join(json.dumps(e) + "\n" for e in evaluations))
    assert fit(tmp_path, "fit", 5)["best"]["step"] == 5
    assert pipeline.evaluate(tmp_path, POINTS, task=Line(), settings=FAST)["step"] == 5


def test_the_names_of_built_in_metrics_tell_their_direction():
    lower = ["masked_lm_perplexity", "bits_per_character", "mean_absolute_error", "cut_off_rate"]
    higher = ["rougeL", "bleu", "chrf", "exact_match", "macro_f1", "recall/error", "answer_f1"]
    assert [name for name in lower + higher if history.higher_by_name(name)] == higher


@pytest.fixture
def slope(tmp_path):
    prefix = str(tmp_path / "source/model.ckpt")
    write_tensors(prefix, {"slope": np.array([[2], [0]], np.float32)})
    return prefix


def test_step_0_is_evaluated_but_is_neither_best_nor_counted_by_patience(tmp_path, slope, runtime):
    """The start misses every y by 0.5, and a rate that is too high makes each step worse."""
    settings = {"runtime.name": runtime, "runtime.eager": False, "warm_start.new": "offset"}
    settings |= {"optimizer.learning_rate": 2.0, "eval": {"at_start": True, "patience": 1}}
    outcome = fit(tmp_path / "run", "loss", 5, Line(), slope, **settings)
    evaluations = read_jsonl(tmp_path / "run/evaluations.jsonl")
    assert [e["step"] for e in evaluations] == [0, 1, 2]
    assert evaluations[0]["loss"] == pytest.approx(0.25)
    assert evaluations[1]["loss"] > 0.25
    assert outcome["best"]["step"] == 1
    assert not list((tmp_path / "run").glob("*.partial"))


def test_step_0_is_evaluated_once_and_changes_no_update(tmp_path):
    for steps in (1, 2):
        fit(tmp_path / "with", "loss", steps, eval={"at_start": True})
    fit(tmp_path / "without", "loss", 2)
    first, *later = read_jsonl(tmp_path / "with/evaluations.jsonl")
    assert later == read_jsonl(tmp_path / "without/evaluations.jsonl")
    first_update = read_jsonl(tmp_path / "with/metrics.jsonl")[0]
    assert (first["step"], first["loss"]) == (0, pytest.approx(first_update["loss"]))


def test_step_0_needs_evaluation_data(tmp_path):
    with pytest.raises(InputError, match="at_start needs `eval_data`"):
        pipeline.train(tmp_path, POINTS, task=Line(), settings={"eval.at_start": True})


def test_each_invocation_that_trains_is_recorded(tmp_path):
    with startup.as_command(["train", "--train_steps", "2"]):
        fit(tmp_path, "loss", 2)
    fit(tmp_path, "loss", 3)
    fit(tmp_path, "loss", 3)
    records = read_jsonl(tmp_path / "invocations.jsonl")
    assert [(r["step"], r["last_step"], r["command"]) for r in records] == [
        (0, 2, ["train", "--train_steps", "2"]),
        (2, 3, None),
    ]
    assert all(0 < r["seconds"] < 600 for r in records)
