"""CSV and TSV files with a header."""

import contextlib
import csv
import itertools
import math
import re
from collections.abc import Iterator, Sequence

from seqsmith.data.errors import InputError
from seqsmith.data.formats.headers import SAMPLED, Record, rows_of, titles
from seqsmith.data.formats.numerals import Numerals
from seqsmith.data.formats.text_lines import MAX_ROW_CHARACTERS, read_lines
from seqsmith.data.row import Row

_QUOTED_FIELD = re.compile(r'"[^"]*(?:""[^"]*)*"')
_EXCELS_HINT = re.compile(r'"?sep=([,;\t|])"?\s*')


def read_csv(path: str) -> Iterator[Row | InputError]:
    """Its first rows show whether commas, semicolons, tabs or bars separate its fields."""
    hint = _EXCELS_HINT.fullmatch(next(read_lines(path), ""))
    delimiter = hint[1] if hint else max(",;\t|", key=lambda mark: _fit(path, mark))
    return _read_table(path, delimiter, quoted=delimiter != "\t" or _uses_quoting(path))


def read_tsv(path: str) -> Iterator[Row | InputError]:
    """Its quotes may be CSV-style quoting, or part of the text. Without a tab it may be CSV."""
    sample = [fields for _, fields in _sample(path, "\t", quoted=False)]
    if max(map(len, sample), default=0) == 1 and re.search("[,;|]", sample[0][0]):
        return read_csv(path)
    return _read_table(path, "\t", quoted=_uses_quoting(path))


def _sample(path: str, delimiter: str, *, quoted: bool) -> list[Record]:
    """The first records, as far as they can be read."""
    sample = []
    with contextlib.suppress(InputError):
        for record in itertools.islice(_records(path, delimiter, quoted=quoted), SAMPLED):
            sample.append(record)
    return sample


def _fit(path: str, delimiter: str) -> tuple[int, int]:
    """How many of the first records are as wide as the header, if that has several fields."""
    sample = _sample(path, delimiter, quoted=delimiter != "\t")
    widths = [len(fields) for _, fields in sample[titles(sample) :]]
    return (widths.count(widths[0]), widths[0]) if widths and widths[0] > 1 else (0, 0)


def _uses_quoting(path: str) -> bool:
    """Whether a TSV file was quoted by its writer, as spreadsheets and pandas do.

    Most corpora are not, and reading those as quoted silently merges rows at each odd quote.
    So quoting is assumed only on evidence that a writer needed it.
    """
    width, above = 0, titles(_sample(path, "\t", quoted=False))
    stray_quote = needed_quotes = quoted_comma = bare_comma = False
    for _, fields in itertools.islice(_records(path, "\t", quoted=False), above, None):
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
        for row in _read_table(path, "\t", quoted=quoted):
            if isinstance(row, InputError):
                return rows
            rows += 1
    except InputError:
        return rows
    return math.inf


def _records(path: str, delimiter: str, *, quoted: bool) -> Iterator[Record]:
    """Yields (first line, fields) for each record that is not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = (x.removesuffix("\n").removesuffix("\r") + "\n" for x in read_lines(path))
    first = next(lines, "\n")
    reader = csv.reader(
        itertools.chain(["\n" if _EXCELS_HINT.fullmatch(first) else first], lines),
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


def read_unquoted_tsv(path: str, header: Sequence[str] = ()) -> Iterator[Row | InputError]:
    """Every quote is text. `header` names the columns of a file that does not."""
    records = _records(path, "\t", quoted=False)
    return rows_of(records, f"{path}, line", fix="Mend or remove the row.", names=header)


def _read_table(path: str, delimiter: str, *, quoted: bool) -> Iterator[Row | InputError]:
    return rows_of(
        _records(path, delimiter, quoted=quoted),
        f"{path}, line",
        fix=f'Put a field that holds {delimiter!r} or a line break in "quotes".',
        numerals=Numerals(commas_expected=delimiter == ";"),
    )
