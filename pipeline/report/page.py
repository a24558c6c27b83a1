"""Fills in the template `page.html` with the runs and their charts."""

import math
from collections.abc import Sequence
from pathlib import Path

import jinja2

from seqsmith.model_fns.step.summaries import DIAGNOSTIC
from seqsmith.pipeline.report import charts
from seqsmith.pipeline.report.run import Run
from seqsmith.pipeline.training.samples import PARTS

_NOT_SCORES = ("step", "examples")


def render_page(runs: Sequence[Run]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _format_number, "commas": "{:,}".format}
    environment.tests["diagnostic"] = DIAGNOSTIC.fullmatch
    return environment.get_template("page.html").render(
        runs=runs,
        last_step=max(run.step for run in runs),
        curves=_curves_by_name(runs),
        charts=charts,
        parts=PARTS,
        not_scores=_NOT_SCORES,
    )


def _curves_by_name(runs: Sequence[Run]) -> dict[str, list[charts.Curve]]:
    """Returns the curves of each scalar, with the loss and the runs' `eval.metric` first."""
    curves: dict[str, list[charts.Curve]] = {}
    for index, run in enumerate(runs):
        for records, is_evaluation in ((run.evaluations, True), (run.training, False)):
            for name in dict.fromkeys(k for r in records for k in r if k not in _NOT_SCORES):
                values = {record["step"]: record[name] for record in records if name in record}
                curve = charts.Curve(index, is_evaluation, values, run.best_step)
                curves.setdefault(name, []).append(curve)
    metrics = {run.config.eval.metric for run in runs}
    names = sorted(curves, key=lambda name: (name != "loss", name not in metrics))
    return {name: curves[name] for name in names}


def _format_number(value: float) -> str:
    if not math.isfinite(value):
        return "not finite"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
