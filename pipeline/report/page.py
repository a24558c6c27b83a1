"""The page: the runs side by side, their curves, and then each run by itself."""

from collections.abc import Iterator, Sequence

from seqsmith.model_fns.step.summaries import DIAGNOSTIC
from seqsmith.pipeline.report.charts import MOST_POINTS, Curve, chart, swatch
from seqsmith.pipeline.report.markup import Markup, facts, join, note, number, table, tag
from seqsmith.pipeline.report.run import Run
from seqsmith.pipeline.report.style import STYLE
from seqsmith.pipeline.training.samples import PARTS

OPENING = '<!DOCTYPE html>\n<html lang="en" data-generator="seqsmith report">\n'
"""How every report starts, and so how an earlier one is known."""
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""
_FOLD_OVER, _FOLD_AT = 300, 160
_NO_SCORES = ("step", "examples")


def page(runs: Sequence[Run]) -> str:
    title = tag("title", f"Seqsmith report: {', '.join(run.name for run in runs)}")
    head = tag("head", Markup(_HEAD), title, tag("style", Markup(STYLE)))
    parts = [tag("h1", "Seqsmith report"), _overview(runs), tag("h2", "Curves"), *_curves(runs)]
    parts += [tag("section", *_run(i, run), id=f"run-{i}") for i, run in enumerate(runs)]
    return f"{OPENING}{head}\n{tag('body', *parts)}\n</html>\n"


def _overview(runs: Sequence[Run]) -> Markup:
    rows = []
    for index, run in enumerate(runs):
        metric, best, last = run.config.eval.metric, run.best, run.config.train.steps
        rows.append(
            (
                join([swatch(index), tag("a", run.name, href=f"#run-{index}")]),
                run.task,
                f"{run.state}, at step {run.step:,} of {last:,}" if last else run.state,
                f"{metric} {number(best[metric])} at step {best['step']:,}" if best else "none",
            )
        )
    return table(("Run", "Task", "State", "Best"), rows, "runs")


def _curves(runs: Sequence[Run]) -> Iterator[Markup]:
    by_name: dict[str, list[Curve]] = {}
    for index, run in enumerate(runs):
        best_step = run.best["step"] if run.best else None
        for records, is_evaluation in ((run.evaluations, True), (run.training, False)):
            names = dict.fromkeys(n for record in records for n in record if n not in _NO_SCORES)
            for name in names:
                points = [(record["step"], record[name]) for record in records if name in record]
                ringed = best_step if is_evaluation else None
                curve = Curve(run.name, index, is_evaluation, points, ringed)
                by_name.setdefault(name, []).append(curve)
    if not by_name:
        yield note("No step has been logged.")
        return
    last_step = max(run.step for run in runs)
    deciding = {run.config.eval.metric for run in runs}
    ordered = sorted(by_name, key=lambda name: (name != "loss", name not in deciding))

    def grid(names: Sequence[str]) -> Markup:
        charts = (
            chart(name, by_name[name], last_step=last_step, with_legend=len(runs) > 1)
            for name in names
        )
        return tag("div", *charts, class_="charts")

    yield note(
        "Thin lines are training, thick ones evaluation. A ring is the best checkpoint, and a "
        f"cross a value that is not finite. Past {MOST_POINTS} points a line is a mean, in a band "
        "from the least to the greatest value."
    )
    yield grid([name for name in ordered if not DIAGNOSTIC.fullmatch(name)])
    if diagnostics := list(filter(DIAGNOSTIC.fullmatch, ordered)):
        summary = tag("summary", "Learning rate, norms and other diagnostics")
        yield tag("details", summary, grid(diagnostics))


def _run(index: int, run: Run) -> Iterator[Markup]:
    config = run.config
    known = {"Folder": run.folder.path, "Training": config.train.data}
    known |= {"Evaluation": config.eval.data, "Teacher": config.distill.teacher}
    yield tag("h2", swatch(index), run.name)
    yield facts((name, value) for name, value in known.items() if value)
    yield from (tag("h3", "Best checkpoint"), *_best(run))
    yield from (tag("h3", "Warm start"), *_warm_start(run))
    yield from (tag("h3", "Predictions"), *_predictions(run))


def _best(run: Run) -> Iterator[Markup]:
    best, metric = run.best, run.config.eval.metric
    if best is None:
        reason = f"No evaluation has a finite {metric}" if run.evaluations else "No evaluation"
        yield note(f"{reason}, so none is the best.")
        yield facts([("Newest", run.folder.checkpoint(run.steps[-1]) if run.steps else "none")])
        return
    step = best["step"]
    rows = f", on {number(best['examples'])} rows" if "examples" in best else ""
    path = run.folder.checkpoint(step) + " (no longer there)" * (step not in run.steps)
    yield facts([("Step", f"{step:,}, the best by {metric}{rows}"), ("Checkpoint", path)])
    yield facts(((name, number(x)) for name, x in best.items() if name not in _NO_SCORES), "scores")


def _warm_start(run: Run) -> Iterator[Markup]:
    report = run.warm_start
    if report is None:
        from_scratch = run.config.train.steps and not run.config.warm_start.checkpoint
        yield note("None: trained from scratch." if from_scratch else "None is recorded.")
        return
    share = f"{100 * report['share_of_parameters_loaded']:.4g}% of the parameters"
    counts = ", ".join(f"{len(report[kind]):,} {kind}" for kind in ("loaded", "new", "unused"))
    yield facts([("Source", report["source"]), ("Loaded", share), ("Variables", counts)])
    for kind, title in (("new", "New in the model"), ("unused", "Unused in the source")):
        if report[kind]:
            names = tag("ul", *(tag("li", name) for name in report[kind]), class_="names")
            yield tag("details", tag("summary", title), names)


def _predictions(run: Run) -> Iterator[Markup]:
    if not run.samples:
        reason = "its evaluations kept none" if run.evaluations else "it has not been evaluated"
        yield note(f"None: {reason}. To make some, run seqsmith predict.")
        return
    best_step = run.best["step"] if run.best else None
    step = best_step if best_step in run.samples else max(run.samples)
    which = "the best checkpoint" if step == best_step else "which is not the best checkpoint"
    rows = [
        [join(_text(str(x)) for x in sample[part]) for part in PARTS]
        for sample in run.samples[step]
    ]
    summary = tag("summary", f"The evaluation's first rows at step {step:,}, {which}")
    shown = table(("Input", "Reference", "Prediction"), rows, "samples")
    yield tag("details", summary, shown, open="")


def _text(text: str) -> Markup:
    if not text.strip():
        return note("(empty)")
    whole = tag("p", text, dir="auto")
    if len(text) <= _FOLD_OVER:
        return whole
    # A whole article would push its prediction off a phone's screen.
    return tag("details", tag("summary", tag("bdi", text[:_FOLD_AT], "…")), whole)
