"""The settings of the optimizer and its schedule."""

import dataclasses
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

DEFAULT_RATES = {
    "adafactor": 1e-3,
    "adafactor_t5": 1e-3,
    "adafactor_unscaled": 1e-3,
    "adam_weight_decay": 5e-5,
    "adam": 1e-4,
    "sgd": 1e-2,
}
SCHEDULES = ("constant", "pegasus", "bigbird", "inverse_sqrt", "linear", "cosine")
# These schedules divide the rate by the step's square root, so they need larger defaults.
_SCHEDULE_RATES = {"inverse_sqrt": 1.0, "bigbird": 0.32}
_UPSTREAM_WARMUP_STEPS = 10_000


def _setting(default: Any, doc: str) -> Any:
    return field(default=default, metadata={"doc": doc})


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """The update rule, its learning-rate schedule, clipping and freezing."""

    name: str = _setting("adafactor", f"One of {', '.join(DEFAULT_RATES)}.")
    learning_rate: float | None = _setting(None, "The base rate. The default suits the optimizer.")
    schedule: str = _setting("constant", f"One of {', '.join(SCHEDULES)}.")
    warmup_steps: int | None = _setting(None, "The default depends on the schedule.")
    hidden_size: int | None = _setting(None, "D in the bigbird schedule. Default: the model's.")
    clip_norm: float | None = _setting(None, "Largest global norm of the gradient.")
    clip_value: float | None = _setting(None, "Largest magnitude of one gradient element.")
    freeze: tuple[str, ...] = _setting((), "Regular expressions for variables that do not train.")
    momentum: float = _setting(0.0, "Adafactor's beta1.")
    min_dim_size_to_factor: int | None = _setting(None, "Adafactor factors no smaller matrix.")
    beta1: float = _setting(0.9, "Decay of Adam's first moment.")
    beta2: float = _setting(0.999, "Decay of Adam's second moment.")
    epsilon: float = _setting(1e-6, "Added to the root of Adam's second moment.")
    weight_decay: float = _setting(0.01, "For adam_weight_decay; norms and biases are exempt.")
    bias_correction: bool = _setting(False, "For adam_weight_decay; BERT has none.")

    def __post_init__(self) -> None:
        # BigBird's spellings are accepted too: Adafactor, AdamWeightDecay, SGD.
        spellings = {name.replace("_", ""): name for name in DEFAULT_RATES}
        name = spellings.get(re.sub("[-_]", "", self.name.lower()))
        if name is None:
            raise ValueError(f"Unknown optimizer {self.name!r}: use {', '.join(DEFAULT_RATES)}.")
        object.__setattr__(self, "name", name)
        if self.schedule not in SCHEDULES:
            raise ValueError(f"Unknown schedule {self.schedule!r}: use {', '.join(SCHEDULES)}.")
        for key in ("hidden_size", "clip_norm", "clip_value", "epsilon"):
            self._require(key, lambda value: 0 < value < math.inf, "above 0")
        for key in ("learning_rate", "warmup_steps", "weight_decay", "min_dim_size_to_factor"):
            self._require(key, lambda value: 0 <= value < math.inf, "0 or more")
        for key in ("momentum", "beta1", "beta2"):
            self._require(key, lambda value: 0 <= value < 1, "at least 0 and below 1")
        if isinstance(self.freeze, str):
            object.__setattr__(self, "freeze", (self.freeze,))
        for pattern in self.freeze:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(
                    f"optimizer.freeze: {pattern!r} is not a regular expression ({error})."
                ) from None

    def _require(self, key: str, is_valid: Callable[[float], bool], expected: str) -> None:
        value = getattr(self, key)
        if value is not None and not is_valid(value):
            raise ValueError(f"optimizer.{key} is {value}, but must be {expected}.")


def with_defaults(
    config: OptimizerConfig, *, train_steps: int | None, warm_started: bool
) -> OptimizerConfig:
    """Fills in the rate and the warm-up, and checks that the schedule has what it needs."""
    decays_to_zero = config.schedule in ("linear", "cosine")
    if decays_to_zero and train_steps is None:
        raise ValueError(f"The {config.schedule} schedule ends at the last step: give train_steps.")
    if config.schedule == "bigbird" and config.hidden_size is None:
        raise ValueError("The bigbird schedule divides by a root of optimizer.hidden_size: set it.")
    rate, warmup = config.learning_rate, config.warmup_steps
    if rate is None:
        rate = _SCHEDULE_RATES.get(config.schedule, DEFAULT_RATES[config.name])
    if warmup is None:
        if decays_to_zero:
            warmup = (train_steps or 0) // 10
        elif config.schedule == "constant" or (config.schedule == "pegasus" and not warm_started):
            warmup = 0
        else:
            warmup = _UPSTREAM_WARMUP_STEPS
    return dataclasses.replace(config, learning_rate=rate, warmup_steps=warmup)
