"""The evaluations of a run. The best checkpoint and the early stop follow from them alone."""

import math
import re
from collections.abc import Sequence
from typing import Any

from seqsmith.pipeline.config.sections import EvalConfig

Evaluation = dict[str, Any]
_LOWER_IS_BETTER = re.compile("loss|perplexity|bits_per|error|_rate$")


def best(evaluations: Sequence[Evaluation], config: EvalConfig) -> Evaluation | None:
    """Returns the earliest of the best evaluations, among those with a finite metric."""
    higher = config.higher_is_better
    if higher is None:
        higher = not _LOWER_IS_BETTER.search(config.metric)
    scored = [e for e in evaluations if e.get(config.metric) is not None]
    finite = [e for e in scored if math.isfinite(e[config.metric])]
    choose = max if higher else min
    return choose(finite, key=lambda e: e[config.metric], default=None)


def out_of_patience(evaluations: Sequence[Evaluation], config: EvalConfig) -> bool:
    """Returns whether `config.patience` evaluations have followed the best one."""
    leader = best(evaluations, config)
    since = sum(leader is None or e["step"] > leader["step"] for e in evaluations)
    return config.patience is not None and since >= config.patience
