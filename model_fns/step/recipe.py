"""Defines the settings of a step."""

from dataclasses import dataclass

from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.lora import Adaptation
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.optimizers.config import OptimizerConfig

PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Holds a step's settings, apart from its task. `optimizer` has its defaults filled in."""

    optimizer: OptimizerConfig
    train_steps: int | None = None
    seed: int = 0
    precision: str = "float32"
    eval_precision: str = "float32"
    micro_batch_size: int | None = None
    recompute: bool = False
    on_tpu: bool = False
    converted_to: str | None = None
    adaptation: Adaptation | None = None


def require_device(task: Task, recipe: Recipe) -> None:
    if recipe.on_tpu and (reason := step_traits_of(task).tpu_refusal):
        raise InputError(f"This cannot run on a TPU: {reason}.")
