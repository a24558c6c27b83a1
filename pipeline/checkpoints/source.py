"""The description of an opened checkpoint, whatever its format."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from seqsmith.data.settings import Settings
from seqsmith.model_fns.warm_start import Shapes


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
        convert: Returns the prefix of a copy in the cache, if `location` cannot be read as it is.
    """

    format: str
    location: str
    shapes: Shapes
    settings: Settings = field(default_factory=dict)
    task: str | None = None
    owns_vocabulary: bool = False
    fingerprint: str | None = None
    convert: Callable[[], str] | None = None

    @functools.cached_property
    def checkpoint(self) -> str:
        """Returns the prefix of a TensorFlow checkpoint, and converts the weights if need be."""
        return self.convert() if self.convert else self.location
