"""`seqsmith distil`: the recipe that it chooses, and the comparison that it ends with."""

import json
import math
from types import SimpleNamespace

import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.config.parsing import DEFAULTS
from seqsmith.pipeline.distil import comparison, recipes, speed
from seqsmith.pipeline.distil.comparison import shares_kept
from seqsmith.pipeline.jobs.build import new_job
from seqsmith.pipeline.jobs.precedence import given_settings
from tests.pipeline.checkpoints.tiny_models import PAIR, TEXTS, write_folder
from tests.support import PAIRS, results, tensors, write_jsonl

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}


def test_a_student_is_compared_with_its_teacher_and_resumes(trained, tmp_path, caplog, monkeypatch):
    data, folder = write_jsonl(tmp_path / "rows.jsonl", PAIRS[:6]), tmp_path / "student"
    flags = ["--teacher_checkpoint", trained, "--train_data", data, "--eval_data", data]
    flags += ["--max_decode_len=3", "--train_steps=1"]
    (found,) = results("distil", "--model_dir", folder, *flags, settings=EAGER)
    assert json.loads((folder / "comparison.json").read_text()) == found

    for name, checkpoint in (("teacher", trained), ("student", folder)):
        alone = pipeline.evaluate(checkpoint, data, settings=EAGER | {"decode.max_decode_len": 3})
        assert {key: found[name][key] for key in alone} == pytest.approx(alone)
        stored = tensors(alone["checkpoint"])
        sizes = [stored[key].nbytes for key in pipeline.load_task(checkpoint)[0].weights()]
        assert found[name]["weight_bytes"] == sum(sizes) == 4 * found[name]["parameters"]
    teacher, student = found["teacher"], found["student"]
    assert student["parameters"] < teacher["parameters"]
    assert found["kept"]["rougeL"] == student["rougeL"] / teacher["rougeL"]
    assert found["speedup"] == student["rows_per_second"] / teacher["rows_per_second"]
    (line,) = [x.split() for x in caplog.text.splitlines() if x.startswith("parameters ")]
    assert line[1:3] == [f"{teacher['parameters']:,}", f"{student['parameters']:,}"]

    before = ModelDir(str(folder)).manifest().settings
    monkeypatch.setitem(recipes.RECIPES, "seq2seq", {"distill.task_balance": 0.9375})
    monkeypatch.setattr(speed, "rows_per_second", lambda *_: {})
    (again,) = results("distil", "--model_dir", folder, "--train_steps=2", settings=EAGER)
    assert again["student"]["step"] in (1, 2) and again["teacher"]["rougeL"] == teacher["rougeL"]
    assert ModelDir(str(folder)).manifest().settings == before | {"train.steps": 2}


RECIPE = {"distill.task_balance": 0.25, "distill.on_policy_weight": 2.0}
RECIPE |= {"distill.share_encoder": True, "train.epochs": 7.0, "optimizer.learning_rate": 0.5}


@pytest.mark.parametrize(
    ("given", "left_out", "decoder_layers"),
    [
        ({}, [], 1),
        ({"warm_start.decoder_layers": 2, "distill.task_balance": 0}, ["distill.task_balance"], 2),
        ({"train.pack": True, "train.steps": 1}, ["distill.on_policy_weight", "train.epochs"], 1),
        ({"optimizer.name": "adam"}, ["optimizer.learning_rate"], 1),
        ({"model.filter_size": 8}, ["distill.share_encoder"], 3),
        ({"warm_start.preset": "tiny"}, ["distill.share_encoder"], 2),
    ],
    ids=str,
)
def test_the_recipe_yields_to_the_user(trained, monkeypatch, given, left_out, decoder_layers):
    monkeypatch.setitem(recipes.RECIPES, "seq2seq", RECIPE)
    settings = recipes.with_recipe(given_settings(given | {"distill.teacher": trained}), None)
    assert [key for key in RECIPE if settings.get(key) != RECIPE[key]] == left_out
    assert new_job(settings, None, PAIRS).config.model.num_decoder_layers == decoder_layers


@pytest.mark.parametrize(
    ("given", "left_out"),
    [
        ({}, []),
        ({"distill.allow_unlabelled": True}, ["distill.on_policy_share"]),
        ({"model.attention": "block_sparse", "data.max_input_len": 64}, []),
        (
            {"model.attention": "block_sparse", "data.max_input_len": 4096},
            ["distill.relation_weight"],
        ),
        (
            {"warm_start.preset": "bigbird-tiny", "data.max_input_len": 4096},
            ["distill.relation_weight"],
        ),
    ],
    ids=str,
)
def test_the_recipe_leaves_out_what_does_not_suit_the_student(
    trained, monkeypatch, given, left_out
):
    recipe = {"distill.on_policy_share": 0.5, "distill.relation_weight": 1.0}
    monkeypatch.setitem(recipes.RECIPES, "seq2seq", recipe)
    settings = recipes.with_recipe(given_settings(given | {"distill.teacher": trained}), None)
    assert [key for key in recipe if key not in settings] == left_out


