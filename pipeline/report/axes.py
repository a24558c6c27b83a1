"""An axis: round ticks around a range of values, and where a value lies along it."""

import math
from dataclasses import dataclass

_INTERVALS = 5


@dataclass(frozen=True)
class Axis:
    """`ticks` maps a value to its label. `low` and `high` are the ends."""

    low: float
    high: float
    ticks: dict[float, str]
    is_logarithmic: bool = False

    def share(self, value: float) -> float:
        """0 at the low end, 1 at the high one."""
        scale = math.log10 if self.is_logarithmic else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


def step_axis(last: int) -> Axis:
    last = max(last, 1)
    gap = max(round(_round_gap(last)), 1)
    unit, suffix = (10**6, "M") if last >= 10**6 else (1000, "k") if last >= 10**4 else (1, "")
    ticks = {float(x): f"{x / unit:g}{suffix}" if x else "0" for x in range(0, last + 1, gap)}
    return Axis(0, last, ticks)


def linear_axis(low: float, high: float) -> Axis:
    size = max(abs(low), abs(high))
    # A constant, or float32's rounding of one, has no range of its own.
    if high - low <= max(size * 1e-5, 1e-30):
        low, high = (low - size / 10, high + size / 10) if size > 1e-30 else (0, 1)
    gap = _round_gap(high - low)
    first, last = math.floor(low / gap + 1e-6), math.ceil(high / gap - 1e-6)
    values = [count * gap for count in range(first, last + 1)]
    place, lead = (math.floor(math.log10(x) + 1e-9) for x in (gap, max(-values[0], values[-1])))
    form = f",.{max(-place, 0)}f" if -3 <= lead < 6 else f".{lead - place}e"
    return Axis(values[0], values[-1], {x: _label(x, form) for x in values})


def logarithmic_axis(low: float, high: float) -> Axis:
    """For positive values that span at least a power of ten."""
    first, last = math.ceil(math.log10(low)), math.floor(math.log10(high))
    powers = range(first, last + 1, math.ceil((last - first + 1) / (_INTERVALS + 1)))
    marks = [(1, power) for power in powers]
    if high < 200 * low:
        marks = [(digit, power) for power in range(first - 1, last + 1) for digit in (1, 2, 5)]
    ticks = {
        value: f"{value:,g}" if -3 <= power < 6 else f"{digit}e{power}"
        for digit, power in marks
        if low <= (value := digit * 10.0**power) <= high
    }
    return Axis(low, high, ticks, is_logarithmic=True)


def _round_gap(span: float) -> float:
    """1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(span / _INTERVALS))
    return next(x * power for x in (1, 2, 5, 10) if span / (x * power) < _INTERVALS + 1)


def _label(value: float, form: str) -> str:
    digits, _, exponent = format(value, form).partition("e")
    return (f"{digits}e{int(exponent)}" if exponent else digits) if value else "0"
