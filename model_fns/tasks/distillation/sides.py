"""The student or the teacher, as the losses that look inside a Transformer see it."""

from __future__ import annotations

from typing import NamedTuple

from seqsmith.model_fns.core.context import Context, StackRecord, forward_pass
from seqsmith.model_fns.networks.config import ModelConfig


class Side(NamedTuple):
    """Holds a model's settings, and the context in which it has just read a batch."""

    context: Context
    model: ModelConfig

    def record(self, stack: str) -> StackRecord:
        """Returns what the stack "encoder" or "decoder" computed."""
        return forward_pass(self.context).stacks[stack]
