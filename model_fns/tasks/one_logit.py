"""Lets a classifier keep a head with one output, such as a reranker's, as a logit.

The head keeps the name `regressor`. Its sigmoid is the probability of the second class.
"""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from seqsmith.data.settings import Settings
from seqsmith.model_fns.tasks.labels import HeadsConfig

log = logging.getLogger(__name__)

_LABELS = ("0", "1")
# Labels whose sorted order surely puts the positive class second.
_NO_AND_YES = (_LABELS, ("-1", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"))


def one_logit_defaults(
    stored: Mapping[str, Any], weights: Collection[str], given: Mapping[str, Any]
) -> Settings:
    """Returns the settings that read a checkpoint's only output as a logit, if it can be one."""
    has_one_output = "regressor/bias" in weights and "classifier/bias" not in weights
    # A head that Seqsmith has scaled to its targets predicts in their units.
    is_unscaled = (stored.get("heads.value_mean"), stored.get("heads.value_scale")) == (0, 1)
    if not (has_one_output and is_unscaled) or stored.get("heads.one_logit"):
        return {}
    labels = given.get("heads.labels") or _LABELS
    if len(labels) != 2 or given.get("heads.regression_column"):
        return {}
    if not given.get("heads.one_logit", True):
        return {}
    return {"heads.one_logit": True, "heads.labels": _LABELS}


def one_logit_for_run(heads: HeadsConfig, labels: tuple[str, ...]) -> Settings:
    """Returns the setting that drops the single logit, if a new run with `labels` cannot use it."""
    if len(labels) != 2 or heads.regression_column:
        return {"heads.one_logit": False}
    is_certain = labels == heads.labels or tuple(map(str.casefold, labels)) in _NO_AND_YES
    log.log(
        logging.INFO if is_certain else logging.WARNING,
        "The head has one logit, which is trained under a sigmoid loss. A high value means %r.%s",
        labels[1],
        "" if is_certain else " For the opposite, list the classes the other way in heads.labels.",
    )
    return {}
