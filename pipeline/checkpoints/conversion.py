"""Converting a foreign checkpoint, once, by a table from our weights' names to transforms."""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from seqsmith.data import files, notes, storage
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.heads import all_head_weights
from seqsmith.model_fns.networks.layout import PER_TOKEN_WEIGHTS, transformer_weights
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from seqsmith.pipeline.checkpoints.transforms import (
    PermuteRows,
    Reader,
    Rename,
    Tensors,
    Transform,
    Transpose,
)
from seqsmith.pipeline.config.parsing import section_of

log = logging.getLogger(__name__)

_CONVERSION_VERSION = 2
Answer = TypeVar("Answer")
Table = Mapping[str, Transform]


@dataclass(frozen=True)
class Store:
    """A foreign checkpoint's tensors. `fingerprints` returns digests of their content."""

    location: str
    shapes: Shapes
    read: Reader
    fingerprints: Callable[[], list[str]]
    step: Callable[[], int | None] = lambda: 0

    def shape(self, name: str, rank: int = 2) -> list[int]:
        """Returns a tensor's shape, and refuses a checkpoint that lacks that tensor."""
        if len(self.shapes.get(name, ())) != rank:
            raise InputError(f"{self.location} lacks {name}, so its network is not one we know.")
        return list(self.shapes[name])

    def remembered(self, question: object, work_out: Callable[[], Answer]) -> Answer:
        """Returns an answer that needs tensors to be read. Each question is worked out once."""
        return notes.remembered([question, self.fingerprints()], work_out)

    def are_equal(self, one: str, other: str) -> bool:
        return one == other or self.remembered(
            ["equal", one, other], lambda: np.array_equal(self.read(one), self.read(other))
        )

    def count_layers(self, pattern: str) -> int:
        """Returns how many different layer numbers the pattern's group finds in the names."""
        return len({match[1] for name in self.shapes if (match := re.search(pattern, name))})


@dataclass(frozen=True)
class Naming:
    """How a format stores our weights, whose names are in model_fns/networks/layout.py.

    Attributes:
        rules: (regex, replacement) pairs, applied in order to our name to give the format's.
        transposed: A regex for those of our names that the format stores transposed.
        exact: The transforms, by our name, of the weights that the rules do not describe.
        heads: The format's name of each weight of the heads that this checkpoint has. If it is
            None, the rules name the heads of an encoder.
        aliases: The name in this checkpoint of each tensor that has not its usual name.
        file_ids: The vocabulary's `file_ids`, which order the weights with a row for each token.
    """

    rules: Sequence[tuple[str, str]]
    transposed: str | None = None
    exact: Table = field(default_factory=dict)
    heads: Mapping[str, str] | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    file_ids: Sequence[int] | None = None

    def transform(self, name: str) -> Transform:
        transform = self.exact.get(name)
        if transform is None:
            transform = Rename(self._foreign_name(name))
            if self.transposed and re.search(self.transposed, name):
                transform = Transpose(transform)
        return PermuteRows.of(transform, self.file_ids) if name in PER_TOKEN_WEIGHTS else transform

    def _foreign_name(self, name: str) -> str:
        if self.heads and name in self.heads:
            name = self.heads[name]
        else:
            for pattern, replacement in self.rules:
                name = re.sub(pattern, replacement, name)
        return self.aliases.get(name, name)

    def export(self, weights: Tensors) -> Tensors:
        """Returns our weights as the format stores them."""
        tensors: Tensors = {}
        for name, weight in weights.items():
            self.transform(name).write(weight, tensors)
        return tensors


def conversion_table(shapes: Shapes, naming: Naming, settings: Settings) -> Table:
    """Returns the transform of each weight of the network that the foreign tensors supply."""
    # The names do not depend on the number of heads, which may be unknown.
    model = section_of(ModelConfig, settings | {"model.num_heads": 1})
    heads = list(naming.heads or ())
    if naming.heads is None and not model.num_decoder_layers:
        heads = list(all_head_weights(model, 2))
    table = {}
    for name in [*transformer_weights(model), *heads]:
        transform = naming.transform(name)
        if all(source in shapes for source in transform.sources()):
            table[name] = transform
    # The other tensors keep their names, so that the warm start reports them as unused.
    used = {source for transform in table.values() for source in transform.sources()}
    return {name: Rename(name) for name in shapes if name not in used} | table


def convert(store: Store, table: Table) -> str:
    """Returns the prefix of the converted checkpoint in the cache, which it writes if absent."""
    identity = repr([_CONVERSION_VERSION, table, store.fingerprints()])
    key = hashlib.sha256(identity.encode()).hexdigest()[:32]
    prefix = os.path.join(files.cache_root(), "converted", key, "model.ckpt")
    if not storage.exists(f"{prefix}.index"):
        log.info("Converting the weights. This is done once.")
        tensors = {"global_step": np.asarray(store.step() or 0, np.int64)}
        for name, transform in table.items():
            tensors[name] = np.asarray(transform.read(store.read), np.float32, order="C")
        write_tensors(prefix, tensors)
    return prefix
