import json
import logging
import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data.errors import InputError
from seqsmith.data.row import Row
from seqsmith.model_fns.tasks.wrapper import Wrapper
from seqsmith.pipeline.checkpoints.model_dir import SAMPLES, Manifest, ModelDir
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.jobs.resolve import resolve_job
from seqsmith.pipeline.report import charts
from seqsmith.pipeline.training.samples import Sampler
from tests.support import PAIRS, POINTS, Line, command, contents, read_jsonl, results, write_jsonl
from tests.task_cases import CASES

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
MARKUP = "<script>\"a\" & 'b'"


def make_run(folder, task="seq2seq", settings=None, **records):
    """Returns a new model directory with a manifest, and a JSON Lines file for each keyword."""
    folder.mkdir(parents=True)
    manifest = Manifest(task, {"train.steps": 10} | (settings or {}), {})
    ModelDir(str(folder)).write_manifest(manifest, None)
    for name, lines in records.items():
        write_jsonl(folder / f"{name}.jsonl", lines)
    return folder


def losses(*values):
    return [{"step": step, "loss": value} for step, value in enumerate(values, 1)]


def report(*folders):
    """Returns the printed result and the page's body, which a strict parser must accept."""
    (printed,) = results("report", "--model_dir", *folders)
    with open(printed["output"], encoding="utf-8") as file:
        page = file.read()
    assert not re.search(r'<script|<link|src=|url\((?!#)|href="[^#]', page)
    body = parse(re.search("<body>.*</body>", page, re.DOTALL)[0])
    ids = [element.get("id") for element in body.iterfind(".//*[@id]")]
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([\w-]+)', page)) <= set(ids)
    return printed, body


def parse(markup):
    return ElementTree.fromstring(re.sub(' xmlns="[^"]*"', "", markup))


def text(element):
    return " ".join(" ".join(element.itertext()).split())


def samples(body):
    rows = body.findall(".//table[@class='samples']/tbody/tr")
    return [[[p.text for p in cell.iter("p")] for cell in row] for row in rows]


def lines(figure):
    return figure.findall(".//g[@class='line']/path")


def points(path):
    return np.array(re.findall(r"[ML] (\S+) (\S+)", path.get("d")), float)


def markers(figure, kind):
    found = figure.findall(f".//g[@class='{kind}']//use")
    return np.array([(marker.get("x"), marker.get("y")) for marker in found], float)


def tick_labels(figure, axis):
    ticks = (group for group in figure.iter("g") if f"{axis}tick" in group.get("class", ""))
    return [label for tick in ticks for label in tick.iter("text")]


def chart(name, values, last_step=2):
    curve = charts.Curve(0, False, dict(enumerate(values)), None)
    return parse(charts.draw_chart(name, [curve], last_step)[0])


def test_the_first_texts_are_kept_with_their_references(tiny):
    rows = [{"inputs": "cat " * 300, "targets": ["red", "dog"]}, *PAIRS]
    sampler = Sampler(Wrapped(resolve_job(parse_settings(tiny), "seq2seq", None).task))
    for row in rows:
        sampler.observe(Row(row, "here"), {"prediction": "bird", "cut_off": False})
    first, *others = (list(sample.values()) for sample in sampler.samples)
    assert first == [["cat " * 250 + "…"], ["red", "dog"], ["bird"]]
    assert others == [[[row["inputs"]], [row["targets"]], ["bird"]] for row in PAIRS[:19]]


def test_a_label_and_a_value_are_kept_with_the_true_ones():
    name, settings, rows = CASES["two heads"]
    task = resolve_job(parse_settings(settings), name, None, rows, training=True).task
    output = {"label": 0, "probabilities": np.float32([0.75, 0.25]), "value": np.float32(99.1)}
    row = {"inputs": "red", "other": "dog", "targets": "none", "words": 110, "trust": 1}
    sampler = Sampler(task)
    sampler.observe(Row(row, "here"), task.decode(output))
    kept = {"input": ["red", "dog"], "references": ["none", "110"]}
    assert sampler.samples == [kept | {"prediction": ["cat (75%)", "99.1"], "correct": False}]


class Wrapped(Wrapper):
    measure = None


class Compared(Line):
    corpus_metrics = ("error",)

    def __init__(self, *errors):
        self.errors = list(errors)

    def compare(self, results):
        self.first = next(iter(results))[1]
        return {"error": self.errors.pop(0)}


