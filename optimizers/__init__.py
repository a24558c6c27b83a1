"""Update rules, learning-rate schedules and clipping."""

import importlib
from typing import TYPE_CHECKING, Any

from seqsmith.optimizers.config import OptimizerConfig

if TYPE_CHECKING:
    from seqsmith.optimizers.adafactor import (
        AdafactorOptimizer,
        adafactor_decay_rate_adam,
        adafactor_decay_rate_pow,
    )
    from seqsmith.optimizers.adam import AdamWeightDecayOptimizer
    from seqsmith.optimizers.selector import create_optimizer, get_optimizer

__all__ = [
    "AdafactorOptimizer",
    "AdamWeightDecayOptimizer",
    "OptimizerConfig",
    "adafactor_decay_rate_adam",
    "adafactor_decay_rate_pow",
    "create_optimizer",
    "get_optimizer",
]
_MODULE_OF = {
    "AdafactorOptimizer": "adafactor",
    "adafactor_decay_rate_adam": "adafactor",
    "adafactor_decay_rate_pow": "adafactor",
    "AdamWeightDecayOptimizer": "adam",
    "create_optimizer": "selector",
    "get_optimizer": "selector",
}


def __getattr__(name: str) -> Any:
    # These names need TensorFlow, so each is imported on first use.
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
