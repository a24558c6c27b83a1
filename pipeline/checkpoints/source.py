"""The description of an opened checkpoint, whatever its format."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.adapted import AdaptedCheckpoint
from seqsmith.pipeline.checkpoints.onnx_export import OnnxExport


@dataclass(frozen=True, kw_only=True)
class Source:
    """Weights in Seqsmith's names, and what is known about their model.

    Attributes:
        location: The prefix or folder that was opened.
        shapes: The weights' shapes, which are known without reading a weight.
        settings: Its network, vocabulary, lengths and decoding; empty if nothing is known.
        task: The task that it was trained for, if it says.
        owns_vocabulary: Whether `vocab.file` is surely its own, and not just found nearby.
        fingerprint: The digest of the vocabulary that it was trained with, if it says.
        architecture: The class that transformers saved it from, if it says.
        additions: Tensors that take part in its network, but have no place in ours.
        task_defaults: By task, returns further settings that it gives for that task alone.
        original: The same weights under the file's own names, if these are converted.
        convert: Returns the prefix of a copy in the cache, if `location` cannot be read as it is.
        export: The ONNX model that holds the weights, if they are in one.
        adapted: The two checkpoints that hold the weights, if they are a LoRA run's.
        has_new_tokens: Whether its tables have been given rows for tokens that it never saw.
        peft_base: The folder or hub name of the base model, if `location` is a PEFT adapter.
    """

    format: str
    location: str
    shapes: Shapes
    settings: Settings = field(default_factory=dict)
    task: str | None = None
    owns_vocabulary: bool = False
    fingerprint: str | None = None
    architecture: str | None = None
    additions: Collection[str] = ()
    task_defaults: Mapping[str, Callable[[], Settings]] = field(default_factory=dict)
    original: "Source | None" = None
    convert: Callable[[], str] | None = None
    export: OnnxExport | None = None
    adapted: AdaptedCheckpoint | None = None
    has_new_tokens: bool = False
    peft_base: str | None = None

    @functools.cached_property
    def checkpoint(self) -> str:
        """Returns the prefix of a TensorFlow checkpoint, and converts the weights if need be."""
        return self.convert() if self.convert else self.location

    def require_no_additions(self, unused: Iterable[str]) -> None:
        """Refuses to leave out a tensor, such as an adapter's, on which the outputs depend."""
        if dropped := sorted(set(unused) & set(self.additions)):
            more = f" and {len(dropped) - 1} more" if dropped[1:] else ""
            raise InputError(
                f"{self.location} has tensors that change its outputs, and that Seqsmith's network "
                f"has no place for: {dropped[0]}{more}. If they are an adapter or the scales of "
                "quantised weights, merge them into the weights and save the model again."
            )
