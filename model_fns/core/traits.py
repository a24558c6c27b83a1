"""What a task may ask of the training step, beyond its weights and its `measure` method."""

import abc
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from seqsmith.data.traits import HasDataTraits
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.weights import ExternalWeights


class ScopedAdam(NamedTuple):
    """Asks for a separate Adam optimizer for the weights under `scope`."""

    scope: str
    learning_rate: float


@dataclass(frozen=True, kw_only=True)
class StepTraits:
    """Lists what a step does for a task besides the update. A user's task has the defaults.

    Attributes:
        external_weights: Weights that `measure` reads besides its own, such as a teacher's.
        carried_shapes: The shape, for one row, of each float32 state that passes from step to
            step, without a gradient. `measure` finds it in its batch under `CARRIED + name`, and
            stores the next value in `ForwardPass.carried[name]`.
        weight_limits: The range to which each of these weights is clamped after an update.
        second_optimizer: Trains some of the weights in place of the main optimizer.
        optional_scopes: Heads that are newly initialised if the checkpoint does not have them.
        token_features: The features whose non-zero entries count as tokens in the logs. By
            default, all padded features do.
        tpu_refusal: Why the task cannot run on a TPU, or None if it can.
    """

    external_weights: ExternalWeights | None = None
    carried_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    weight_limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    second_optimizer: ScopedAdam | None = None
    optional_scopes: tuple[str, ...] = ()
    token_features: tuple[str, ...] = ()
    tpu_refusal: str | None = None


class TaskWithTraits(Task, HasDataTraits):
    """Adds the traits to Seqsmith's own tasks, and so keeps them out of the public `Task`."""

    @abc.abstractmethod
    def step_traits(self) -> StepTraits: ...


def step_traits_of(task: Task) -> StepTraits:
    return task.step_traits() if isinstance(task, TaskWithTraits) else StepTraits()
