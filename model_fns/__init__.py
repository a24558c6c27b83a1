"""Tasks, networks, and the factory that turns a task into an Estimator `model_fn`."""

from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.estimator import load_estimator
from seqsmith.model_fns.factory import make_model_fn
from seqsmith.model_fns.warm_start import get_assignment_map_from_checkpoint

__all__ = [
    "Context",
    "Loss",
    "Mean",
    "Task",
    "Weight",
    "get_assignment_map_from_checkpoint",
    "load_estimator",
    "make_model_fn",
]