def test_the_best_predictions_outlast_later_ones_and_a_resume(tmp_path):
    def train(steps, *errors):
        settings = {"train.steps": steps, "eval.every_steps": 1, "eval.metric": "error"}
        task = Compared(*errors)
        pipeline.train(tmp_path, POINTS, eval_data=POINTS[:2], task=task, settings=EAGER | settings)
        return task.first["y"]

    best, last = train(1, 1.0), train(3, 2.0, 2.0)
    assert f"{best:.6g}" != f"{last:.6g}"
    assert [record["step"] for record in read_jsonl(tmp_path / SAMPLES)] == [1, 3]
    printed, body = report(tmp_path)
    run = {"model_dir": str(tmp_path), "state": "finished", "step": 3, "best_step": 1}
    assert printed == {"output": f"{tmp_path}/report.html", "runs": [run]}
    assert "trained from scratch" in text(body)
    assert samples(body)[0] == [["x: [-1, -1]"], ["y: -1.5"], [f"y: {best:.6g}"]]
    assert f"{tmp_path}/model.ckpt-1" in text(body)
    assert "no longer there" not in text(body)
    ModelDir(str(tmp_path)).rewind(2)
    assert [record["step"] for record in read_jsonl(tmp_path / SAMPLES)] == [1]


def test_any_value_of_a_users_task_can_be_kept():
    sampler = Sampler(Line())
    row = Row({"x": [b"\xff"], "note": "\ud800", " Y": None}, "here")
    sampler.observe(row, {f"y{i}": np.float32([0.5]) for i in range(10)})
    (kept,) = sampler.samples
    assert (kept["input"], kept["references"]) == (["x: [\ufffd]", "note: ?"], [" Y: None"])
    assert kept["prediction"][-2:] == ["y7: [0.5]", "… and 2 more"]


