"""Reads CSV and TSV files."""

import contextlib
import csv
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from seqsmith.data.errors import InputError, PassedOver, warn_once
from seqsmith.data.formats.headers import SAMPLED, Record, count_titles, rows_of
from seqsmith.data.formats.text_lines import MAX_ROW_CHARACTERS, detect_encoding, read_lines
from seqsmith.data.row import Row

_QUOTED_FIELD = re.compile(r'"[^"]*(?:""[^"]*)*"')
_EXCELS_HINT = re.compile(r'"?sep=([,;\t|])"?\s*')


@dataclass(frozen=True)
class _Table:
    """One way to parse a file. The defaults are those of a TSV whose quotes are text."""

    path: str
    encoding: str
    delimiter: str = "\t"
    quoted: bool = False
    names: Sequence[str] = ()

    def rows(self) -> Iterator[Row | InputError]:
        fix = f'Put a field that holds {self.delimiter!r} or a line break in "quotes".'
        place = f"{self.path}, line"
        commas = self.delimiter == ";"
        return rows_of(
            self._all_records(), place, fix=fix, names=self.names, commas_expected=commas
        )

    def records(self) -> Iterator[Record]:
        """Yields the records that are not blank."""
        return (x for x in self._all_records() if any(field.strip() for field in x[1]))

    def _all_records(self) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
        raw_lines = read_lines(self.path, self.encoding)
        lines = (line.removesuffix("\n").removesuffix("\r") + "\n" for line in raw_lines)
        first, *more = list(itertools.islice(lines, SAMPLED)) or ["\n"]
        # A space after the delimiter is padding in a file typed by hand, and text in any other.
        padded_quote = re.compile(re.escape(self.delimiter) + ' +"(?!")')
        between_fields = _QUOTED_FIELD.sub('""', first)
        is_padded = f"{self.delimiter} " in between_fields or any(map(padded_quote.search, more))
        has_hint = _EXCELS_HINT.fullmatch(first)
        reader = csv.reader(
            itertools.chain(["\n" if has_hint else first], more, lines),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=is_padded and self.delimiter != "\t",
            strict=True,
        )
        line = 1
        try:
            for fields in reader:
                if line > 1 or not has_hint:
                    yield line, fields
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path}, line {line}: cannot be parsed ({error}). Put a field that holds "
                'quotes or line breaks in "quotes", and double each quote inside it.'
            ) from None

    def sample(self) -> list[Record]:
        """Returns the first records, up to the first that cannot be parsed."""
        sample = []
        with contextlib.suppress(InputError):
            for record in itertools.islice(self.records(), SAMPLED):
                sample.append(record)
        return sample

    def titles(self) -> int:
        """Counts the records above the header, or above the first row if there is no header."""
        return 0 if self.names else count_titles(self.sample())


def read_csv(path: str, encoding: str | None, names: Sequence[str]) -> Iterator[Row | InputError]:
    """Reads a table whose delimiter is a comma, semicolon, tab or bar, as its first rows show."""
    encoding = encoding or detect_encoding(path)
    hint = _EXCELS_HINT.fullmatch(next(read_lines(path, encoding), ""))
    delimiters = hint[1] if hint else ",;\t|"
    table = max(
        (_Table(path, encoding, x, quoted=x != "\t", names=names) for x in delimiters), key=_fit
    )
    return replace(table, quoted=table.quoted or _uses_quoting(table)).rows()


def read_tsv(path: str, encoding: str | None, names: Sequence[str]) -> Iterator[Row | InputError]:
    """Reads a tab-separated table, quoted or not. A file without tabs may be a misnamed CSV."""
    table = _Table(path, encoding or detect_encoding(path), names=names)
    sample = [fields for _, fields in table.sample()]
    lacks_tabs = max(map(len, sample), default=0) == 1 and len(names) != 1
    if lacks_tabs and re.search("[,;|]", sample[0][0]):
        return read_csv(path, table.encoding, names)
    return replace(table, quoted=_uses_quoting(table)).rows()


