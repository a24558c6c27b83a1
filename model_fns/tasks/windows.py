"""The base of the encoder tasks that read a long text in overlapping windows."""

import abc
import ast
import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from seqsmith.data.readers import Data, read_rows
from seqsmith.data.row import Row, column_in
from seqsmith.data.settings import Section, Settings, setting
from seqsmith.data.traits import DataTraits, Purpose, RowWindows
from seqsmith.model_fns.tasks.columns import DataConfig
from seqsmith.model_fns.tasks.encoder import EncoderTask

_DEFAULT_COLUMNS = DataConfig()
_PLACE_WITHOUT_HEADER = {"inputs_column": 0, "targets_column": 1}


@dataclass(frozen=True, kw_only=True)
class WindowsConfig(Section):
    """How tagging and question answering read a text of more than `data.max_input_len` tokens."""

    section = "windows"

    overlap: int = setting(
        128, "Tokens that a window shares with the next, up to half of its text.", least=0
    )

    def cover(self, tokens: int, room: int) -> list[range]:
        """Returns the positions in each window, of which there is one even for an empty text."""
        overlap = min(self.overlap, room // 2)
        starts = range(0, max(tokens - overlap, 1), room - overlap)
        return [range(start, min(start + room, tokens)) for start in starts]


@dataclass(frozen=True, kw_only=True)
class WindowedTask(EncoderTask):
    """Makes each row into windows, and joins their outputs.

    Attributes:
        usual_columns: For a key of `data` that is left at its default, the other names that the
            column may have.
    """

    windows: WindowsConfig

    truncates = False
    usual_columns: ClassVar[Mapping[str, tuple[str, ...]]]

    @abc.abstractmethod
    def split(self, row: Row, purpose: Purpose) -> RowWindows: ...

    @classmethod
    def column(cls, row: Row, data: DataConfig, key: str) -> str:
        """Returns the row's name for a column, such as the one with the key `inputs_column`."""
        name = getattr(data, key)
        if name == getattr(_DEFAULT_COLUMNS, key) and name not in row:
            usual = cls.usual_columns[key]
            name = next(filter(row.__contains__, usual), usual[0])
        place = _PLACE_WITHOUT_HEADER.get(key)
        return name if place is None else column_in(row, name, place)

    @classmethod
    def holds_ids(cls, row: Row, data: DataConfig) -> bool:
        return False

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        # A run saves its settings, and its model must still read files with the other usual names.
        row = None if training else next(read_rows(data), None)
        if row is None:
            return {}
        names = {f"data.{key}": cls.column(row, config.data, key) for key in cls.usual_columns}
        return {key: name for key, name in names.items() if name in row}

    def data_traits(self) -> DataTraits:
        return replace(super().data_traits(), windows=self.split)

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        only, *others = self.split(row, "train" if targets else "predict").encode()
        if others:
            raise row.error(f"it needs {1 + len(others)} windows. Encode it with make_input_fn.")
        return only

    def encode_weight(self, row: Row) -> dict[str, float]:
        weight = super().encode_weight(row)
        if min(weight.values(), default=0) < 0:
            raise row.error("its weight is negative, which a weighted mean cannot take.")
        return weight


def structured(cell: Any) -> Any:
    """Returns the list or dict that a table's cell spells in JSON or Python, or else the cell."""
    if isinstance(cell, np.ndarray | tuple):
        return cell.tolist() if isinstance(cell, np.ndarray) else list(cell)
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(cell)
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = ast.literal_eval(cell)
            # NumPy writes no commas, and Python would read its ['a' 'b'] as ['ab'].
            if repr(value) == cell:
                return value
    return cell


def as_texts(items: list[Any], row: Row, column: str) -> list[str]:
    """Returns items that came from a row's column as text, with the checks of `Row.texts`."""
    return Row({column: items}, row.place).texts(column) if items else []
