"""Classification, regression and GLUE."""

import gzip
import json

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.data.formats.glue import TASKS, find_task, read_split
from seqsmith.model_fns.metrics.labels import classification_metrics, regression_metrics
from seqsmith.pipeline.jobs.build import new_job
from tests.support import read_jsonl, results, shared, tensors
from tests.task_cases import BERT, CASES, LABELLED

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
ONE_STEP = EAGER | {"train.steps": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, (task, settings, rows) = tmp_path_factory.mktemp("heads"), CASES["two heads"]
    recipe = {"train.steps": 250, "optimizer.learning_rate": 0.01, "heads.regression_weight": 0.01}
    recipe |= {"model.dropout": 0, "model.norm_place": "pre", "heads.pooling": "mean"}
    pipeline.train(
        folder, rows, task=task, settings=settings | recipe | {"runtime.name": "distribute"}
    )
    return folder


def test_two_heads_learn_and_their_losses_are_weighted_means(model):
    predicted = list(pipeline.predict(model, LABELLED, settings=EAGER))
    assert [x["prediction"] for x in predicted] == [row["targets"] for row in LABELLED]
    errors = np.array([x["value"] - r["words"] for x, r in zip(predicted, LABELLED, strict=True)])
    assert np.abs(errors).mean() < 5
    nll = [-np.log(x["probabilities"][x["prediction"]]) for x in predicted]
    scores = [-x["log_prob"] for x in pipeline.score(model, LABELLED, settings=EAGER)]
    np.testing.assert_allclose(scores, nll, atol=1e-5)
    for column, weights in (("trust", [row["trust"] for row in LABELLED]), (None, None)):
        found = pipeline.evaluate(model, LABELLED, settings=EAGER | {"data.weight_column": column})
        loss = np.average(nll + 0.01 * errors**2, weights=weights)
        assert found["loss"] == pytest.approx(loss, rel=1e-3)
    assert (found["accuracy"], found["f1"], found["mcc"]) == (1, 1, 1)
    assert found["pearson"] > 0.9


def test_metrics_follow_their_formulas():
    pairs = [(1, 1)] * 4 + [(0, 0)] * 3 + [(0, 1)] * 2 + [(1, 0)]
    mcc = (4 * 3 - 2 * 1) / (6 * 5 * 5 * 4) ** 0.5
    assert classification_metrics(pairs, 2) == pytest.approx({"f1": 8 / 11, "mcc": mcc})
    assert classification_metrics(pairs, 3)["f1"] == pytest.approx((8 / 11 + 6 / 9) / 2)
    found = regression_metrics([(1, 1), (2, 10), (2, 100), (5, 1000)])
    assert found["spearman"] == pytest.approx(np.corrcoef([1, 2.5, 2.5, 4], [1, 2, 3, 4])[0, 1])
    assert np.isnan(regression_metrics([(1, 2), (3, 2)])["pearson"])


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        ([10, "2", 2.0, " 1 "], ["1", "2", "10"]),
        ([True, "FALSE", "False"], ["false", "true"]),
        (["NA", "007"], ["007", "NA"]),
    ],
)
def test_other_labels_get_a_new_classifier(model, tmp_path, given, labels):
    rows = [{"inputs": "cat", "other": "dog", "words": 1, "targets": label} for label in given]
    rows = [row | {"words": 125 + 25 * (number % 2)} for number, row in enumerate(rows)]
    pipeline.train(tmp_path, rows, init_checkpoint=model, settings=ONE_STEP)
    assert (
        json.loads((tmp_path / "seqsmith.json").read_text())["config"]["heads"]["labels"] == labels
    )
    new = json.loads((tmp_path / "warm_start.json").read_text())["new"]
    assert new == ["classifier/bias", "classifier/kernel"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": "bird"}, "row 2: the label 'bird' is none of the model's"),
        ({"targets": " "}, "row 2: column 'targets' must hold one label"),
        ({"targets": float("nan")}, "row 2: column 'targets' holds null or NaN"),
        ({"words": "many"}, "row 2: column 'words' holds 'many', not a finite number"),
        ({"words": "nan"}, "not a finite number"),
        ({"trust": -1}, "row 2: its weight is negative"),
    ],
)
def test_a_bad_target_names_its_row(model, change, message):
    with pytest.raises(InputError, match=message):
        pipeline.evaluate(
            model, [LABELLED[0], LABELLED[1] | change], settings={"data.weight_column": "trust"}
        )


def test_a_setting_that_a_task_would_ignore_is_refused(tmp_path, tiny):
    with pytest.raises(InputError, match=r"data\.weight_column means nothing to `task` seq2seq"):
        pipeline.train(tmp_path, LABELLED, settings=tiny | {"data.weight_column": "trust"})
    with pytest.raises(InputError, match=r"masking\.rate means nothing to `task` regression"):
        pipeline.train(tmp_path, LABELLED, task="regression", settings=BERT | {"masking.rate": 0.2})
    with pytest.raises(InputError, match="Say what to train bert-tiny for, with `task`"):
        pipeline.train(tmp_path, LABELLED, settings=BERT)