def read_unquoted_tsv(path: str, header: Sequence[str] = ()) -> Iterator[Row | InputError]:
    """Reads a TSV whose quotes are all text. `header` names the columns if the file does not."""
    records = _Table(path, detect_encoding(path)).records()
    rows = rows_of(records, f"{path}, line", fix="Mend or remove the row.", names=header)
    return (row for row in rows if not isinstance(row, PassedOver))


def _fit(table: _Table) -> tuple[int, int]:
    """Scores a delimiter by how many first records are as wide as the header, then by its width."""
    widths = [len(fields) for _, fields in table.sample()[table.titles() :]]
    width = len(table.names) or next(iter(widths), 0)
    if table.names and width not in widths:
        # The nearest miss gives the message with the file's true number of columns.
        return 0, (min(widths, default=1) > 1) * (width > 1)
    return (widths.count(width), width) if width > 1 else (0, 0)


@dataclass
class _QuoteEvidence:
    """What the fields of a TSV, split at every tab and line break, show about its quotes."""

    is_open: bool = False  # The last field seen ends inside quotes.
    ever_open: bool = False
    stray_quote: bool = False  # A quote stands where no CSV writer would put one.
    needed_quoting: bool = False  # Quotes enclose a doubled quote, or a sure line break.
    quoted_comma: bool = False
    bare_comma: bool = False

    def add(self, field: str) -> None:
        text = '"' + field if self.is_open else field
        if '"' not in field:
            self.bare_comma |= "," in field and not self.is_open
        elif not _QUOTED_FIELD.fullmatch(text):
            self.is_open = bool(_QUOTED_FIELD.fullmatch(text + '"'))
            self.ever_open |= self.is_open
            self.stray_quote |= not self.is_open
        elif self.is_open:
            self.is_open = False
        else:
            self.needed_quoting |= '"' in field[1:-1]
            self.quoted_comma |= "," in field


def _uses_quoting(table: _Table) -> bool:
    """Returns whether the writer of a TSV quoted its fields, as spreadsheets and pandas do.

    Most corpora are not quoted, and reading those as quoted silently merges rows at each odd quote.
    So quoting is assumed only on evidence that a writer needed it.
    """
    quotes = _QuoteEvidence()
    width = first_enclosed_line = 0
    is_ragged = False
    for line, fields in itertools.islice(table.records(), table.titles(), None):
        if not width and len(table.names) != 1 and all(map(_QUOTED_FIELD.fullmatch, fields)):
            return True  # The whole header is quoted.
        width = width or len(fields)
        is_ragged |= len(fields) != width
        # A writer quotes the empty cell of a single column, which would else be a blank line.
        quotes.needed_quoting |= width == 1 and fields == ['""']
        if quotes.is_open:
            first_enclosed_line = first_enclosed_line or line
            # Two odd quotes may well enclose whole rows, but hardly one that starts with a tab.
            quotes.needed_quoting |= width == 1 or not fields[0]
        for field in fields:
            quotes.add(field)
    is_balanced = not (quotes.stray_quote or quotes.is_open)
    quotes_all_commas = quotes.quoted_comma and not quotes.bare_comma
    is_likely = is_balanced and (quotes.needed_quoting or quotes_all_commas)
    # Unless a quote stayed open past a tab or a line break, both readings have the same rows.
    if is_ragged or (is_likely and quotes.ever_open):
        plain, quoted = _parse_score(table), _parse_score(replace(table, quoted=True))
        return is_likely if plain == quoted else quoted > plain
    if first_enclosed_line and is_balanced:
        warn_once(
            f"{table.path}, line {first_enclosed_line} is read as a row, though a quote before it "
            "is still open. If it is part of a quoted field, save the file as CSV."
        )
    return is_likely


def _parse_score(table: _Table) -> tuple[float, float]:
    """Scores a reading by how late its first bad row comes, then by how few bad rows it has."""
    first_bad = math.inf
    bad_rows = number = 0
    try:
        rows = (row for row in table.rows() if not isinstance(row, PassedOver))
        for number, row in enumerate(rows, 1):
            if isinstance(row, InputError):
                first_bad = min(first_bad, number)
                bad_rows += 1
    except InputError:
        return min(first_bad, number + 1), -math.inf
    return first_bad, -bad_rows
