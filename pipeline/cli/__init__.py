"""Provides the `seqsmith` command. Importing this package does not import TensorFlow."""

from seqsmith.pipeline.cli.entry import main

__all__ = ["main"]
