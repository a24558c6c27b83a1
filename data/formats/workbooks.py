"""Reads Excel workbooks."""

import datetime
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.formats.binary import import_extra, open_seekable
from seqsmith.data.formats.headers import Record, rows_of
from seqsmith.data.row import FailedFormula, Row


def read_xlsx(path: str, names: Sequence[str]) -> Iterator[Row | InputError]:
    """Reads the first visible sheet that holds a table."""
    records = _sheet_records(path, len(names))
    return rows_of(records, f"{path}, row", fix="Name that column, or empty it.", names=names)


def _sheet_records(path: str, width: int) -> Iterator[Record]:
    openpyxl = import_extra("openpyxl", "xlsx", path)
    with open_seekable(path, "an xlsx workbook") as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Only a full load lists merged cells, and one load gives results or formulas, not both.
            results = openpyxl.load_workbook(file, data_only=True)
            formulas = openpyxl.load_workbook(file, read_only=True)
        visible = (sheet for sheet in results.worksheets if sheet.sheet_state == "visible")
        filled = [x.title for x in visible if any(any(row) for row in x.values)]
        # A cover sheet has its notes in one column, so such sheets come last.
        filled.sort(key=lambda x: not any(sum(map(bool, row)) > 1 for row in results[x].values))
        if filled[1:]:
            warn_once(f"{path}: only the sheet {filled[0]!r} is read, and not {filled[1]!r}.")
        # A writer that cannot calculate stores 0, and sets a flag to ask for a recalculation.
        import zipfile  # Slow to import, and other formats do not need it.

        archive = zipfile.ZipFile(file)
        books = (archive.read(x) for x in archive.namelist() if x.endswith("workbook.xml"))
        no_results = (None, 0) if any(b'fullCalcOnLoad="1"' in x for x in books) else (None,)
        for name in filled[:1]:
            yield from _cells(results[name], formulas[name], no_results, path, width)


def _cells(
    results: Any, formulas: Any, no_results: tuple[Any, ...], path: str, width: int
) -> Iterator[Record]:
    """Yields the records of one sheet, loaded once with its results and once with its formulas.

    Each record has at least `width` cells, unless all are empty.
    """
    formulas.reset_dimensions()  # Some writers state a size that would cut rows off.
    merged: dict[int, list[int]] = {}
    for area in results.merged_cells.ranges:
        for row in range(area.min_row + 1, area.max_row + 1):
            merged.setdefault(row, []).append(area.min_col - 1)
    above = [""]
    for number, written in enumerate(formulas.rows, 1):
        found = [results.cell(number, column + 1) for column in range(len(written))]
        for result, formula in zip(found, written, strict=True):
            # A result of empty text is None too, but has the type of text.
            if (formula.data_type, result.data_type) == ("f", "n") and result.value in no_results:
                raise InputError(
                    f"{path}, row {number}: a formula has no saved result. Open the workbook in a "
                    "spreadsheet program and save it, or store the cell as text."
                )
        # A workbook stores no empty cell at the end of a row.
        width = max(width, len(found))
        cells = [*map(_cell_text, found), *[""] * (width - len(found))]
        # A merged cell fills each of its rows, but a tall title or header makes no new row.
        if any(cells):
            for column in merged.get(number, ()):
                cells[column : column + 1] = above[column : column + 1]
            above = cells
            yield number, cells
        elif number not in merged:
            yield number, []


def _cell_text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.data_type == "e":
        return FailedFormula(cell.value)
    if isinstance(cell.value, datetime.datetime):
        return cell.value.isoformat(" ").removesuffix(" 00:00:00")
    from openpyxl.utils.escape import unescape

    return unescape(str(cell.value)).replace("\r\n", "\n")
