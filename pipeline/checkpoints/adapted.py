"""Reads a LoRA run's checkpoint as a whole model, with each adapter merged into its kernel."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.lora import LoraConfig, factor_names, is_factor
from seqsmith.model_fns.warm_start import all_shapes
from seqsmith.pipeline.checkpoints import tensors
from seqsmith.pipeline.checkpoints.model_dir import Manifest, ModelDir
from seqsmith.pipeline.config.parsing import section_of

log = logging.getLogger(__name__)

BASE_FINGERPRINT = "lora.base"
"""The key, among a manifest's fingerprints, of the base checkpoint's."""


def merge(kernel: np.ndarray, left: np.ndarray, right: np.ndarray, scale: float) -> np.ndarray:
    """Returns kernel + scale * left @ right in float32."""
    # In float64, the order in which a machine's BLAS sums does not show in the result.
    update = (scale * left.astype(np.float64)) @ right.astype(np.float64)
    return (kernel + update).astype(np.float32)


@dataclass(frozen=True)
class AdaptedCheckpoint:
    """Joins a checkpoint of what a LoRA run trains with the checkpoint of what it froze."""

    prefix: str
    base: str
    config: LoraConfig

    @classmethod
    def open(cls, prefix: str, manifest: Manifest) -> "AdaptedCheckpoint | None":
        """Returns None unless the model directory is a LoRA run's. Refuses one without its base."""
        if not manifest.uses_lora:
            return None
        folder = ModelDir(os.path.dirname(prefix))
        base = folder.base_checkpoint
        fix = f"Copy the whole model directory, with its folder {os.path.dirname(base)}."
        if not storage.exists(f"{base}.index"):
            raise InputError(f"{folder.path} holds LoRA adapters, but not their base model. {fix}")
        if tensors.checkpoint_fingerprint(base) != manifest.fingerprints.get(BASE_FINGERPRINT):
            raise InputError(f"{base} is not the base model of these LoRA adapters. {fix}")
        return cls(prefix, base, section_of(LoraConfig, manifest.settings))

    def shapes(self) -> dict[str, list[int]]:
        """Returns the shape of each weight of the merged model."""
        shapes = tensors.weight_shapes(self.base) | tensors.weight_shapes(self.prefix)
        return {name: shapes[name] for name in sorted(shapes) if not is_factor(name)}

    def fingerprint(self) -> str:
        """Returns a digest of the merged weights, without reading one."""
        parts = [*map(tensors.checkpoint_fingerprint, (self.prefix, self.base)), self.config.scale]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def require_intact(self) -> None:
        tensors.require_intact(self.prefix)
        tensors.require_intact(self.base)

    def trained(self) -> dict[str, np.ndarray]:
        """Returns the adapters, and the weights that were trained in full."""
        return dict(tensors.read_tensors(self.prefix, tensors.weight_shapes(self.prefix)))

    def unmerged(self) -> dict[str, np.ndarray]:
        """Returns the model's weights as they would be without the adapters."""
        frozen = dict(tensors.read_tensors(self.base, tensors.weight_shapes(self.base)))
        return frozen | {name: x for name, x in self.trained().items() if not is_factor(name)}

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yields the named weights of the merged model, one at a time and in any order."""
        trained, frozen, names = self.trained(), all_shapes(self.base), list(names)
        yield from tensors.read_tensors(self.prefix, [x for x in names if x not in frozen])
        for name, value in tensors.read_tensors(self.base, [x for x in names if x in frozen]):
            a, b = factor_names(name)
            if a in trained:
                value = merge(value, trained[a], trained[b], self.config.scale)
            yield name, value

    def merged_checkpoint(self) -> str:
        """Returns the prefix of a plain checkpoint in the cache, which it writes if absent."""
        prefix = os.path.join(files.cache_root(), "converted", self.fingerprint(), "model.ckpt")
        if not storage.exists(f"{prefix}.index"):
            log.info("Merging the adapters into the weights. This is done once.")
            step = tensors.stored_step(self.prefix) or 0
            tensors.stream_weights(prefix, self.read(self.shapes()), step)
        return prefix
