"""Translates the flags of PEGASUS's train.py and evaluate.py into settings."""

import logging
from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError, nearest
from seqsmith.data.settings import Settings
from seqsmith.pipeline.checkpoints.families.pegasus import KEEPS_NEWLINES, PARAMETERS, SAMPLING
from seqsmith.pipeline.config.parsing import parse_settings

log = logging.getLogger(__name__)

PEGASUS_TRAIN_FLAGS = ("param_overrides", "train_init_checkpoint", "train_warmup_steps")
_SHARED = PARAMETERS | SAMPLING | {"vocab_filename": "vocab.file"}
_TRAINING = {
    "train_pattern": "train.data",
    "batch_size": "train.batch_size",
    "train_steps": "train.steps",
    "learning_rate": "optimizer.learning_rate",
}
_EVALUATION = {"batch_size": "eval.batch_size"}
_NOT_SETTINGS = ("dev_pattern", "test_pattern", "encoder_type", "eval_max_predictions")
_NAMES = (*_SHARED, *_TRAINING, *_NOT_SETTINGS)


def parse_overrides(text: str) -> dict[str, str]:
    """Parses `name=value,name=value`, and refuses unknown names."""
    overrides = {}
    for item in filter(str.strip, text.split(",")):
        name, equals, value = (part.strip() for part in item.partition("="))
        if not equals:
            raise InputError(f"--param_overrides: write {item!r} as name=value.")
        if name not in _NAMES:
            raise InputError(f"--param_overrides has no name {name!r}.{nearest(name, _NAMES)}")
        overrides[name] = value
    return overrides


def override_settings(values: Mapping[str, Any], *, training: bool) -> Settings:
    """Returns the settings in `--param_overrides`. Like PEGASUS, skips the other command's."""
    overrides = parse_overrides(values.get("param_overrides", ""))
    keys = _SHARED | (_TRAINING if training else _EVALUATION)
    settings = parse_settings(
        {keys[name]: value for name, value in overrides.items() if name in keys}
    )
    if kind := overrides.get("encoder_type"):
        if kind not in KEEPS_NEWLINES:
            choices = " or ".join(KEEPS_NEWLINES)
            raise InputError(f"encoder_type is {kind!r}, but must be {choices}.")
        settings["vocab.newline"] = KEEPS_NEWLINES[kind]
    if "eval_max_predictions" in overrides and not training:
        log.warning("eval_max_predictions is not applied: every row is evaluated.")
    return settings


def default_settings(values: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    """Returns the defaults of PEGASUS's train.py, if any of its flags was given."""
    if not values.keys() & PEGASUS_TRAIN_FLAGS:
        return {}
    has_network = any(map(given.get, ("warm_start.checkpoint", "distill.teacher")))
    has_sizes = "hidden_size" in parse_overrides(values.get("param_overrides", ""))
    preset = {"warm_start.preset": "pegasus-large"} if has_sizes and not has_network else {}
    return {"optimizer.schedule": "pegasus"} | preset
