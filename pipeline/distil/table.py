"""Lays out the comparison of a teacher and its student as a table of plain text."""

from collections.abc import Mapping
from typing import Any

_RATES = {"repetitive_rate": "repetitive", "cut_off_rate": "cut off", "empty_rate": "empty"}
_BYTES_PER_MIB = 2**20


def format_table(comparison: Mapping[str, Any]) -> str:
    """Returns the result of `comparison.compare` as aligned lines, with a note on the method."""
    teacher, student = comparison["teacher"], comparison["student"]

    def both(key: str, form: str, unit: int = 1) -> list[str]:
        return [form.format(model[key] / unit) for model in (teacher, student)]

    rows = [["", "teacher", "student", ""]]
    for name, share in comparison["kept"].items():
        rows.append([name, *both(name, "{:#.4g}"), "" if share is None else f"{share:.1%} kept"])
    rows += [[label, *both(key, "{:.1%}"), ""] for key, label in _RATES.items() if key in student]
    size = f"{student['parameters'] / teacher['parameters']:.1%} of the size"
    rows.append(["parameters", *both("parameters", "{:,.0f}"), size])
    rows.append(["weights in float32", *both("weight_bytes", "{:,.1f} MiB", _BYTES_PER_MIB), ""])
    note = (
        f"Quality is on {student['examples']:,} rows, with the student of step {student['step']}."
    )
    if speedup := comparison["speedup"]:
        ratio = f"{speedup:.2f} times as fast"
        rows.append(["rows per second", *both("rows_per_second", "{:,.1f}"), ratio])
        note += (
            "\nSpeed is that of {method} on the first {rows} rows, in {precision} and in batches "
            "of {batch_size}."
        ).format(**comparison["timing"])

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        f"{name:<{widths[0]}}  {first:>{widths[1]}}  {second:>{widths[2]}}  {remark}".rstrip()
        for name, first, second, remark in rows
    ]
    return "\n".join([*lines, "", note])
