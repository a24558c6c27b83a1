"""The curves of one scalar, as inline SVG."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from seqsmith.pipeline.report import axes
from seqsmith.pipeline.report.markup import Markup, number, tag

MOST_POINTS = 200
_MOST_DOTS = 20
_CROSS_ROOM = 9
# About a phone's width, so that the labels are never scaled down by much.
_WIDTH, _HEIGHT = 360, 224
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 344, 16, 188
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b52c9", "#777")
_DASHES = ("none", "7 4", "2 4", "9 4 2 4")
_MAY_BE_LOGARITHMIC = re.compile("loss|perplexity|norm")


@dataclass(frozen=True)
class Curve:
    """`index` is the run's place in the report. `points` are (step, value or NaN), rising."""

    run: str
    index: int
    is_evaluation: bool
    points: Sequence[tuple[int, float]]
    best_step: int | None = None


class _Span(NamedTuple):
    """Neighbouring points drawn as one. Its values are NaN if none of theirs is finite."""

    step: float
    mean: float
    low: float
    high: float
    first_failure: int | None


def swatch(index: int) -> Markup:
    line = tag("path", d="M0 6h24", stroke_width=3, **_pen(index))
    return tag("svg", line, class_="swatch", viewBox="0 0 24 12", aria_hidden="true")


def _pen(index: int) -> dict[str, str]:
    lap, colour = divmod(index, len(_COLOURS))
    return {"color": _COLOURS[colour], "stroke_dasharray": _DASHES[lap % len(_DASHES)]}


def chart(name: str, curves: Sequence[Curve], *, last_step: int, with_legend: bool) -> Markup:
    x = axes.step_axis(last_step)
    y = _value_axis(name, [v for curve in curves for _, v in curve.points if math.isfinite(v)])
    plot = _Plot(x, y)
    # Evaluations go last, so that no run's training covers them.
    drawn = map(plot.curve, sorted(curves, key=lambda curve: curve.is_evaluation))
    size = f"0 0 {_WIDTH} {_HEIGHT}"
    picture = tag("svg", *plot.frame(), *drawn, viewBox=size, role="img", aria_label=name)
    remarks = [tag("small", " log scale")] * y.is_logarithmic
    runs = {curve.index: curve.run for curve in curves if with_legend}
    entries = (tag("li", swatch(index), run) for index, run in runs.items())
    legend = tag("ul", *entries, class_="legend")
    return tag("figure", tag("figcaption", name, *remarks), picture, legend)


def _value_axis(name: str, values: Sequence[float]) -> axes.Axis:
    if not values:
        return axes.Axis(0, 1, {})
    low, high = min(values), max(values)
    if _MAY_BE_LOGARITHMIC.search(name) and low > 0 and high > 10 * low:
        return axes.logarithmic_axis(low, high)
    return axes.linear_axis(low, high)


def _thinned(points: Sequence[tuple[int, float]]) -> Iterator[_Span]:
    size = math.ceil(len(points) / MOST_POINTS)
    for start in range(0, len(points), size):
        group = points[start : start + size]
        values = [value for _, value in group if math.isfinite(value)] or [math.nan]
        failure = next((step for step, value in group if not math.isfinite(value)), None)
        middle = (group[0][0] + group[-1][0]) / 2
        yield _Span(middle, sum(values) / len(values), min(values), max(values), failure)


@dataclass(frozen=True)
class _Plot:
    steps: axes.Axis
    values: axes.Axis

    def _x(self, step: float) -> float:
        return _LEFT + self.steps.share(step) * (_RIGHT - _LEFT)

    def _y(self, value: float) -> float:
        return _BOTTOM - self.values.share(value) * (_BOTTOM - _TOP)

    def _places(self, points: Sequence[tuple[float, float]]) -> str:
        return " ".join(f"{self._x(step):.1f},{self._y(value):.1f}" for step, value in points)

    def frame(self) -> Iterator[Markup]:
        middle = (_LEFT + _RIGHT) / 2
        for value, label in self.values.ticks.items():
            yield tag("path", d=f"M{_LEFT} {self._y(value):.1f}H{_RIGHT}", class_="grid")
            yield tag("text", label, x=_LEFT - 6, y=self._y(value) + 4, text_anchor="end")
        for step, label in self.steps.ticks.items():
            yield tag("path", d=f"M{self._x(step):.1f} {_BOTTOM}v4", class_="axis")
            yield tag("text", label, x=self._x(step), y=_BOTTOM + 17, text_anchor="middle")
        yield tag("path", d=f"M{_LEFT} {_BOTTOM}H{_RIGHT}", class_="axis")
        yield tag("text", "step", x=middle, y=_HEIGHT - 4, text_anchor="middle")
        if not self.values.ticks:
            yield tag("text", "no finite value", x=middle, y=_BOTTOM / 2, text_anchor="middle")

    def curve(self, curve: Curve) -> Markup:
        kind = "evaluation" if curve.is_evaluation else "training"
        spans = list(_thinned(curve.points))
        shapes: list[Markup] = []
        has_dots = curve.is_evaluation and len(spans) <= _MOST_DOTS
        for is_finite, group in itertools.groupby(spans, lambda span: math.isfinite(span.mean)):
            if is_finite:
                shapes += self._stretch(list(group), f"{curve.run}, {kind}", has_dots)
        free_from = 0.0
        for step in (span.first_failure for span in spans if span.first_failure is not None):
            if self._x(step) < free_from:
                continue
            free_from = self._x(step) + _CROSS_ROOM
            title = tag("title", f"{curve.run}, {kind}: not finite at step {step:,}")
            cross = f"M{self._x(step) - 3:.1f} 3l6 6m0-6l-6 6"
            shapes.append(tag("path", title, d=cross, class_="failure"))
        for step, value in curve.points:
            if step == curve.best_step and math.isfinite(value):
                shapes.append(self._dot(step, value, f"{curve.run}, best checkpoint", "best"))
        title = tag("title", f"{curve.run}, {kind}")
        return tag("g", title, *shapes, class_=kind, **_pen(curve.index))

    def _stretch(self, spans: Sequence[_Span], label: str, has_dots: bool) -> Iterator[Markup]:
        # A mean alone would hide the spikes that one looks for in a long run.
        if any(span.low < span.high for span in spans):
            outline = [(s.step, s.high) for s in spans] + [(s.step, s.low) for s in spans[::-1]]
            yield tag("polygon", points=self._places(outline))
        yield tag("polyline", points=self._places([(span.step, span.mean) for span in spans]))
        if has_dots or len(spans) == 1:
            yield from (self._dot(span.step, span.mean, label, "dot") for span in spans)

    def _dot(self, step: float, value: float, label: str, kind: str) -> Markup:
        title = tag("title", f"{label}: {number(value)} at step {step:,.0f}")
        radius = 6 if kind == "best" else 3
        return tag("circle", title, cx=self._x(step), cy=self._y(value), r=radius, class_=kind)