def test_every_text_of_the_users_is_escaped_and_no_task_is_imported(tmp_path, monkeypatch):
    (tmp_path / "own_task.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    row = {part: [MARKUP, MARKUP * 20] for part in ("input", "references", "prediction")}
    confusion = {"labels": [MARKUP], "counts": [[1]]}
    folder = make_run(
        tmp_path / MARKUP,
        f"own_task:{MARKUP}",
        {"eval.metric": MARKUP, "train.data": MARKUP},
        evaluations=[{"step": 1, MARKUP: 2, f"f1/{MARKUP}": 1}, {"step": 2, MARKUP: 2}],
        evaluation_samples=[{"step": 1, "rows": [row], "confusion": confusion}],
        invocations=[{"step": 0, "command": [MARKUP], "seconds": MARKUP}],
    )
    warm = {"source": MARKUP, "share_of_parameters_loaded": 0.75, "loaded": {"a": "a", "b": "b"}}
    (folder / "warm_start.json").write_text(json.dumps(warm | {"new": [MARKUP], "unused": []}))
    body = report(folder, make_run(tmp_path / "other"))[1]
    assert samples(body) == [[[MARKUP, MARKUP * 20]] * 3]
    assert body.find(".//figure/*[@role='img']").get("aria-label") == MARKUP
    assert body.find(".//ul[@class='names']/li").text == MARKUP
    assert "75% of the parameters Variables 2 loaded, 1 new, 0 unused" in text(body)
    assert [cell.text for cell in body.iterfind(".//th[@scope='row']")] == [MARKUP] * 2
    assert "own_task" not in sys.modules


def test_runs_share_the_axes_and_are_told_apart(tmp_path):
    one = make_run(tmp_path / "a" / "run", evaluations=losses(4, 2, 3))
    other = make_run(tmp_path / "b" / "run", evaluations=losses(3))
    (figure,) = report(one, other, one)[1].iter("figure")
    assert [text(item) for item in figure.iter("li")] == ["a/run, evaluation", "b/run, evaluation"]
    colours = [re.search("stroke: (#[0-9a-f]+)", path.get("style"))[1] for path in lines(figure)]
    assert len(set(colours)) == 2
    assert [swatch.get("stroke") for swatch in figure.findall(".//li//path")] == colours
    line, single = map(points, lines(figure))
    assert single.tolist() == [[line[0, 0], line[2, 1]]]
    labels = {label.text: float(label.get("y")) for label in tick_labels(figure, "y")}
    np.testing.assert_allclose(line[:, 1], [labels[x] for x in ("4.0", "2.0", "3.0")], atol=5)
    np.testing.assert_allclose(markers(figure, "best")[0], line[1], atol=0.1)


@pytest.mark.parametrize("runs", [1, 2])
def test_training_and_evaluation_differ_in_colour_and_the_loss_is_drawn_once(tmp_path, runs):
    both = [record | {"cross_entropy": record["loss"]} for record in losses(3, 2)]
    evaluations = [both[0], both[1] | {"accuracy": 0.625}]
    records = {"metrics": both, "evaluations": evaluations}
    body = report(*(make_run(tmp_path / str(n), **records) for n in range(runs)))[1]
    (figure,) = body.iter("figure")
    assert text(figure.find("figcaption")) == "loss"
    colours = {re.search("stroke: (#[0-9a-f]+)", path.get("style"))[1] for path in lines(figure)}
    assert len(colours) == 2 * runs
    assert {swatch.get("stroke") for swatch in figure.findall(".//li//path")} == colours
    assert "evaluation, step 2) 0.625" in text(body.find(".//dl[@class='scores lone']"))


def test_the_settings_command_and_duration_are_shown(tmp_path):
    settings = {"train.batch_size": 24, "data.max_input_len": 96, "data.max_target_len": 12}
    settings |= {"optimizer.learning_rate": 3e-4, "optimizer.warmup_steps": 5}
    first = {"step": 0, "command": ["train", "--prefix", "say: "], "seconds": 3600}
    invocations = [first, {"step": 4, "command": None, "seconds": 125.2}]
    shown = text(report(make_run(tmp_path / "run", settings=settings, invocations=invocations))[1])
    assert (
        "Batch 24 examples Optimizer adafactor Learning rate 0.0003, constant schedule, 5 warm-up "
        "steps Lengths 96 input tokens, 12 target tokens Duration 1:02:05 "
        "Command seqsmith train --prefix 'say: '"
    ) in shown


def test_a_classifiers_report_shows_what_it_gets_wrong(tmp_path):
    task, settings, rows = CASES["two heads"]
    settings = EAGER | settings | {"train.steps": 1, "heads.per_class": True}
    pipeline.train(tmp_path, rows, eval_data=rows, task=task, settings=settings)
    predicted = list(pipeline.predict(tmp_path, rows, settings=EAGER))
    pairs = [(row["targets"], x["prediction"]) for row, x in zip(rows, predicted, strict=True)]
    counts = [[pairs.count((a, b)) for b in ("cat", "none")] for a in ("cat", "none")]
    body = report(tmp_path)[1]

    def numbers(name):
        table = body.findall(f".//table[@class='grid {name}']/tbody/tr")
        return [[float(cell.text) for cell in row.iter("td")] for row in table]

    assert numbers("confusion") == counts
    recalls = [row[n] / sum(row) for n, row in enumerate(counts)]
    assert [row[1] for row in numbers("classes")] == pytest.approx(recalls, abs=1e-3)
    marked = [row.get("class") for row in body.findall(".//table[@class='samples']/tbody/tr")]
    assert marked == [None if a == b else "wrong" for a, b in pairs[:20]]
    wrong = [n for n, (a, b) in enumerate(pairs) if a != b]
    surest = max(wrong, key=lambda n: max(predicted[n]["probabilities"].values()))
    assert body.find(".//table[@class='samples mistakes']//p").text == rows[surest]["inputs"]


def test_runs_beyond_the_colours_are_dashed(tmp_path):
    runs = [make_run(tmp_path / str(index), metrics=losses(2, 1)) for index in range(9)]
    (figure,) = report(*runs)[1].iter("figure")
    assert len({path.get("style") for path in lines(figure)}) == 9
    assert "stroke-dasharray: 7,4" in lines(figure)[-1].get("style")
    assert figure.findall(".//li//path")[-1].get("stroke-dasharray") == "7 4"


def test_a_long_curve_is_thinned_and_keeps_its_spike(tmp_path):
    body = report(make_run(tmp_path / "run", metrics=losses(*[1] * 2500, 9, *[1] * 2499)))[1]
    line, band = points(lines(body)[0]), points(body.find(".//g[@class='band']//path"))
    assert len(set(band[:, 0])) == 200
    assert len(line) <= 200  # matplotlib leaves out the points of a straight stretch.
    assert np.ptp(band[:, 1]) == pytest.approx(25 * np.ptp(line[:, 1]), rel=0.05)
    assert (tmp_path / "run" / "report.html").stat().st_size < 25_000


def test_a_value_that_is_not_finite_breaks_the_line(tmp_path):
    training = losses(3, 2, None, 1, np.nan)
    evaluations = [{"step": 1, "f1": None}, {"step": 2, "loss": None, "f1": None}]
    body = report(make_run(tmp_path / "run", metrics=training, evaluations=evaluations))[1]
    loss, f1 = body.iter("figure")
    assert [part.count("L") + 1 for part in lines(loss)[0].get("d").split("M")[1:]] == [2, 1]
    assert len(markers(loss, "line")) == 1
    assert len(markers(loss, "best")) == 0
    assert len(markers(loss, "cross")) == 3
    assert "no finite value" in text(f1)
    assert "No evaluation has a finite loss" in text(body)


@pytest.mark.parametrize(
    ("name", "values", "labels"),
    [
        ("f1", (0, 0), "0.0 0.2 0.4 0.6 0.8 1.0"),
        ("f1", (-5, -5), "−5.6 −5.4 −5.2 −5.0 −4.8 −4.6 −4.4"),
        ("f1", (32.021, 32.024), "32.021 32.022 32.023 32.024"),
        ("f1", (0, 3e-5), "0 1 2 3 1e−5"),
        ("loss", (0.5, 4e3), "1 10 100 1,000"),
        ("loss", (4, 80), "5 10 20 50"),
    ],
)
def test_value_ticks_are_round_and_distinct(name, values, labels):
    assert text(chart(name, values).find(".//g[@class='matplotlib.axis_2']")) == labels


@pytest.mark.parametrize(("last_step", "labels"), [(0, "0 1"), (149_999, "0 50k 100k")])
def test_step_ticks_are_round_and_distinct(last_step, labels):
    figure = chart("loss", [1], last_step)
    assert [label.text for label in tick_labels(figure, "x")] == labels.split()


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("values", [(1e-300, 9e299), (-9e299, 9e299), (2, 9e299), (0, 5e-324)])
def test_extreme_values_are_drawn(values):
    assert len(points(lines(chart("loss", values))[0])) == 2


def test_a_loss_that_varies_tenfold_gets_a_log_scale(tmp_path):
    metrics = [{"step": step, "tokens": 10**step, "loss": 10**step} for step in range(3)]
    body = report(make_run(tmp_path / "run", metrics=metrics))[1]
    assert list(map(text, body.iter("figcaption"))) == ["loss log scale", "tokens"]
    assert text(body.find(".//details//figcaption")) == "tokens"


def test_the_page_ignores_matplotlibs_settings_and_leaves_them_alone(tmp_path):
    run = make_run(tmp_path / "run", metrics=losses(3, None, 1), evaluations=losses(2))
    logger = logging.getLogger("matplotlib")
    with matplotlib.rc_context({"lines.linestyle": ":", "text.usetex": True}):
        before = dict(matplotlib.rcParams.copy()), logger.level
        report(run)
        assert (dict(matplotlib.rcParams.copy()), logger.level) == before
    first = (run / "report.html").read_bytes()
    # matplotlib logs a warning when it cannot use its configuration folder.
    environment = os.environ | {"MPLCONFIGDIR": str(run / "report.html" / "folder")}
    line = command("report", "--model_dir", run)
    again = subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
    assert again.stderr == ""
    assert (run / "report.html").read_bytes() == first


def test_a_run_is_reported_in_every_state(tmp_path):
    going = make_run(tmp_path / "going", metrics=losses(3, 2))
    with open(going / "metrics.jsonl", "a") as file:
        file.write('{"step": 3, "lo')
    stale = {"metrics": losses(1), "evaluations": losses(1, 2)}
    printed, body = report(
        going,
        make_run(tmp_path / "new"),
        make_run(tmp_path / "stale", settings={"eval.patience": 1}, **stale),
        make_run(tmp_path / "converted", settings={"train.steps": None}),
    )
    states = [("unfinished", 3), ("unfinished", 0), ("stopped early", 2), ("weights only", 0)]
    assert [(run["state"], run["step"]) for run in printed["runs"]] == states
    first, _, third, _ = map(text, body.iter("section"))
    assert "No evaluation" in first
    assert "model.ckpt-1 (no longer there)" in third
    assert "its evaluations kept none" in third


def test_only_an_earlier_report_is_overwritten(tmp_path):
    run = make_run(tmp_path / "run")
    assert "No step has been logged" in text(report(run)[1])
    write_jsonl(run / "metrics.jsonl", losses(1))
    assert "No step has been logged" not in text(report(run)[1])
    (tmp_path / "mine.html").write_text("<!DOCTYPE html>\n<html>")
    before = contents(tmp_path)
    for words, problem in [
        (["--output", tmp_path / "mine.html"], "not an earlier report"),
        (["--output", tmp_path], "is a folder"),
        (["--output", tmp_path / "mine.html" / "a.html"], "Cannot write"),
        ([tmp_path], f"not a model directory.*such as {re.escape(str(run))}"),
        ([tmp_path / "mine.html"], "is a file"),
        ([tmp_path / "absent"], "does not exist"),
    ]:
        with pytest.raises(InputError, match=problem):
            results("report", "--model_dir", run, *words)
    assert contents(tmp_path) == before
