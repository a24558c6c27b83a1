"""From the records of a table, in a text file or a workbook, to rows under its header."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.formats.numerals import Numerals, has_decimal_point
from seqsmith.data.row import Row

Record = tuple[int, list[str]]
"""The number of its first line, and its fields."""
SAMPLED = 50
_RULE = re.compile(r"\s*--+\s*")
_SUM = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)


def _filled(fields: Sequence[str]) -> list[int]:
    return [index for index, field in enumerate(fields) if field.strip()]


def count_titles(sample: Sequence[Record]) -> int:
    """How many records stand above the header: comments, and those with their first cell alone."""
    count = 0
    for _, fields in sample:
        if len(_filled(fields)) > 1 and not fields[0].startswith("# "):
            break
        count += 1
    above, table = sample[:count], sample[count:]
    # A table of one column has no wider record, or a few whose commas lack their quotes.
    if not table or 2 * sum(len(_filled(fields)) > 1 for _, fields in table) <= len(table):
        return 0
    # pandas leaves the name of its index column empty.
    left = _filled(table[0][1])[0]
    return next((n for n, (_, fields) in enumerate(above) if _filled(fields)[0] > left), count)


def rows_of(
    records: Iterable[Record],
    place: str,
    *,
    fix: str,
    names: Sequence[str] = (),
    commas_expected: bool = False,
) -> Iterator[Row | InputError]:
    """`place` is followed by a record's number. `names` are for a table that has no header."""
    records = (record for record in records if _filled(record[1]))
    sample = list(itertools.islice(records, SAMPLED))
    start, header, expected = 0, list(names), "each row"
    if sample and not names:
        start = count_titles(sample) + 1
        line, header = sample[start - 1]
        expected = f"the header on {place.rpartition(' ')[2]} {line}"
        if start > 1:
            warn_once(
                f"{place} {line} is taken as the header, and what stands above it as a title."
            )
        if repeated := [name for name in header if name.strip() and header.count(name) > 1]:
            raise InputError(f"{place} {line}: two columns are named {repeated[0]!r}. Rename one.")
        if sample[start:] and all(map(_RULE.fullmatch, sample[start][1])):
            warn_once(f"{place} {sample[start][0]} only underlines the header, and is passed over.")
            start += 1
    width, cells = max(_filled(header), default=-1) + 1, (x for _, row in sample for x in row)
    numerals = Numerals(commas_expected and not any(map(has_decimal_point, cells)))
    for (line, fields), (after, _) in itertools.pairwise(
        itertools.chain(sample[start:], records, [(0, [])])
    ):
        if (
            not after
            and len(_filled(fields)) < width
            and _SUM.fullmatch(fields[_filled(fields)[0]])
        ):
            yield InputError(
                f"{place} {line}: this looks like a sum under the table. Remove it, or move it "
                "up if it is an example."
            )
        elif fields == header:
            warn_once(f"{place} {line} repeats the header, and is passed over.")
        elif len(fields) < width or _filled(fields[len(header) :]):
            yield InputError(
                f"{place} {line}: {len(fields)} field(s), but {expected} has {len(header)}. {fix}"
            )
        else:
            yield Row(dict(zip(header, fields, strict=False)), f"{place} {line}", numerals=numerals)
