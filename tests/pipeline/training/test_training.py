"""Whole runs in one process: learning, evaluation, the best checkpoint, and resuming."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, make_input_fn
from seqsmith.data.vocabulary import train_pieces
from seqsmith.model_fns import Loss
from seqsmith.model_fns.decoding.search import DecodeConfig
from seqsmith.pipeline.checkpoints import history
from seqsmith.pipeline.checkpoints.tensors import list_checkpoints
from seqsmith.pipeline.config.sections import EvalConfig
from tests.support import (
    PAIRS,
    POINTS,
    Line,
    NoisyLine,
    assert_same_tensors,
    read_jsonl,
    results,
    runtime_cases,
    summaries,
    tensors,
)


def fit(folder, steps, task=None, data=POINTS, eval_data=None, **sections):
    settings = {"optimizer.learning_rate": 0.1, "train.steps": steps, **sections}
    return pipeline.train(folder, data, eval_data=eval_data, task=task or Line(), settings=settings)


def saved_steps(folder):
    return [step for step, _ in list_checkpoints(str(folder))]


@pytest.fixture(scope="module")
def memorised(tmp_path_factory, tiny, pairs):
    """Trained with a vocabulary of its own making, then moved."""
    folder = tmp_path_factory.mktemp("memorised")
    settings = tiny | {
        "vocab.file": None,
        "model": {"hidden_size": 48, "filter_size": 96, "dropout": 0},
        "train": {"epochs": 400, "batch_size": 32},
        "optimizer": {"learning_rate": 0.05, "schedule": "linear"},
        "loss.label_smoothing": 0.1,
    }
    assert pipeline.train(folder / "run", pairs, settings=settings)["step"] == 400
    return shutil.move(folder / "run", folder / "moved élsewhere")


def test_a_tiny_model_memorises_32_pairs(memorised, pairs):
    predictions = pipeline.predict(memorised, pairs)
    assert [row["prediction"] for row in predictions] == [row["targets"] for row in PAIRS]
    result = pipeline.evaluate(memorised, pairs, settings={"decode.beam_size": 3})
    assert (result["examples"], result["step"], result["checkpoint"]) == (
        32,
        400,
        f"{memorised}/model.ckpt-400",
    )
    assert (result["sequence_accuracy"], result["rouge1"], result["cut_off_rate"]) == (1, 100, 0)


def test_the_length_limit_applies_and_is_reported(memorised, caplog):
    rows = list(pipeline.predict(memorised, PAIRS[:4], settings={"decode.max_decode_len": 1}))
    assert all(row["cut_off"] for row in rows)
    assert "4 outputs were cut off" in caplog.text
    assert f"Using {memorised}/model.ckpt-400, step 400" in caplog.text


def test_evaluation_in_training_decodes_as_predict_does_and_reports_on_it(tmp_path, tiny, caplog):
    decode = {"min_decode_len": 3, "max_decode_len": 3, "beam_size": 2}
    eager = {"runtime.eager": True}
    settings = tiny | eager | {"decode": decode, "train.steps": 1}
    best = pipeline.train(tmp_path, PAIRS, eval_data=PAIRS[:2], settings=settings)["best"]
    assert best["cut_off_rate"] == 1
    (line,) = (line for line in caplog.messages if line.startswith("Evaluation at step 1"))
    assert all(f"{kind}_rate" in line for kind in ("empty", "repetitive", "cut_off"))
    (samples,) = read_jsonl(tmp_path / "evaluation_samples.jsonl")
    predicted = [
        [row["prediction"]] for row in pipeline.predict(tmp_path, PAIRS[:2], settings=eager)
    ]
    assert [row["prediction"] for row in samples["rows"]] == predicted
    assert f"predicted {predicted[0][0]!r}\n  reference {PAIRS[0]['targets']!r}" in caplog.text
    assert pipeline.load_task(tmp_path)[0].decoding == DecodeConfig(**decode)


def test_samples_depend_on_the_seed_and_not_on_the_batch(memorised):
    def sample(batch_size, seed):
        settings = {"decode.temperature": 3, "eval.batch_size": batch_size, "train.seed": seed}
        return [r["prediction"] for r in pipeline.predict(memorised, PAIRS[:7], settings=settings)]

    assert sample(2, 0) == sample(5, 0) != sample(5, 1)


def test_another_vocabulary_is_refused(memorised, tmp_path):
    vocab = tmp_path / "other.model"
    vocab.write_bytes(train_pieces([row["inputs"].upper() for row in PAIRS], 60, newline=False))
    with pytest.raises(InputError, match="has other pieces than"):
        pipeline.load_task(memorised, settings={"vocab.file": vocab})


@pytest.mark.parametrize("runtime", runtime_cases(exhaustive="estimator"))
def test_every_row_counts_once_whatever_the_batch(tmp_path, runtime):
    weights = tensors(fit(tmp_path, 2)["checkpoint"])
    expected = np.array([p["x"] for p in POINTS]) @ weights["slope"][:, 0] + weights["offset"]
    for rows, size in [(13, 1), (13, 4), (13, 8), (8, 8), (1, 8)]:
        given = {"task": Line(), "settings": {"runtime.name": runtime, "eval.batch_size": size}}
        predicted = [row["y"] for row in pipeline.predict(tmp_path, POINTS[:rows], **given)]
        assert predicted == pytest.approx(expected[:rows], abs=1e-6)
        result = pipeline.evaluate(tmp_path, POINTS[:rows], **given)
        errors = expected[:rows] - [p["y"] for p in POINTS[:rows]]
        assert (result["examples"], result["loss"]) == (rows, pytest.approx(np.mean(errors**2)))


def test_tensorflow_can_be_used_between_two_predictions(tmp_path, runtime):
    fit(tmp_path, 1)
    for _ in pipeline.predict(
        tmp_path, POINTS[:2], task=Line(), settings={"runtime.name": runtime}
    ):
        assert tf.executing_eagerly()


def test_diagnostics_reach_tensorboard_and_the_metrics_file(tmp_path, runtime, caplog):
    optimizer = {"name": "sgd", "clip_norm": 0.5, "schedule": "linear", "warmup_steps": 0}
    train = {"log_steps": 4, "save_checkpoints_steps": 4}
    fit(tmp_path, 10, eval_data=POINTS, runtime={"name": runtime}, optimizer=optimizer, train=train)
    rows = {row.pop("step"): row for row in read_jsonl(tmp_path / "metrics.jsonl")}
    assert list(rows) == [0, 4, 8, 9]
    assert summaries(tmp_path) == {name: {s: rows[s][name] for s in rows} for name in rows[0]}
    before, after = (tensors(tmp_path / f"model.ckpt-{step}") for step in (4, 8))
    assert rows[4]["learning_rate"] == pytest.approx(0.06)
    for step, stored in ((4, before), (8, after)):
        norm = np.linalg.norm([*stored["slope"][:, 0], *stored["offset"]])
        assert rows[step]["parameter_norm"] == pytest.approx(norm)
    assert rows[0]["gradient_norm"] > rows[0]["clipped_gradient_norm"] == pytest.approx(0.5)
    assert list(summaries(tmp_path / "eval")["loss"]) == [4, 8, 10]
    shown = (f"{name} {rows[9][name]:.4g}" for name in ("loss", "absolute", "squared"))
    (line,) = (line for line in caplog.messages if line.startswith("step 10/10"))
    assert set(shown) < set(line.split(", "))
    assert "sgd, clip_norm 0.5; linear schedule: 0.1 at step 0, 0.01 at step 9" in caplog.text


class Scripted(Line):
    """Reports a given series as its corpus metric."""

    corpus_metrics = ("error",)

    def __init__(self, *series):
        self.series = list(series)

    def compare(self, results):
        return {"error": self.series.pop(0)}


def test_the_best_checkpoint_and_patience_survive_rotation_and_restart(tmp_path, runtime, caplog):
    settings = {
        "eval_data": POINTS,
        "runtime": {"name": runtime},
        "train": {"save_checkpoints_steps": 2, "keep_checkpoints": 1},
        "eval": {"metric": "error", "patience": 2},
    }
    assert not fit(tmp_path, 6, Scripted(3.0, 2.0, 2.1), **settings)["stopped_early"]
    result = fit(tmp_path, 100, Scripted(2.2), **settings)
    assert (result["step"], result["stopped_early"], result["best"]["step"]) == (8, True, 4)
    assert saved_steps(tmp_path) == [4, 8]
    assert pipeline.evaluate(tmp_path, POINTS, task=Line())["step"] == 4
    flags = ["--checkpoint", tmp_path, "--output", tmp_path / "out", "--task", "tests.support:Line"]
    (exported,) = results("export", *flags)
    assert (exported["checkpoint"], exported["step"]) == (f"{tmp_path}/model.ckpt-4", 4)
    assert fit(tmp_path, 100, Scripted(), **settings)["updates"] == 0
    assert "Raise eval.patience" in caplog.text


@pytest.mark.parametrize(
    ("config", "step"),
    [({"metric": "rouge1"}, 2), ({"metric": "loss"}, 3), ({"higher_is_better": True}, 2)],
)
def test_best_is_highest_or_lowest(config, step):
    values = [float("nan"), 2.0, 1.0, 2.0]
    evaluations = [{"step": s, "loss": x, "rouge1": x} for s, x in enumerate(values, 1)]
    assert history.best(evaluations, EvalConfig(**config))["step"] == step


def test_an_evaluation_lost_in_a_crash_is_made_up(tmp_path):
    with pytest.raises(IndexError):
        fit(tmp_path, 2, Scripted(), eval_data=POINTS)
    assert fit(tmp_path, 2, Scripted(1.0), eval_data=POINTS)["best"]["error"] == 1


def test_a_finished_run_says_so(tmp_path, caplog):
    fit(tmp_path, 3)
    assert fit(tmp_path, 3)["updates"] == 0
    assert "Nothing was trained: the run is already at step 3" in caplog.text
    assert caplog.records[-1].levelname == "WARNING"


@pytest.mark.parametrize("damage", ["index", "data cut", "data changed"])
def test_a_damaged_newest_checkpoint_falls_back(tmp_path, runtime, damage, caplog):
    settings = {"train": {"save_checkpoints_steps": 3}, "runtime": {"name": runtime}}
    whole = fit(tmp_path / "whole", 8, NoisyLine(), **settings)
    fit(tmp_path / "run", 6, NoisyLine(), **settings)
    (path,) = (tmp_path / "run").glob(f"model.ckpt-6.{damage.split()[0]}*")
    content = path.read_bytes()
    path.write_bytes(content[::-1] if damage == "data changed" else content[:-9])
    assert pipeline.evaluate(tmp_path / "run", POINTS, task=NoisyLine())["step"] == 3
    resumed = fit(tmp_path / "run", 8, NoisyLine(), **settings)
    assert resumed["updates"] == 5
    assert "model.ckpt-6 is damaged" in caplog.text
    assert_same_tensors(whole["checkpoint"], resumed["checkpoint"], atol=0)
    assert [row["step"] for row in read_jsonl(tmp_path / "run/metrics.jsonl")] == list(range(8))


def test_a_run_with_no_sound_checkpoint_is_not_started_over(tmp_path):
    fit(tmp_path, 2)
    (tmp_path / "model.ckpt-2.index").write_bytes(b"")
    with pytest.raises(InputError, match=r"Every checkpoint .* is damaged"):
        fit(tmp_path, 4)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"train": {"batch_size": 4}}, "train.batch_size was 8 and is now 4"),
        ({"train": {"seed": 1}}, "train.seed"),
        ({"optimizer": {"name": "sgd"}}, "optimizer.name"),
        ({"optimizer": {"freeze": "offset"}}, "optimizer.freeze"),
        ({"eval": {"metric": "absolute"}}, "eval.metric"),
        ({"data": POINTS[1:]}, "content of train.data"),
        ({"eval_data": POINTS[1:]}, "content of eval.data"),
        ({"task": NoisyLine()}, "`task` was"),
    ],
)
def test_a_change_that_would_corrupt_the_run_is_refused_by_name(tmp_path, change, named):
    quick = {"runtime": {"eager": True}, "eval_data": POINTS}
    fit(tmp_path, 1, **quick)
    before = (tmp_path / "seqsmith.json").read_text()
    with pytest.raises(InputError, match=named):
        fit(tmp_path, 2, **quick | change)
    assert (tmp_path / "seqsmith.json").read_text() == before


def test_a_changed_network_is_refused_by_name(memorised, pairs):
    with pytest.raises(InputError, match=r"model\.num_heads was 2 and is now 4"):
        pipeline.train(memorised, pairs, settings={"model.num_heads": 4})


def test_a_resume_keeps_the_settings_it_is_not_given(tmp_path, caplog):
    fit(tmp_path, 1, train={"precision": "bfloat16", "batch_size": 3})
    pipeline.train(tmp_path, POINTS, task=Line(), settings={"train.epochs": 1})
    saved = json.loads((tmp_path / "seqsmith.json").read_text())["config"]
    assert (saved["train"]["precision"], saved["optimizer"]["learning_rate"]) == ("bfloat16", 0.1)
    assert "train.steps changes from 1 to 5" in caplog.text


class Poisoned(Line):
    """At one value of y, either the loss or only its gradient is NaN."""

    def __init__(self, part):
        self.part = part

    def measure(self, context, batch):
        error = tf.abs(self.predict(context, batch)["y"] - batch["y"])
        bad = tf.cast(tf.equal(batch["y"], POINTS[0]["y"]), tf.float32)
        return {"loss": Loss(tf.sqrt(error * (1 - bad) - (bad if self.part == "loss" else 0)))}


@pytest.mark.parametrize("part", ["loss", "gradient"])
@pytest.mark.parametrize("loop", [1, 5])
def test_a_step_that_is_not_finite_is_named_and_never_saved(tmp_path, runtime, part, loop):
    train = {"batch_size": 1, "save_checkpoints_steps": 1, "keep_checkpoints": 20, "seed": 1}
    devices = {"name": runtime, "iterations_per_loop": loop}
    batches = make_input_fn(Line(), POINTS, "train", batch_size=1, seed=1)({}).take(13)
    bad = [float(batch["y"][0]) for batch in batches].index(POINTS[0]["y"])
    with pytest.raises(FloatingPointError, match=f"At step {bad} "):
        fit(tmp_path, 13, Poisoned(part), train=train, runtime=devices)
    assert bad - loop < max(saved_steps(tmp_path), default=0) <= bad
    for _, prefix in list_checkpoints(str(tmp_path)):
        assert all(np.isfinite(x).all() for x in tensors(prefix).values())


def test_weights_that_overflow_are_not_saved(tmp_path):
    with pytest.raises(FloatingPointError, match="slope is not finite"):
        far = [{"x": [1, 1], "y": 100}]
        fit(tmp_path, 1, data=far, optimizer={"name": "sgd", "learning_rate": 3e38})
    assert saved_steps(tmp_path) == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eval": {"metric": "absolut"}, "eval_data": POINTS}, "Did you mean 'absolute'"),
        ({"eval": {"patience": 1}}, "need `eval_data`"),
        ({"optimizer": {"freeze": "encoder"}}, "matches no variable"),
        ({"optimizer": {"freeze": "."}}, "No variable is left"),
        ({"model": {"dropout": 0}}, "only for built-in tasks"),
        ({"eval_data": [{"x": [1, 2]}]}, "row 1: no column 'y'"),
        ({"runtime": {"cpu_devices": 3}}, "multiple of 3"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        fit(tmp_path / "run", 1, **settings)
    assert not (tmp_path / "run").exists()


def test_a_saved_task_name_is_never_imported(tmp_path):
    fit(tmp_path, 1)
    with pytest.raises(InputError, match=r"belongs to the task tests\.support:Line"):
        pipeline.evaluate(tmp_path, POINTS)
    assert pipeline.evaluate(tmp_path, POINTS, task="tests.support:Line")["examples"] == 13


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "seqsmith.json").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match="Upgrade Seqsmith"):
        pipeline.evaluate(tmp_path, POINTS)


@pytest.mark.parametrize("name", ["run*?", "it's $(here)"])
def test_any_folder_name_works(tmp_path, runtime, name):
    devices = {"name": runtime}
    fit(tmp_path / name, 1, runtime=devices)
    assert fit(tmp_path / name, 2, runtime=devices)["updates"] == 1
    assert (
        pipeline.evaluate(tmp_path / name, POINTS, task=Line(), settings={"runtime": devices})[
            "step"
        ]
        == 2
    )


def test_a_folder_that_tensorflow_could_not_read_back_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match=r"a path that holds \[1\]"):
        fit(tmp_path / "run [1]", 1)


@pytest.mark.parametrize("runtime", runtime_cases(exhaustive="distribute"))
def test_a_model_directory_on_another_file_system(tmp_path, runtime, tiny, pairs):
    folder, settings = f"ram://{runtime}/run", tiny | {"runtime.name": runtime, "model.dropout": 0}
    pipeline.train(folder, pairs, settings=settings | {"train.steps": 2})
    resumed = pipeline.train(folder, settings={"runtime.name": runtime, "train.steps": 3})
    assert (resumed["updates"], resumed["checkpoint"]) == (1, f"{folder}/model.ckpt-3")
    assert len(tf.io.gfile.GFile(f"{folder}/metrics.jsonl").readlines()) == 3
    assert len(list(pipeline.predict(folder, PAIRS[:3], settings={"runtime.name": runtime}))) == 3


@pytest.mark.parametrize("name", ["metrics.jsonl", "evaluations.jsonl", "warm_start.json"])
def test_a_new_run_replaces_no_file_of_the_users(tmp_path, name):
    (tmp_path / name).write_text('{"step": 100}\n')
    with pytest.raises(InputError, match=f"would overwrite .*{name}"):
        pipeline.train(tmp_path, POINTS, task=Line())
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"step": 100}\n']
