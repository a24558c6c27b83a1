"""Prints Markdown tables."""

import statistics
from collections.abc import Mapping, Sequence


def print_table(title: str, rows: Mapping[str, Mapping[str, str]]) -> None:
    """Prints `rows`, which maps each row's name to its cells by their headings."""
    headings = list(dict.fromkeys(heading for cells in rows.values() for heading in cells))
    lines = [f"| | {' | '.join(headings)} |", "|---" * (1 + len(headings)) + "|"]
    for name, cells in rows.items():
        lines.append(f"| {name} | {' | '.join(cells.get(x, '') for x in headings)} |")
    print(f"{title}:", "", *lines, "", sep="\n", flush=True)


def figure(value: float) -> str:
    """Shows three significant digits, or a whole number."""
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{decimals}f}"


def median_and_range(values: Sequence[float]) -> str:
    median = figure(statistics.median(values))
    return f"{median} ({figure(min(values))}-{figure(max(values))})" if values[1:] else median
