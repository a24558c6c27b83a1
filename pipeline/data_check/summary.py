"""Formats the result of a check for a person to read."""

from collections.abc import Iterator, Mapping
from typing import Any

FINDINGS = {
    "unusable": "Rows that training would refuse",
    "inputs_truncated": "Inputs truncated",
    "targets_truncated": "Targets truncated",
    "with_unknown_tokens": "Rows with unknown tokens",
    "inputs_empty": "Inputs empty",
    "targets_empty": "Targets empty",
    "targets_equal_inputs": "Targets equal to inputs",
    "duplicates": "Duplicate rows",
    "conflicting_targets": "Same inputs, another target",
    "overlap": "Evaluation rows also in --data",
}


def printable(text: str) -> str:
    """Escapes control characters, line breaks and changes of direction, for a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def readable_summary(result: Mapping[str, Any]) -> str:
    head = f"{result['data']}: {result['rows']:,} rows, read for --task {result['task']}."
    parts = [[head, *result["notes"]], _lengths(result), _targets(result), _findings(result)]
    if flags := " ".join(f"--{flag} {n}" for flag, n in result["suggested"].items()):
        caveat = ", if a word is one token" if result["unit"] == "words" else ""
        parts.append([f"Suggested{caveat}: {flags}"])
    return "\n\n".join(filter(None, ("\n".join(map(printable, part)) for part in parts)))


def _lengths(result: Mapping[str, Any]) -> Iterator[str]:
    for number, (name, figures) in enumerate(result["lengths"].items()):
        if not number:
            yield f"{result['unit'].capitalize():<10}" + "".join(f"{key:>9}" for key in figures)
        yield f"{name:<10}" + "".join(f"{figure:>9,}" for figure in figures.values())


def _targets(result: Mapping[str, Any]) -> Iterator[str]:
    if labels := result.get("labels"):
        shown = ", ".join(f"{label[:40]} ({rows:,})" for label, rows in labels.items())
        more = ", ..." if result["classes"] > len(labels) else ""
        yield f"{result['classes']:,} classes: {shown}{more}"
    if values := result.get("values"):
        yield "Values: " + ", ".join(f"{name} {value:.4g}" for name, value in values.items())


def _findings(result: Mapping[str, Any]) -> Iterator[str]:
    if (rate := result["unknown_token_rate"]) is not None:
        yield f"{'Unknown tokens':<41}{100 * rate:>9.3g}%"
    for name, title in FINDINGS.items():
        if finding := result.get(name):
            share = f"{100 * finding['rate']:>9.3g}%" if finding["rows"] else ""
            yield f"{title:<32}{finding['rows']:>9,}{share}"
            yield from (f"    {place}" for place in finding["places"])
