"""Fills in the template `page.html` with the runs and their charts."""

import math
from collections.abc import Sequence
from pathlib import Path

import jinja2

from seqsmith.model_fns.step.summaries import DIAGNOSTIC
from seqsmith.pipeline.report import charts
from seqsmith.pipeline.report.run import Record, Run
from seqsmith.pipeline.report.settings import describe_settings
from seqsmith.pipeline.training.samples import PARTS

_NOT_SCORES = ("step", "examples")
_PER_CLASS = ("precision/", "recall/", "f1/")


def render_page(runs: Sequence[Run]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _format_number, "commas": "{:,}".format}
    environment.tests |= {"diagnostic": DIAGNOSTIC.fullmatch, "score": _is_overall_score}
    curves = _curves_by_name(runs)
    # A lone point shows no trend, so a scalar that has no line gets a table and no chart.
    lone = {name: x for name, x in curves.items() if all(len(curve.values) == 1 for curve in x)}
    return environment.get_template("page.html").render(
        runs=runs,
        last_step=max(run.step for run in runs),
        curves={name: x for name, x in curves.items() if name not in lone},
        lone_points=lone,
        settings_of=describe_settings,
        charts=charts,
        parts=PARTS,
        scores_by_class=_scores_by_class,
    )


def _curves_by_name(runs: Sequence[Run]) -> dict[str, list[charts.Curve]]:
    """Returns the curves of each scalar, with the loss and the runs' `eval.metric` first."""
    curves: dict[str, list[charts.Curve]] = {}
    metrics = {run.config.eval.metric for run in runs}
    for index, run in enumerate(runs):
        for records, is_evaluation in ((run.evaluations, True), (run.training, False)):
            for name in dict.fromkeys(key for record in records for key in record):
                is_drawn = _is_overall_score(name) and not _repeats_the_loss(name, records)
                if not (is_drawn or name in metrics):
                    continue
                values = {record["step"]: record[name] for record in records if name in record}
                curve = charts.Curve(index, is_evaluation, values, run.best_step, len(runs) == 1)
                curves.setdefault(name, []).append(curve)
    names = sorted(curves, key=lambda name: (name != "loss", name not in metrics))
    return {name: curves[name] for name in names}


def _is_overall_score(name: str) -> bool:
    return name not in _NOT_SCORES and not name.startswith(_PER_CLASS)


def _scores_by_class(record: Record) -> dict[str, list[float]]:
    """Returns the precision, recall and F1 of each class, if the evaluation has them."""
    labels = [name.partition("/")[2] for name in record if name.startswith(_PER_CLASS)]
    return {x: [record.get(prefix + x, math.nan) for prefix in _PER_CLASS] for x in labels}


def _repeats_the_loss(name: str, records: Sequence[Record]) -> bool:
    """Returns whether the scalar is a task's only loss, and so equals the sum of its losses."""
    if name == "loss" or DIAGNOSTIC.fullmatch(name):
        return False
    finite = [record for record in records if math.isfinite(record.get("loss", math.nan))]
    return bool(finite) and all(record.get(name) == record["loss"] for record in finite)


def _format_number(value: float) -> str:
    if not math.isfinite(value):
        return "not finite"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
