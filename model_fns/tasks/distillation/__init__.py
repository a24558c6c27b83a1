"""Training a student on a teacher's outputs, hidden states and attention."""

from seqsmith.model_fns.tasks.distillation.config import DistillConfig
from seqsmith.model_fns.tasks.distillation.distilled import Distillation

__all__ = ["DistillConfig", "Distillation"]