def test_a_seq2seq_models_encoder_can_be_given_a_head(trained, tmp_path):
    settings = ONE_STEP | {"data.targets_column": "words"}
    run = pipeline.train(
        tmp_path, LABELLED, init_checkpoint=trained, task="regression", settings=settings
    )
    assert not any(name.startswith("decoder") for name in tensors(run["checkpoint"]))
    mean = np.mean([row["words"] for row in LABELLED])
    (result,) = pipeline.predict(tmp_path, LABELLED[:1], settings=EAGER)
    assert result["prediction"] == pytest.approx(mean, abs=5)


def test_a_target_in_other_units_gets_a_new_regressor_and_the_encoders_recipe(model, tmp_path):
    rows = [row | {"words": 1000 * row["words"]} for row in LABELLED]
    settings = ONE_STEP | {"warm_start.encoder_layers": 1, "optimizer.name": "AdamWeightDecay"}
    pipeline.train(tmp_path, rows, init_checkpoint=model, settings=settings)
    new = json.loads((tmp_path / "warm_start.json").read_text())["new"]
    assert new == ["regressor/bias", "regressor/kernel"]
    config = json.loads((tmp_path / "seqsmith.json").read_text())["config"]
    assert config["heads"]["value_mean"] == pytest.approx(np.mean([row["words"] for row in rows]))
    assert (config["optimizer"]["learning_rate"], config["optimizer"]["schedule"]) == (
        5e-5,
        "linear",
    )


def test_weights_that_are_all_zero_are_refused(tmp_path):
    task, settings, rows = CASES["two heads"]
    with pytest.raises(InputError, match="adds anything to the loss"):
        pipeline.train(tmp_path, [r | {"trust": 0} for r in rows], task=task, settings=settings)


def test_a_classifier_is_distilled(model, tmp_path):
    settings = ONE_STEP | {"distill.teacher": model, "model.dropout": 0}
    for name, more in (("copy", {}), ("narrow", {"model.hidden_size": 8})):
        pipeline.train(tmp_path / name, LABELLED, settings=settings | more)
        (logged,) = read_jsonl(tmp_path / name / "metrics.jsonl")
        assert (logged["distillation_loss"] < 1e-5) == (name == "copy")
    bare = tmp_path / "bare"
    pipeline.train(bare, LABELLED, init_checkpoint=model, task="masked_lm", settings=ONE_STEP)
    given = {"distill.teacher": str(model), "warm_start.checkpoint": str(bare)}
    assert "regressor/bias" in new_job(given, None, LABELLED).task.weights()


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_no_row_of_glue_is_lost_or_merged(task):
    folder = shared("data/glue")
    for split in ["train", *(kind + part for kind in ("dev", "test") for part in task.parts)]:
        (path,) = (folder / task.name).glob(f"{split}.tsv*")
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        lines = content.decode().removesuffix("\n").split("\n")
        lines = lines[task.name != "CoLA" or split == "test" :]
        rows = read_split(task, str(folder), split)
        for row, line in zip(rows, lines, strict=True):
            fields = line.removesuffix("\r").split("\t")
            assert all(row[name] in fields for name in row if name != "index")
            assert ("pair" in row) == (task.name not in ("CoLA", "SST-2"))
        if task.labels and not split.startswith("test"):
            assert {row["targets"] for row in rows} <= set(task.labels)


def test_glue_writes_metrics_and_a_submission_for_each_part(tmp_path):
    source = ("--init_checkpoint", shared("reference/upstream/bert"), "--model_dir", tmp_path)
    data = ("--task_name", "mnli", "--data_dir", shared("data/glue/MNLI"))
    (found,) = results("glue", *data, *source, settings=EAGER)
    assert (found["step"], found["examples_matched"], found["examples_mismatched"]) == (2, 5, 5)
    assert (
        f"accuracy_mismatched = {found['accuracy_mismatched']}\n"
        in (tmp_path / "eval_results.txt").read_text()
    )
    for name in ("MNLI-m.tsv", "MNLI-mm.tsv"):
        header, *lines = (line.split("\t") for line in (tmp_path / name).read_text().splitlines())
        assert (header, [line[0] for line in lines]) == (["index", "prediction"], list("01234"))
        assert {line[1] for line in lines} <= {"entailment", "neutral", "contradiction"}
    config = json.loads((tmp_path / "seqsmith.json").read_text())["config"]
    assert (config["optimizer"]["name"], config["optimizer"]["schedule"]) == (
        "adam_weight_decay",
        "linear",
    )
    assert config["train"]["batch_size"] == 16


def test_glue_reads_tfds_in_the_order_of_its_indices(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    # TFDS's own builder, given the TSV files in place of its download.
    builder = tfds.builder("glue/rte", data_dir=tmp_path)
    small = tmp_path / "files" / "RTE"
    small.mkdir(parents=True)
    for split in ("train", "dev", "test"):
        lines = (shared("data/glue/RTE") / f"{split}.tsv").read_text().split("\n")
        (small / f"{split}.tsv").write_text("\n".join(lines[:12]) + "\n")
    monkeypatch.setattr(
        tfds.download.DownloadManager, "download_and_extract", lambda *_: str(small.parent)
    )
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    for split in ("dev", "test"):
        built, plain = (read_split(find_task("RTE"), x, split) for x in ("tfds", str(small)))
        assert [*map(dict, built)] == [*map(dict, plain)]
        assert len(built) == 11
