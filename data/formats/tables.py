"""CSV and TSV files with a header."""

import contextlib
import csv
import itertools
import math
import re
from collections.abc import Iterator, Sequence

from seqsmith.data.errors import InputError
from seqsmith.data.formats.headers import SAMPLED, Record, rows_of, titles
from seqsmith.data.formats.notices import notice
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
    ragged = is_open = was_open = stray = spans = needed = quoted_comma = bare_comma = False
    enclosed = 0
    for line, fields in itertools.islice(_records(path, "\t", quoted=False), above, None):
        if not width and all(map(_QUOTED_FIELD.fullmatch, fields)):
            return True
        width = width or len(fields)
        ragged |= len(fields) != width
        enclosed = enclosed or line * is_open
        # Two odd quotes may well enclose whole rows, but hardly one that starts with a tab.
        spans |= is_open and (width == 1 or not fields[0])
        for field in fields:
            if '"' not in field:
                bare_comma |= "," in field and not is_open
            elif not _QUOTED_FIELD.fullmatch('"' * is_open + field):
                is_open = bool(_QUOTED_FIELD.fullmatch('"' * is_open + field + '"'))
                stray |= not is_open
                was_open |= is_open
            elif is_open:
                is_open = False
            else:
                needed |= '"' in field[1:-1]
                quoted_comma |= "," in field
    is_likely = not (stray or is_open) and (needed or spans or (quoted_comma and not bare_comma))
    # Unless a quote was left open, both readings have the same rows.
    if ragged or (is_likely and was_open):
        plain, quoted = (_soundness(path, quoted=x) for x in (False, True))
        return is_likely if plain == quoted else quoted > plain
    if enclosed and not (stray or is_open):
        notice(
            f"{path}, line {enclosed} is read as a row, though a quote before it is still open. If "
            "it is part of a quoted field, save the file as CSV."
        )
    return is_likely


def _soundness(path: str, *, quoted: bool) -> tuple[float, float]:
    """How far a reading gets before its first bad row, and then how few it has."""
    first, faults, number = math.inf, 0.0, 0
    try:
        for number, row in enumerate(_read_table(path, "\t", quoted=quoted), 1):
            if isinstance(row, InputError):
                first, faults = min(first, number), faults + 1
    except InputError:
        first, faults = min(first, number + 1), math.inf
    return first, -faults


def _records(path: str, delimiter: str, *, quoted: bool) -> Iterator[Record]:
    """Yields (first line, fields) for each record that is not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = (x.removesuffix("\n").removesuffix("\r") + "\n" for x in read_lines(path))
    first, *more = [*itertools.islice(lines, SAMPLED)] or ["\n"]
    # A space after the mark is padding in a file that was typed, and text in any other.
    padded_quote = re.compile(re.escape(delimiter) + ' +"(?!")')
    is_typed = f"{delimiter} " in first or any(map(padded_quote.search, more))
    reader = csv.reader(
        itertools.chain(["\n" if _EXCELS_HINT.fullmatch(first) else first], more, lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=is_typed and delimiter != "\t",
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
        commas_expected=delimiter == ";",
    )
