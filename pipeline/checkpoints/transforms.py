"""The ways in which one of our weights is made from a foreign checkpoint's tensors, and back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from seqsmith.model_fns.warm_start import Shapes

Tensors = dict[str, np.ndarray]
Reader = Callable[[str], np.ndarray]


class Transform(Protocol):
    """Implement it as a dataclass: its repr is part of the key of a cached conversion."""

    def sources(self) -> list[str]:
        """Returns the names of the foreign tensors that the weight is made from."""

    def shape(self, shapes: Shapes) -> list[int]:
        """Returns the weight's shape, given the shapes of the foreign tensors."""

    def read(self, reader: Reader) -> np.ndarray:
        """Returns the weight, given a function that reads a foreign tensor by name."""

    def write(self, weight: np.ndarray, tensors: Tensors) -> None:
        """Inverts `read` into `tensors`, where several weights may each fill part of a tensor."""


@dataclass(frozen=True)
class Rename:
    name: str

    def sources(self) -> list[str]:
        return [self.name]

    def shape(self, shapes: Shapes) -> list[int]:
        return list(shapes[self.name])

    def read(self, reader: Reader) -> np.ndarray:
        return reader(self.name)

    def write(self, weight: np.ndarray, tensors: Tensors) -> None:
        tensors[self.name] = np.ascontiguousarray(weight)


@dataclass(frozen=True)
class Transpose:
    inner: Transform

    def sources(self) -> list[str]:
        return self.inner.sources()

    def shape(self, shapes: Shapes) -> list[int]:
        return self.inner.shape(shapes)[::-1]

    def read(self, reader: Reader) -> np.ndarray:
        return self.inner.read(reader).T

    def write(self, weight: np.ndarray, tensors: Tensors) -> None:
        self.inner.write(weight.T, tensors)


@dataclass(frozen=True)
class Concat:
    """Joins shards along the first axis. `rows` gives each shard's name and number of rows."""

    rows: Mapping[str, int]

    def sources(self) -> list[str]:
        return list(self.rows)

    def shape(self, shapes: Shapes) -> list[int]:
        return [sum(self.rows.values()), *shapes[self.sources()[0]][1:]]

    def read(self, reader: Reader) -> np.ndarray:
        return np.concatenate([reader(name) for name in self.rows])

    def write(self, weight: np.ndarray, tensors: Tensors) -> None:
        for name, rows in self.rows.items():
            tensors[name] = np.ascontiguousarray(weight[:rows])
            weight = weight[rows:]


@dataclass(frozen=True)
class PermuteRows:
    """Reorders a table's rows. `moves` maps each of our rows that moves to the foreign row."""

    inner: Transform
    moves: Mapping[int, int]

    @classmethod
    def of(cls, inner: Transform, file_ids: Sequence[int] | None) -> Transform:
        """Returns `inner` with its rows in the order of a vocabulary that has these `file_ids`."""
        order = () if file_ids is None else file_ids
        moves = {ours: int(theirs) for ours, theirs in enumerate(order) if ours != theirs}
        return cls(inner, moves) if moves else inner

    def sources(self) -> list[str]:
        return self.inner.sources()

    def shape(self, shapes: Shapes) -> list[int]:
        return self.inner.shape(shapes)

    def read(self, reader: Reader) -> np.ndarray:
        return _move_rows(self.inner.read(reader), list(self.moves.values()), list(self.moves))

    def write(self, weight: np.ndarray, tensors: Tensors) -> None:
        self.inner.write(_move_rows(weight, list(self.moves), list(self.moves.values())), tensors)


def _move_rows(table: np.ndarray, origins: list[int], destinations: list[int]) -> np.ndarray:
    moved = table.copy()
    moved[destinations] = table[origins]
    return moved


@dataclass(frozen=True)
class Squeeze:
    """Reads a vector that is stored as a matrix of one row."""

    inner: Transform

    def sources(self) -> list[str]:
        return self.inner.sources()

    def shape(self, shapes: Shapes) -> list[int]:
        return self.inner.shape(shapes)[1:]

    def read(self, reader: Reader) -> np.ndarray:
        return self.inner.read(reader)[0]

    def write(self, weight: np.ndarray, tensors: Tensors) -> None:
        self.inner.write(weight[None], tensors)
