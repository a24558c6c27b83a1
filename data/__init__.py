"""Reads data files, encodes their rows as token ids, and batches them."""

from seqsmith.data.batches import make_input_fn
from seqsmith.data.errors import InputError
from seqsmith.data.features import Feature
from seqsmith.data.row import Row

__all__ = ["Feature", "InputError", "Row", "make_input_fn"]
