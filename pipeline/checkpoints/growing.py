"""Gives a checkpoint's tables rows for the tokens that `vocab.add_tokens` adds."""

import dataclasses
import hashlib
import logging
import os

import numpy as np

from seqsmith.data import files, storage
from seqsmith.model_fns.networks.layout import PER_TOKEN_WEIGHTS
from seqsmith.model_fns.warm_start import checkpoint_shapes
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.checkpoints.tensors import (
    checkpoint_fingerprint,
    read_tensors,
    stored_step,
    write_tensors,
)

log = logging.getLogger(__name__)


def grown_source(source: Source, new_ids: range, rows: int) -> Source:
    """Returns the source with tables of `rows` rows, in which those of `new_ids` are untrained."""
    # A checkpoint may keep its weights in an outer scope, which the warm start drops.
    endings = tuple(f"/{name}" for name in PER_TOKEN_WEIGHTS)
    tables = [name for name in source.shapes if f"/{name}".endswith(endings)]
    shapes = {**source.shapes, **{name: [rows, *source.shapes[name][1:]] for name in tables}}

    def convert() -> str:
        log.warning("The %d new tokens of vocab.add_tokens start untrained.", len(new_ids))
        identity = repr([checkpoint_fingerprint(source.checkpoint), new_ids, rows])
        key = hashlib.sha256(identity.encode()).hexdigest()[:32]
        prefix = os.path.join(files.cache_root(), "converted", key, "model.ckpt")
        if not storage.exists(f"{prefix}.index"):
            tensors = dict(read_tensors(source.checkpoint, checkpoint_shapes(source.checkpoint)))
            tensors |= {name: grow_table(tensors[name], new_ids, rows) for name in tables}
            tensors["global_step"] = np.asarray(stored_step(source.checkpoint) or 0, np.int64)
            write_tensors(prefix, tensors)
        return prefix

    return dataclasses.replace(
        source, shapes=shapes, convert=convert, adapted=None, has_new_tokens=True
    )


def grow_table(table: np.ndarray, new_ids: range, rows: int) -> np.ndarray:
    """Returns [rows, ...] from [old rows, ...]. New rows are drawn to resemble the trained ones.

    Their mean alone would not do for embeddings: a model could not tell two new tokens apart, and
    a short run moves T5's large values too little to change that.
    """
    trained = table[: new_ids.start].astype(np.float32, copy=False)
    grown = np.zeros([rows, *table.shape[1:]], np.float32)
    grown[: len(table)] = table
    fresh = [*new_ids, *range(max(len(table), new_ids.stop), rows)]
    grown[fresh] = trained.mean(0)
    if table.ndim > 1:
        # NumPy promises that this generator's stream never changes.
        noise = np.random.RandomState(new_ids.start).standard_normal(grown[fresh].shape)
        grown[fresh] += noise * trained.std(0)
    return grown