def test_a_transformers_classifier_teaches_from_a_file_with_numbered_labels(tmp_path):
    teacher = write_folder(tmp_path / "teacher", "distilbert", "classifier")
    labels = pipeline.load_task(teacher)[0].heads.labels
    texts, numbers = [*TEXTS, *PAIR] * 2, [0, 1, 2, 0, 0, 1, 2, 1]
    data = tmp_path / "rows.tsv"
    data.write_text("sentence\tlabel\n" + "".join(map("{}\t{}\n".format, texts, numbers)))
    flags = ["--teacher_checkpoint", teacher, "--train_data", data, "--eval_data", data]
    flags += ["--model_dir", tmp_path / "student", "--train_steps=1"]
    flags += ["--inputs_column=sentence", "--targets_column=label"]
    (found,) = results("distil", *flags, settings=EAGER)
    for name, checkpoint in (("teacher", teacher), ("student", tmp_path / "student")):
        rows = [{"inputs": text, "sentence": text} for text in texts]
        predicted = pipeline.predict(checkpoint, rows, settings=EAGER)
        hits = [x["prediction"] == labels[n] for x, n in zip(predicted, numbers, strict=True)]
        assert found[name]["accuracy"] == pytest.approx(sum(hits) / len(hits))
    assert found["student"]["parameters"] < found["teacher"]["parameters"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "needs --eval_data"),
        (["--task=tests.support:Line"], "use `seqsmith train --teacher_checkpoint`"),
        (["--eval_data={unlabelled}"], "targets"),
        (["--eval_data={pairs}", "--student_decoder_layers=4"], "but the source has 3"),
        (["--eval_data={pairs}", "--teacher_checkpoint={shallow}"], "one layer deep"),
    ],
)
def test_bad_input_is_refused_before_training(trained, pairs, tiny, tmp_path, flags, message):
    paths = {"pairs": pairs, "shallow": tmp_path / "shallow"}
    paths["unlabelled"] = write_jsonl(tmp_path / "rows.jsonl", [{"inputs": "cat"}])
    if "{shallow}" in " ".join(flags):
        pipeline.train(paths["shallow"], PAIRS, settings=tiny | EAGER | {"train.steps": 1})
    words = [
        "--teacher_checkpoint",
        trained,
        "--train_data",
        pairs,
        "--model_dir",
        tmp_path / "new",
    ]
    with pytest.raises(InputError, match=message):
        results("distil", *words, *(flag.format(**paths) for flag in flags))
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("own", "expected"), [("score", "stars"), (None, None)])
def test_a_teachers_second_head_is_compared_on_the_students_column(monkeypatch, own, expected):
    teacher = SimpleNamespace(settings={"heads.regression_column": own})
    monkeypatch.setattr(comparison, "open_source", lambda *_: teacher)
    student = DEFAULTS | {"heads.regression_column": "stars", "lm.omit_labels": ("O",)}
    settings = comparison._teacher_settings(student)
    assert (settings["heads.regression_column"], settings["lm.omit_labels"]) == (expected, ("O",))


def test_a_share_is_below_1_when_the_student_is_worse():
    teacher = {"accuracy": 0.8, "perplexity": 10.0, "mcc": -0.1, "bleu": 0.0, "loss": 1.0}
    student = {"accuracy": 0.6, "perplexity": 20.0, "mcc": -0.2, "bleu": 1.0, "loss": 2.0}
    expected = {"accuracy": pytest.approx(0.75), "perplexity": 0.5, "mcc": None, "bleu": None}
    assert shares_kept(teacher, student) == expected


def test_timed_models_take_turns_and_their_first_pass_is_not_counted(monkeypatch):
    order, speeds = [], {"a": [math.inf, 1, 9, 2], "b": [math.inf, 5, 3, 4]}

    def one_pass(engine, rows):
        order.append(engine)
        return speeds[engine].pop(0)

    monkeypatch.setattr(speed, "_local_engine", lambda model: model)
    monkeypatch.setattr(speed, "_time_one_pass", one_pass)
    assert speed.rows_per_second({"a": "a", "b": "b"}, PAIRS) == {"a": 2, "b": 4}
    assert order == ["a", "b"] * 4
