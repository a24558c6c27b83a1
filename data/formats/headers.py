"""Finds the header of a text table or a sheet, and turns the records below it into rows."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.formats.numerals import Numerals, has_decimal_point
from seqsmith.data.row import Row

Record = tuple[int, list[str]]
"""The number of a record's first line, and the record's fields."""
SAMPLED = 50
_UNDERLINE = re.compile(r"\s*--+\s*")
_SUM = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)


def _filled_columns(fields: Sequence[str]) -> list[int]:
    return [index for index, field in enumerate(fields) if field.strip()]


def count_titles(sample: Sequence[Record]) -> int:
    """Counts the records above the header: comments, and records with only one cell filled."""
    count = 0
    for _, fields in sample:
        if len(_filled_columns(fields)) > 1 and not fields[0].startswith("# "):
            break
        count += 1
    above, table = sample[:count], sample[count:]
    # In a table of one column, only the few records with unquoted commas are wider.
    if not table or 2 * sum(len(_filled_columns(fields)) > 1 for _, fields in table) <= len(table):
        return 0
    # pandas leaves the name of its index column empty.
    left = _filled_columns(table[0][1])[0]
    starts = [_filled_columns(fields)[0] for _, fields in above]
    return next((number for number, start in enumerate(starts) if start > left), count)


def rows_of(
    records: Iterable[Record],
    place: str,
    *,
    fix: str,
    names: Sequence[str] = (),
    commas_expected: bool = False,
) -> Iterator[Row | InputError]:
    """Yields the rows under the header, with an error in place of each bad one.

    Errors start with `place` and a record's number. `names` are for a table without a header.
    """
    records = (record for record in records if _filled_columns(record[1]))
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
        if sample[start:] and all(map(_UNDERLINE.fullmatch, sample[start][1])):
            warn_once(f"{place} {sample[start][0]} only underlines the header, and is passed over.")
            start += 1
    width = max(_filled_columns(header), default=-1) + 1
    cells = (cell for _, fields in sample for cell in fields)
    numerals = Numerals(commas_expected and not any(map(has_decimal_point, cells)))
    body = itertools.chain(sample[start:], records, [(0, [])])
    for (line, fields), (next_line, _) in itertools.pairwise(body):
        is_last_with_gaps = not next_line and len(_filled_columns(fields)) < width
        if is_last_with_gaps and _SUM.fullmatch(fields[_filled_columns(fields)[0]]):
            yield InputError(
                f"{place} {line}: this looks like a sum under the table. Remove it, or move it "
                "up if it is an example."
            )
        elif fields == header:
            warn_once(f"{place} {line} repeats the header, and is passed over.")
        elif len(fields) < width or _filled_columns(fields[len(header) :]):
            yield InputError(
                f"{place} {line}: {len(fields)} field(s), but {expected} has {len(header)}. {fix}"
            )
        else:
            yield Row(dict(zip(header, fields, strict=False)), f"{place} {line}", numerals=numerals)
