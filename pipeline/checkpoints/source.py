"""What any checkpoint comes down to."""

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
        shapes: Known without reading a weight.
        settings: Its network, vocabulary, lengths and decoding; empty if nothing is known.
        task: The task that it was trained for, if it says.
        owns_vocabulary: Whether `vocab.file` is surely its own, and not just found nearby.
        fingerprint: Of the vocabulary that it was trained with, if it says.
        convert: Gives the prefix of a copy in the cache, if `location` cannot be read as it is.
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
        """The prefix of a TensorFlow checkpoint."""
        return self.convert() if self.convert else self.location
