"""Parquet files and Excel workbooks, through the libraries of the extras of those names."""

import contextlib
import datetime
import importlib
import itertools
import warnings
from collections.abc import Iterator
from typing import IO, Any

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.files import is_local, open_bytes
from seqsmith.data.formats.headers import Record, rows_of
from seqsmith.data.formats.notices import notice
from seqsmith.data.row import Row

_ROWS_AT_ONCE = 256


def _library(module: str, extra: str, path: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"To read {path}, install Seqsmith's [{extra}] extra.") from None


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
        batches = parquet.ParquetFile(file).iter_batches(_ROWS_AT_ONCE)
        for number, values in enumerate((row for x in batches for row in x.to_pylist()), 1):
            yield Row(values, f"{path}, row {number}")


def read_xlsx(path: str) -> Iterator[Row | InputError]:
    """The first visible sheet that holds a table."""
    return rows_of(_sheet_records(path), f"{path}, row", fix="Name that column, or empty it.")


def _sheet_records(path: str) -> Iterator[Record]:
    openpyxl = _library("openpyxl", "xlsx", path)
    unescape = importlib.import_module("openpyxl.utils.escape").unescape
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
            notice(f"{path}: only the sheet {filled[0]!r} is read, and not {filled[1]!r}.")
        for name in filled[:1]:
            width, pairs = 0, zip(results[name].rows, formulas[name].rows, strict=True)
            for number, (found, written) in enumerate(pairs, 1):
                values = [cell.value for cell in found]
                if any(map(_lacks_result, found, written)):
                    raise InputError(
                        f"{path}, row {number}: a formula has no saved result. Open the workbook "
                        "in a spreadsheet program and save it, or paste its values."
                    )
                # A workbook stores no empty cell at the end of a row.
                width = max(width, len(values))
                cells = itertools.chain(values, [None] * (width - len(values)))
                yield number, [unescape(_shown(x)).replace("\r\n", "\n") for x in cells]


def _lacks_result(found: Any, written: Any) -> bool:
    # A result of empty text is None too, but has the type of text.
    return written.data_type == "f" and found.value is None and found.data_type == "n"


def _shown(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)
