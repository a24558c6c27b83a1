"""The heads of transformers' models: which one a folder has, and what its config says of it."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.model_fns.tasks.classes import normalized_label
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.transforms import Tensors
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.config.sections import Config

TEXT_HEADS = ("classifier", "regressor", "multi_label")
"""Our heads that are each a model for sequence classification in transformers."""
TEXT_CLASS = "ForSequenceClassification"
CLASS_SUFFIXES = dict.fromkeys(TEXT_HEADS, TEXT_CLASS) | {
    "tagger": "ForTokenClassification",
    "answer": "ForQuestionAnswering",
}
"""How the name of transformers' class ends, for each head that is the last layer of a model."""
_MULTI_LABEL = "multi_label_classification"


class Head(NamedTuple):
    """The `scope` of a model's last layer, if we can read it, and the settings that it needs."""

    scope: str | None
    settings: Settings


def read_text_head(config: Companions, outputs: int) -> Head:
    """Returns the head of a model for sequence classification that has this many outputs."""
    if outputs == 1:
        return Head("regressor", {})
    # No task predicts several numbers, and a softmax over them would be silently wrong.
    scopes = {
        "single_label_classification": "classifier",
        _MULTI_LABEL: "multi_label",
        "regression": None,
    }
    scope = config.choose("problem_type", scopes, "classifier")
    return Head(scope, read_labels(config, outputs) if scope else {})


def read_labels(config: Companions, count: int) -> Settings:
    """Returns the names of a head's outputs. One that the config leaves out is its number."""
    names = config.get("id2label")
    names = names if isinstance(names, dict) else {}
    labels = [str(names.get(str(n), n)) for n in range(count)]
    # transformers lets outputs share a name, as unused ones often do, but our results are by name.
    uses = collections.Counter(map(normalized_label, labels))
    distinct = [x if uses[normalized_label(x)] == 1 else f"{x}_{n}" for n, x in enumerate(labels)]
    return parse_settings({"heads.labels": distinct})


def linear_names(layers: Mapping[str, str]) -> dict[str, str]:
    """Returns transformers' name for each weight, given its name for each of our linear layers."""
    names = {f"{ours}/kernel": f"{theirs}.weight" for ours, theirs in layers.items()}
    return names | {f"{ours}/bias": f"{theirs}.bias" for ours, theirs in layers.items()}


def last_layer(family: str, weights: Tensors) -> str | None:
    """Returns the scope of the head that decides an exported model's class, if it has one."""
    found = [scope for scope in CLASS_SUFFIXES if f"{scope}/bias" in weights]
    if len(found) > 1:
        raise InputError(
            f"transformers' {family} has one head, and this model has a {' and a '.join(found)}. "
            "Export a SavedModel instead."
        )
    return found[0] if found else None


def require_pooling(family: str, found: tuple[str, str], required: tuple[str, str]) -> None:
    """Refuses a text's head unless it has the `required` pooling and pooler activation."""
    for key, value, wanted in zip(("pooling", "pooler_activation"), found, required, strict=True):
        if value != wanted:
            raise InputError(
                f"transformers' {family} has one head, with heads.{key}={wanted}, and this "
                f"model's is {value}. Export a SavedModel instead."
            )


def label_values(config: Config, scope: str | None) -> dict[str, Any]:
    """Returns the keys of config.json that describe the outputs of the head `scope`."""
    if scope in (None, "answer"):
        return {}
    labels = config.heads.labels
    if scope == "regressor":
        labels = labels[1:] if config.heads.one_logit else ("value",)
    values: dict[str, Any] = {"id2label": dict(enumerate(labels))}
    values["label2id"] = {label: number for number, label in enumerate(labels)}
    return values | ({"problem_type": _MULTI_LABEL} if scope == "multi_label" else {})


def in_target_units(config: Config, weights: Tensors) -> Tensors:
    """Returns the weights, with the scale and mean of a regression head folded into it."""
    heads = config.heads
    if "regressor/bias" not in weights:
        return weights
    scale, mean = np.float32(heads.value_scale or 1), np.float32(heads.value_mean or 0)
    return weights | {
        "regressor/kernel": weights["regressor/kernel"] * scale,
        "regressor/bias": weights["regressor/bias"] * scale + mean,
    }
