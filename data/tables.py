"""CSV and TSV files with a header."""

import csv
import math
import re
from collections.abc import Iterator, Sequence

from seqsmith.data.errors import InputError
from seqsmith.data.row import Row
from seqsmith.data.text_lines import MAX_ROW_CHARACTERS, read_lines

_QUOTED_FIELD = re.compile(r'"[^"]*(?:""[^"]*)*"')


def read_csv(path: str) -> Iterator[Row]:
    """Reads a CSV file. The header shows whether commas, semicolons or tabs separate it."""
    header = next((line for line in read_lines(path) if line.strip()), "")
    return _read_table(path, max(",;\t", key=header.count), quoted=True)


def read_tsv(path: str) -> Iterator[Row]:
    """Reads a TSV file, whether its quotes are CSV-style quoting or part of the text."""
    return _read_table(path, "\t", quoted=_uses_quoting(path))


def _uses_quoting(path: str) -> bool:
    """Whether a TSV file was quoted by its writer, as spreadsheets and pandas do.

    Most corpora are not, and reading those as quoted silently merges rows at each odd quote.
    So quoting is assumed only on evidence that a writer needed it.
    """
    width = 0
    stray_quote = needed_quotes = quoted_comma = bare_comma = False
    for _, fields in _records(path, "\t", quoted=False):
        if width and len(fields) != width:
            return _rows_before_error(path, quoted=True) > _rows_before_error(path, quoted=False)
        for field in fields:
            if field.startswith('"') and _QUOTED_FIELD.fullmatch(field):
                needed_quotes |= not width or '"' in field[1:-1]
                quoted_comma |= "," in field
            else:
                stray_quote |= '"' in field
                bare_comma |= "," in field
        width = len(fields)
    return not stray_quote and (needed_quotes or (quoted_comma and not bare_comma))


def _rows_before_error(path: str, *, quoted: bool) -> float:
    """How far a reading gets, so that a bad file is reported in the dialect that fits it best."""
    rows = 0
    try:
        for _ in _read_table(path, "\t", quoted=quoted):
            rows += 1
    except InputError:
        return rows
    return math.inf


def _records(path: str, delimiter: str, *, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Yields (first line, fields) for each record that is not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    reader = csv.reader(
        read_lines(path),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=delimiter != "\t",
        strict=True,
    )
    line = 1
    try:
        for fields in reader:
            if any(field.strip() for field in fields):
                yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line}: cannot be parsed ({error}). Put a field that holds quotes or "
            'line breaks in "quotes", and double each quote inside it.'
        ) from None


def read_unquoted_tsv(path: str, header: Sequence[str] = ()) -> Iterator[Row]:
    """Every quote is text. `header` names the columns of a file that does not."""
    return _read_table(path, "\t", quoted=False, names=header, fix="Mend or remove the row.")


def _read_table(
    path: str, delimiter: str, *, quoted: bool, names: Sequence[str] = (), fix: str = ""
) -> Iterator[Row]:
    records = _records(path, delimiter, quoted=quoted)
    header_line, header = (0, list(names)) if names else next(records, (1, []))
    repeated = [name for name in header if name.strip() and header.count(name) > 1]
    if repeated:
        raise InputError(f"{path}, line {header_line}: two columns are named {repeated[0]!r}.")
    fix = fix or f'Put a field that holds {delimiter!r} or a line break in "quotes".'
    for line, fields in records:
        if len(fields) != len(header):
            expected = "each row" if names else f"the header on line {header_line}"
            raise InputError(
                f"{path}, line {line}: {len(fields)} field(s), but {expected} "
                f"has {len(header)}. {fix}"
            )
        yield Row(dict(zip(header, fields, strict=True)), f"{path}, line {line}")
