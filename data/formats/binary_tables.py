"""Parquet files and Excel workbooks, through the libraries of the extras of those names."""

import contextlib
import datetime
import importlib
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import tensorflow as tf

from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.files import is_local, open_bytes
from seqsmith.data.formats.headers import Record, rows_of
from seqsmith.data.row import FailedFormula, Row

_ROWS_AT_ONCE = 256
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


def _library(module: str, extra: str, path: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"To read {path}, install Seqsmith's extra: in its folder, pip install '.[{extra}]'"
        ) from None


@contextlib.contextmanager
def _opened(path: str, kind: str) -> Iterator[IO[bytes]]:
    """A file that can seek. Both libraries report damage by many kinds of exception."""
    with open_bytes(path):  # For its messages about a path that is no file.
        pass
    try:
        with open(path, "rb") if is_local(path) else tf.io.gfile.GFile(path, "rb") as file:
            yield file
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} is cut short, damaged or not {kind} ({error!s:.100}). Save it again."
        ) from None


def read_parquet(path: str) -> Iterator[Row]:
    parquet = _library("pyarrow.parquet", "parquet", path)
    with _opened(path, "a Parquet file") as file:
        batches = parquet.ParquetFile(file, page_checksum_verification=True).iter_batches(
            _ROWS_AT_ONCE
        )
        for number, values in enumerate((row for x in batches for row in x.to_pylist()), 1):
            yield Row(values, f"{path}, row {number}")


def read_xlsx(path: str) -> Iterator[Row | InputError]:
    """The first visible sheet that holds a table."""
    return rows_of(_sheet_records(path), f"{path}, row", fix="Name that column, or empty it.")


def _sheet_records(path: str) -> Iterator[Record]:
    openpyxl = _library("openpyxl", "xlsx", path)
    with _opened(path, "an xlsx workbook") as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results, formulas = (
                openpyxl.load_workbook(file, read_only=True, data_only=x) for x in (True, False)
            )
        for sheet in (*results.worksheets, *formulas.worksheets):
            sheet.reset_dimensions()  # Some writers state a size that would cut rows off.
        visible = (sheet for sheet in results.worksheets if sheet.sheet_state == "visible")
        filled = [x.title for x in visible if any(any(row) for row in x.values)]
        # A cover sheet has its notes in one column.
        filled.sort(key=lambda x: not any(sum(map(bool, row)) > 1 for row in results[x].values))
        if filled[1:]:
            warn_once(f"{path}: only the sheet {filled[0]!r} is read, and not {filled[1]!r}.")
        # Libraries that cannot calculate store 0, and ask the next program to do it.
        archive = zipfile.ZipFile(file)
        books = (archive.read(x) for x in archive.namelist() if x.endswith("workbook.xml"))
        no_results = (None, 0) if any(b'fullCalcOnLoad="1"' in x for x in books) else (None,)
        for name in filled[:1]:
            yield from _cells(results[name], formulas[name], no_results, path)


def _cells(results: Any, formulas: Any, no_results: tuple[Any, ...], path: str) -> Iterator[Record]:
    """From two readings of one sheet: with its formulas' results, and with the formulas."""
    width, merged, above = 0, _merged_downwards(results), [""]
    for number, (found, written) in enumerate(zip(results.rows, formulas.rows, strict=True), 1):
        for result, formula in zip(found, written, strict=True):
            # A result of empty text is None too, but has the type of text.
            if (formula.data_type, result.data_type) == ("f", "n") and result.value in no_results:
                raise InputError(
                    f"{path}, row {number}: a formula has no saved result. Open the workbook in a "
                    "spreadsheet program and save it, or store the cell as text."
                )
        # A workbook stores no empty cell at the end of a row.
        width = max(width, len(found))
        cells = [*map(_shown, found), *[""] * (width - len(found))]
        # A merged cell stands for each of its rows, but a tall title or header makes no new one.
        for column in merged.get(number, ()) if any(cells) else ():
            cells[column : column + 1] = above[column : column + 1]
        above = cells if any(cells) else above
        yield number, cells


def _merged_downwards(sheet: Any) -> dict[int, list[int]]:
    """From a row's number to its columns, counted from 0, that go on from the row above."""
    from openpyxl.utils import range_boundaries

    # A sheet that is read row by row does not list them.
    with sheet._get_source() as source:
        ranges = _MERGED.findall(source.read())
    merged: dict[int, list[int]] = {}
    for left, top, _, bottom in (range_boundaries(x.decode()) for x in ranges):
        for row in range(top + 1, bottom + 1):
            merged.setdefault(row, []).append(left - 1)
    return merged


def _shown(cell: Any) -> str:
    if cell.value is None:
        return ""
    if cell.data_type == "e":
        return FailedFormula(cell.value)
    if isinstance(cell.value, datetime.datetime):
        return cell.value.isoformat(" ").removesuffix(" 00:00:00")
    from openpyxl.utils.escape import unescape

    return unescape(str(cell.value)).replace("\r\n", "\n")
