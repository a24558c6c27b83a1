"""The evaluations of a run. The best checkpoint and the early stop follow from them alone."""

import math
import re
from collections.abc import Sequence
from typing import Any

from seqsmith.pipeline.config.sections import EvalConfig

Evaluation = dict[str, Any]
_LOWER_IS_BETTER = re.compile(
    r"loss|perplexity|bits_per|error|_rate$"
    r"|(?<![a-z])(bits|ppl|nll|mae|mape|r?mse|[wc]er|err|distance|absolute|squared)(?![a-z])",
    re.IGNORECASE,
)
# The rest of such a name is a label, which may be any word.
_OF_ONE_CLASS = re.compile(r"(precision|recall|f1)/")


def higher_by_name(metric: str) -> bool:
    """Returns whether the name suggests that higher is better. It is so for built-in metrics."""
    return bool(_OF_ONE_CLASS.match(metric)) or not _LOWER_IS_BETTER.search(metric)


def of_trained_steps(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Leaves out the evaluation at step 0, which has no checkpoint and is only for comparison."""
    return [evaluation for evaluation in evaluations if evaluation["step"] > 0]


def best(evaluations: Sequence[Evaluation], config: EvalConfig) -> Evaluation | None:
    """Returns the earliest of the best evaluations, among those with a finite metric."""
    higher = config.higher_is_better
    if higher is None:
        higher = higher_by_name(config.metric)
    scored = [e for e in of_trained_steps(evaluations) if e.get(config.metric) is not None]
    finite = [e for e in scored if math.isfinite(e[config.metric])]
    choose = max if higher else min
    return choose(finite, key=lambda e: e[config.metric], default=None)


def out_of_patience(evaluations: Sequence[Evaluation], config: EvalConfig) -> bool:
    """Returns whether `config.patience` evaluations have followed the best one."""
    leader = best(evaluations, config)
    since = sum(leader is None or e["step"] > leader["step"] for e in of_trained_steps(evaluations))
    return config.patience is not None and since >= config.patience
