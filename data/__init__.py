"""Reads data files, encodes their rows as token ids, and batches them."""

import importlib
from typing import TYPE_CHECKING, Any

from seqsmith.data.errors import InputError
from seqsmith.data.features import Feature
from seqsmith.data.row import Row

if TYPE_CHECKING:
    from seqsmith.data.batches import make_input_fn

__all__ = ["Feature", "InputError", "Row", "make_input_fn"]
_MODULE_OF = {"make_input_fn": "batches"}


def __getattr__(name: str) -> Any:
    # These names need TensorFlow, so each is imported on first use.
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
