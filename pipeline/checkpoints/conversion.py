"""A foreign checkpoint as a table from our names to its tensors, converted once and cached."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.heads import every_head
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.checkpoints.tensors import (
    checkpoint_fingerprint,
    read_tensors,
    stored_step,
    write_tensors,
)
from seqsmith.pipeline.config.parsing import section_of

log = logging.getLogger(__name__)

_CONVERSION_VERSION = 2
Rules = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Naming:
    """How a format stores our weights.

    Attributes:
        rules: (pattern, replacement), applied in order to one of our names.
        transposed: A pattern for those of our names whose tensors it stores transposed.
        exact: Names that no rule gives.
    """

    rules: Rules
    transposed: str | None = None
    exact: Mapping[str, str] = field(default_factory=dict)

    def theirs(self, name: str) -> str:
        if name in self.exact:
            return self.exact[name]
        for pattern, replacement in self.rules:
            name = re.sub(pattern, replacement, name)
        return name

    def transposes(self, name: str) -> bool:
        return bool(self.transposed and re.search(self.transposed, name))

    def stored(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            self.theirs(name): np.ascontiguousarray(x.T if self.transposes(name) else x)
            for name, x in weights.items()
        }


@dataclass(frozen=True)
class Store:
    """A foreign checkpoint's tensors. `identify` tells it apart from any with other content."""

    location: str
    shapes: Shapes
    read: Callable[[str], np.ndarray]
    identify: Callable[[], list[str]]
    step: Callable[[], int | None] = lambda: 0

    @classmethod
    def of_checkpoint(cls, prefix: str, shapes: Shapes) -> "Store":
        return cls(
            prefix,
            shapes,
            read=lambda name: dict(read_tensors(prefix, [name]))[name],
            identify=lambda: [checkpoint_fingerprint(prefix)],
            step=lambda: stored_step(prefix),
        )

    def shape(self, name: str, rank: int = 2) -> list[int]:
        """Of a tensor that the format cannot do without."""
        if len(self.shapes.get(name, ())) != rank:
            raise InputError(f"{self.location} lacks {name}, so its network is not one we know.")
        return list(self.shapes[name])

    def count(self, pattern: str) -> int:
        """How many different layer numbers the pattern's group finds in the names."""
        return len({match[1] for name in self.shapes if (match := re.search(pattern, name))})

    def parts(self, name: str) -> list[str]:
        """The tensor; or its shards NAME_0, NAME_1, ..., which are joined along the first axis."""
        shards: list[str] = []
        while (shard := f"{name}_{len(shards)}") in self.shapes:
            shards.append(shard)
        return [name] if name in self.shapes else shards


class _Entry(NamedTuple):
    parts: list[str]
    transposed: bool


def translated(
    format: str, store: Store, naming: Naming, settings: Settings, *, owns_vocabulary: bool
) -> Source:
    """Tensors that the network of `settings` does not use keep their names, to be reported."""
    # The names do not depend on the number of heads, which may be unknown.
    model = section_of(ModelConfig, settings | {"model.num_heads": 1})
    heads = {} if model.num_decoder_layers else every_head(model, 2)
    table = {
        name: _Entry(parts, naming.transposes(name))
        for name in transformer_weights(model) | heads
        if (parts := store.parts(naming.theirs(name)))
    }
    used = {part for entry in table.values() for part in entry.parts}
    table = {name: _Entry([name], False) for name in store.shapes if name not in used} | table

    shapes = {}
    for name, (parts, transposed) in table.items():
        shape = list(store.shapes[parts[0]])
        if len(parts) > 1:
            shape[0] = sum(store.shapes[part][0] for part in parts)
        shapes[name] = shape[::-1] if transposed else shape
    return Source(
        format=format,
        location=store.location,
        shapes=shapes,
        settings=_of_heads(shapes) | settings,
        owns_vocabulary=owns_vocabulary,
        convert=lambda: _converted(store, table),
    )


def _of_heads(shapes: Shapes) -> Settings:
    settings: Settings = {}
    if "classifier/bias" in shapes:
        settings["heads.labels"] = tuple(map(str, range(shapes["classifier/bias"][0])))
    if "regressor/bias" in shapes:
        settings |= {"heads.value_mean": 0.0, "heads.value_scale": 1.0}
    return settings | ({"masking.next_sentence": True} if "next_sentence/bias" in shapes else {})


def _converted(store: Store, table: dict[str, _Entry]) -> str:
    identity = json.dumps([_CONVERSION_VERSION, table, store.identify()])
    key = hashlib.sha256(identity.encode()).hexdigest()[:32]
    prefix = os.path.join(files.cache_root(), "converted", key, "model.ckpt")
    if not tf.io.gfile.exists(f"{prefix}.index"):
        log.info("Converting the weights. This is done once.")
        tensors = {"global_step": np.asarray(store.step() or 0, np.int64)}
        for name, (parts, transposed) in table.items():
            value = np.concatenate([*map(store.read, parts)]) if parts[1:] else store.read(parts[0])
            tensors[name] = np.asarray(value.T if transposed else value, np.float32, order="C")
        write_tensors(prefix, tensors)
    return prefix
