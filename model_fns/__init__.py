"""Tasks, networks, and the factory that turns a task into an Estimator `model_fn`."""

import importlib
from typing import TYPE_CHECKING, Any

from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.warm_start import get_assignment_map_from_checkpoint

if TYPE_CHECKING:
    from seqsmith.model_fns.estimator import load_estimator
    from seqsmith.model_fns.factory import make_model_fn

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
_MODULE_OF = {"load_estimator": "estimator", "make_model_fn": "factory"}


def __getattr__(name: str) -> Any:
    # These names need TensorFlow, so each is imported on first use.
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
