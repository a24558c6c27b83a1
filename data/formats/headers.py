"""Finds the header of a text table or a sheet, and turns the records below it into rows."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from seqsmith.data.errors import InputError, PassedOver, warn_once
from seqsmith.data.formats.numerals import Numerals, has_decimal_point
from seqsmith.data.nested import normal_name
from seqsmith.data.row import Row

Record = tuple[int, list[str]]
"""The number of a record's first line, and the record's fields. A blank line has no field."""
SAMPLED = 50
_UNDERLINE = re.compile(r"\s*--+\s*")
_SUM = re.compile(r"\s*((grand )?totals?|sum|summe|gesamt):?\s*", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d][\w/-]*([ .][\w/()-]+){0,2}")
_USUAL_NAME = re.compile(
    r"(input|target|output|label|text|sentence|question|answer)s?"
    r"|id|index|source|summary|context|score"
)
_IF_NO_HEADER = "If the file has no header, name its columns in order with --column_names a,b,c."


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
    # So are those whose text holds another delimiter, which must not displace the header.
    if above and len(above[0][1]) == 1 and _usual_count(above[0][1]) > _usual_count(table[0][1]):
        return 0
    if above and _is_commented_header(above[-1][1], table[0][1]):
        return count - 1
    # pandas leaves the name of its index column empty.
    left = _filled_columns(table[0][1])[0]
    starts = [_filled_columns(fields)[0] for _, fields in above]
    return next((number for number, start in enumerate(starts) if start > left), count)


def _usual_count(fields: Sequence[str]) -> int:
    # A TSV is first split before it is known whether its quotes are text.
    return sum(bool(_USUAL_NAME.fullmatch(normal_name(field.strip('"')))) for field in fields)


def _is_commented_header(comment: Sequence[str], below: Sequence[str]) -> bool:
    """Returns whether a line such as `# id,inputs` looks more like a header than the next does."""

    def likeness(fields: Sequence[str]) -> tuple[int, bool]:
        names = (fields[index].lstrip("# ").strip() for index in _filled_columns(fields))
        return _usual_count(fields), all(_NAME.fullmatch(name) for name in names if name)

    is_as_wide = len(comment) == len(below) and len(_filled_columns(comment)) > 1
    return is_as_wide and likeness(comment) > likeness(below)


def rows_of(
    records: Iterable[Record],
    place: str,
    *,
    fix: str,
    names: Sequence[str] = (),
    commas_expected: bool = False,
) -> Iterator[Row | InputError]:
    """Yields the rows under the header, with an error in place of each bad one.

    An empty row or a repeated header above another row gives a `PassedOver`.
    Errors start with `place` and a record's number. `names` are for a table without a header.
    """
    records, preview = itertools.tee(records)
    sample = list(itertools.islice((x for x in preview if _filled_columns(x[1])), SAMPLED))
    del preview  # It would keep every later record in memory.
    if not sample and not names:
        return
    if names:
        header_line, header = _named_header(sample, names, place), list(names)
        expected, advice = "--column_names", ""
    else:
        header_line, header = _find_header(sample, place)
        expected, advice = f"the header on {place.rpartition(' ')[2]} {header_line}", _IF_NO_HEADER
    cells = (cell for _, fields in sample for cell in fields)
    numerals = Numerals(commas_expected and not any(map(has_decimal_point, cells)))
    width = _filled_columns(header)[-1] + 1
    below = (record for record in records if record[0] > header_line)
    is_one_column = len(_filled_columns(header)) == 1
    gaps: collections.deque[tuple[int, str]] = collections.deque()
    if is_one_column:
        body = _cells_of_column(below, header)
    else:
        body = _table_body(below, header, place, gaps)
    for (line, fields), (next_line, _) in itertools.pairwise(itertools.chain(body, [(0, [])])):
        while gaps and gaps[0][0] < line:
            gap_line, reason = gaps.popleft()
            yield PassedOver(f"{place} {gap_line} {reason}.")
        filled = _filled_columns(fields)
        is_last_with_gaps = not (next_line or is_one_column) and len(filled) < width
        if is_last_with_gaps and _SUM.fullmatch(fields[filled[0]]):
            yield InputError(
                f"{place} {line}: this looks like a sum under the table. Remove it, or move it "
                "up if it is an example."
            )
        elif len(fields) < width or _filled_columns(fields[len(header) :]):
            yield InputError(
                f"{place} {line}: {len(fields)} field(s), but {expected} has {len(header)}. {fix}"
            )
        else:
            values = dict(zip(header, fields, strict=False))
            yield Row(values, f"{place} {line}", numerals=numerals, advice=advice)


def _find_header(sample: Sequence[Record], place: str) -> Record:
    titles = count_titles(sample)
    line, header = sample[titles]
    if titles:
        warn_once(f"{place} {line} is taken as the header, and what stands above it as a title.")
    if repeated := [name for name in header if name.strip() and header.count(name) > 1]:
        raise InputError(
            f"{place} {line}: two columns are named {repeated[0]!r}. Rename one. {_IF_NO_HEADER}"
        )
    return line, header


def _named_header(sample: Sequence[Record], names: Sequence[str], place: str) -> int:
    """Returns the line of a header that says what `names` say, or 0 if there is none."""
    if not sample:
        return 0
    line, first = sample[0]
    if list(map(normal_name, first)) == list(map(normal_name, names)):
        warn_once(f"{place} {line} names the columns, and is passed over.")
        return line
    if _usual_count(first) == len(first) or len(_filled_columns(first)) == 1 < len(names):
        warn_once(f"{place} {line} may be a header or a title, but is read as a row.")
    return 0


def _table_body(
    records: Iterable[Record],
    header: list[str],
    place: str,
    gaps: collections.deque[tuple[int, str]],
) -> Iterator[Record]:
    """Yields the records of a table of several columns, and warns of those that are no rows.

    It appends to `gaps` the line and the reason of each that takes the place of a row.
    """
    is_first, empty_line = True, 0
    for line, fields in records:
        if not _filled_columns(fields):
            if len(fields) > 1:
                empty_line = empty_line or line
                gaps.append((line, "has only empty cells"))
            continue
        if empty_line:
            warn_once(f"{place} {empty_line} has only empty cells, and is passed over.")
        if is_first and all(map(_UNDERLINE.fullmatch, fields)):
            warn_once(f"{place} {line} only underlines the header, and is passed over.")
        elif fields == header:
            warn_once(f"{place} {line} repeats the header, and is passed over.")
            gaps.append((line, "repeats the header"))
        else:
            yield line, fields
        is_first = False


def _cells_of_column(records: Iterable[Record], header: Sequence[str]) -> Iterator[Record]:
    """Yields every record of a table of one column, where any text may be a cell.

    Spreadsheets save an empty cell as a blank line, so only those at the end are left out.
    """
    blank_lines: list[int] = []
    for line, fields in records:
        if _filled_columns(fields) or len(fields) == len(header) == 1:
            yield from ((blank, [""] * len(header)) for blank in blank_lines)
            blank_lines.clear()
            yield line, fields
        else:
            blank_lines.append(line)
