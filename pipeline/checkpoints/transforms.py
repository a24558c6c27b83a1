"""The ways in which one of our weights is made from a foreign checkpoint's tensors, and back."""

from collections.abc import Callable, Mapping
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
