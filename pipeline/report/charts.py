"""Draws the curves of one scalar as inline SVG.

Captions and legends are left to the page, where the browser wraps them and lays out any script.
"""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MAX_POINTS = 200
_MAX_DOTS = 20
_MAX_CROSSES = 32
_TRAINING_SHADE = 0.55
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b52c9", "#777")
_DASHES = ((), (7, 4), (2, 4), (9, 4, 2, 4))
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 12,
    "font.sans-serif": "DejaVu Sans",  # Every label repeats this list, so it is kept short.
    "figure.figsize": (5, 3.1),  # About a phone's width, so labels are never shrunk by much.
    "axes.edgecolor": "grey",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "lines.scale_dashes": False,
    "lines.solid_capstyle": "butt",
}


@dataclass(frozen=True)
class Curve:
    """One run's values of a scalar, by rising step. A value that is not finite is NaN."""

    run_index: int
    is_evaluation: bool
    values: dict[int, float]
    best_step: int | None
    is_only_run: bool = False

    @property
    def style(self) -> dict[str, Any]:
        """Returns the line's colour and dashes. Training never has its evaluation's colour."""
        style = line_style(self.run_index)
        if self.is_evaluation:
            return style
        if self.is_only_run:
            return line_style(self.run_index + 1)
        # Among several runs a hue stands for a run, so training gets a paler shade of it.
        paler = 1 - _TRAINING_SHADE * (1 - np.array(colors.to_rgb(style["color"])))
        return style | {"color": colors.to_hex(tuple(paler))}


def line_style(run_index: int) -> dict[str, Any]:
    """Returns a run's colour and dashes. Lines are solid until the colours run out."""
    lap, colour = divmod(run_index, len(_COLOURS))
    return {"color": _COLOURS[colour], "dashes": _DASHES[lap % len(_DASHES)]}


@np.errstate(over="ignore")  # A log axis computes ticks beyond its ends, which may overflow.
def draw_chart(name: str, curves: Sequence[Curve], last_step: int) -> tuple[str, bool]:
    """Returns an `<svg>` element, and whether its values are on a log scale."""
    # "default" overrides the user's matplotlibrc. Salting by name gives each chart its own ids.
    with matplotlib.style.context(["default", _STYLE, {"svg.hashsalt": ascii(name)}]):
        figure = Figure()
        axes = figure.add_axes((0.17, 0.17, 0.79, 0.74), xlabel="step", xlim=(0, max(last_step, 1)))
        axes.spines[["left", "top", "right"]].set_visible(False)
        axes.grid(axis="y", color="grey", alpha=0.25)
        axes.tick_params(left=False, color="grey")
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
        axes.locator_params(axis="x", integer=True)
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        _scale_value_axis(axes, name, curves)
        # Evaluations are drawn last, so that no run's training covers them.
        for curve in sorted(curves, key=lambda curve: curve.is_evaluation):
            _draw_line(axes, curve)
            _draw_marks(axes, curve, last_step)
        return _inline_svg(figure), axes.get_yscale() == "log"


def _scale_value_axis(axes: Axes, name: str, curves: Sequence[Curve]) -> None:
    values = [value for curve in curves for value in curve.values.values() if math.isfinite(value)]
    if not values:
        axes.set_yticks([])
        axes.text(0.5, 0.5, "no finite value", ha="center", transform=axes.transAxes)
        return
    low, high = min(values), max(values)
    if re.search("loss|perplexity|norm", name) and low > 0 and high > 10 * low:
        axes.set(ylim=(low, high), yscale="log")
        axes.minorticks_off()
        multiples = (1, 2, 5) if high < 200 * low else (1,)
        axes.yaxis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=7))
        axes.yaxis.set_major_formatter("{x:,g}")
        return
    size = max(abs(low), abs(high))
    # A constant, or float32's rounding of one, has no range of its own.
    if high - low <= max(size * 1e-5, 1e-30):
        low, high = (low - size / 10, high + size / 10) if size > 1e-30 else (0, 1)
    ticks = axes.yaxis.get_major_locator().tick_values(low, high)
    axes.set(ylim=(ticks[0], ticks[-1]), yticks=ticks)


def _thin(curve: Curve) -> np.ndarray:
    """Returns [groups, 4]: the middle step, mean, minimum and maximum of neighbouring points."""
    steps = list(curve.values)
    size = math.ceil(len(steps) / MAX_POINTS)
    rows = []
    for start in range(0, len(steps), size):
        group = steps[start : start + size]
        values = list(filter(math.isfinite, (curve.values[step] for step in group))) or [math.nan]
        middle = (group[0] + group[-1]) / 2
        rows.append((middle, sum(values) / len(values), min(values), max(values)))
    return np.array(rows)


def _draw_line(axes: Axes, curve: Curve) -> None:
    steps, means, lows, highs = _thin(curve).T
    style: dict[str, Any] = curve.style | {"clip_on": False}
    # A mean alone would hide the spikes that one looks for in a long run.
    if np.any(lows < highs):
        colour = style["color"]
        axes.fill_between(steps, lows, highs, gid="band", color=colour, alpha=0.2, clip_on=False)
    # A point with no finite neighbour is on no line, so it needs a dot.
    gaps = np.pad(np.isnan(means), 1, constant_values=True)
    has_dot = (gaps[:-2] & gaps[2:]) | (curve.is_evaluation and len(steps) <= _MAX_DOTS)
    style |= {"linewidth": 2.4} if curve.is_evaluation else {"linewidth": 1.2}
    axes.plot(steps, means, gid="line", marker="o", markersize=5, markevery=has_dot, **style)


def _draw_marks(axes: Axes, curve: Curve, last_step: int) -> None:
    """Rings the best checkpoint, and puts crosses above the steps whose value is not finite."""
    colour = curve.style["color"]
    style = {"color": colour, "fillstyle": "none", "markeredgewidth": 1.6, "clip_on": False}
    crosses: list[int] = []
    for step, value in curve.values.items():
        if math.isfinite(value):
            if curve.is_evaluation and step == curve.best_step:
                axes.plot(step, value, "o", gid="best", markersize=12, **style)
        elif not crosses or step - crosses[-1] >= last_step / _MAX_CROSSES:
            crosses.append(step)
    heights = np.full(len(crosses), 1.04)  # As a fraction of the axes' height.
    axes.plot(crosses, heights, "x", gid="cross", transform=axes.get_xaxis_transform(), **style)


def _inline_svg(figure: Figure) -> str:
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", transparent=True, metadata=no_metadata)
    svg = "<svg" + buffer.getvalue().partition("<svg")[2]
    # Groups have the same ids in every figure, but the ids of a page must be unique.
    svg = svg.replace('<g id="', '<g class="')
    # To keep the page small, cut the coordinates of paths to one decimal and drop the indents.
    return re.sub(r"(?:(?<=\.\d)\d+)?\s+", " ", svg)
