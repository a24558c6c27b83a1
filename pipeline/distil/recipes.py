"""Chooses the size and the training settings of a student, by the kind of its teacher."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.traits import data_traits_of
from seqsmith.model_fns.networks.config import PRESETS, is_sparse
from seqsmith.model_fns.tasks.distillation import DistillConfig
from seqsmith.pipeline.config.parsing import DEFAULTS, parse_settings, section_of, select_sections
from seqsmith.pipeline.jobs.build import WIDTH_KEYS
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings
from seqsmith.pipeline.jobs.resolve import named_source
from seqsmith.pipeline.jobs.teacher import open_teacher

log = logging.getLogger(__name__)

# A run saves its settings, so a change to these tables affects new runs only. The hidden states'
# weight is DistilBART's (arXiv:2010.13002), on-policy distillation on half of the steps is GKD's
# (arXiv:2306.13649), and the attention relations are MiniLMv2's (arXiv:2012.15828). The other
# seq2seq values were chosen by benchmarks/students, chiefly to keep the student from repeating.
RECIPES: dict[str, Settings] = {
    "seq2seq": {
        "distill.task_balance": 0.1,
        "distill.temperature": 1.0,
        "distill.hidden_weight": 3.0,
        "distill.on_policy_weight": 2.0,
        "distill.on_policy_share": 0.5,
        "distill.on_policy_beta": 1.0,
        "distill.on_policy_temperature": 0.3,
        "distill.share_encoder": True,
    },
    "decoder-only": {"distill.task_balance": 0.2, "distill.hidden_weight": 3.0},
    "encoder": {"distill.task_balance": 0.2, "distill.relation_weight": 1.0},
    "regressor": {"distill.task_balance": 0.5, "distill.relation_weight": 1.0},
}
# Unless the user gives a size, the student keeps one in this many of its teacher's layers.
DEPTH_DIVISORS = {"seq2seq": 3, "decoder-only": 2, "encoder": 3, "regressor": 3}

_LAYER_KEYS = ("warm_start.encoder_layers", "warm_start.decoder_layers")
_OTHER_START_KEYS = ("warm_start.checkpoint", "warm_start.preset")
_CHANGE_THE_ENCODER = (
    *("warm_start.new", "warm_start.rename", "lora.rank"),
    *("masking.weight", "distill.relation_weight"),
)
_SIZE_KEYS = (*WIDTH_KEYS, "model.num_encoder_layers", "model.num_decoder_layers")


def with_recipe(given: LayeredSettings, task: str | None) -> LayeredSettings:
    """Returns the settings of a new run, with the recipe's for all that `given` leaves open."""
    teacher = _open_teacher(given, task)
    kind = kind_of(teacher)
    size = {} if _has_size(given, teacher) else _default_size(teacher, kind)
    given = given.add(Layer.COMMAND, size)
    unsuitable = tuple(_unsuitable_prefixes(given, teacher))
    recipe = {
        key: value
        for key, value in RECIPES[kind].items()
        if key not in given and not key.startswith(unsuitable)
    }
    chosen = ", ".join(f"{key}={value}" for key, value in (size | recipe).items())
    log.info("The %s recipe sets %s.", kind, chosen or "nothing that you have not set")
    return given.add(Layer.COMMAND, recipe)


def kind_of(teacher: Job) -> str:
    """Returns the teacher's key in `RECIPES`."""
    task = teacher.built_in
    assert task is not None
    if "decoder" in task.stacks:
        return "seq2seq" if "encoder" in task.stacks else "decoder-only"
    return "regressor" if task.head_weight == "regressor/bias" else "encoder"


def _open_teacher(given: LayeredSettings, task: str | None) -> Job:
    if source := named_source(given):
        return open_teacher(section_of(DistillConfig, given), {**source.settings, **given}, task)
    # The teacher is the only checkpoint, so --model_config and --vocab describe it.
    files = {
        "distill.teacher_config": given.get("warm_start.model_config"),
        "distill.teacher_vocab": given.get("vocab.file"),
    }
    return open_teacher(section_of(DistillConfig, {**files, **given}), given, task)


def _is_another_network(given: Mapping[str, Any], teacher: Job) -> bool:
    """Returns whether the student is anything else than some or all of the teacher's layers."""
    original = DEFAULTS | teacher.manifest().settings
    is_resized = any(given.get(key, original[key]) != original[key] for key in _SIZE_KEYS)
    return is_resized or any(map(given.get, _OTHER_START_KEYS))


def _has_size(given: Mapping[str, Any], teacher: Job) -> bool:
    return any(map(given.get, _LAYER_KEYS)) or _is_another_network(given, teacher)


def _default_size(teacher: Job, kind: str) -> Settings:
    model = teacher.config.model
    depths = {"encoder": model.num_encoder_layers, "decoder": model.num_decoder_layers}
    # A decoder runs once for each token that it writes, and its encoder once for the whole text.
    if kind == "seq2seq" and depths["decoder"] > 1:
        del depths["encoder"]
    size = {
        f"warm_start.{stack}_layers": math.ceil(depth / DEPTH_DIVISORS[kind])
        for stack, depth in depths.items()
        if depth > 1
    }
    if not size:
        raise InputError(
            "The teacher is one layer deep, so its student cannot have fewer layers. Choose a "
            "narrower one with --preset, --init_checkpoint or --set model.hidden_size=N."
        )
    return size


def _unsuitable_prefixes(given: LayeredSettings, teacher: Job) -> list[str]:
    """Returns the beginnings of the keys that a recipe must not set in this run."""
    prefixes = []
    if not _may_share_encoder(given, teacher):
        prefixes.append("distill.share_encoder")
    if data_traits_of(teacher.task).stream:
        prefixes.append("distill.hidden_")
    if _has_sparse_attention(given, teacher):
        prefixes.append("distill.relation_")
    # A step that does not sample has nothing to learn from a row without a target.
    if given.get("distill.allow_unlabelled"):
        prefixes.append("distill.on_policy_share")
    if given.get("train.pack") or given.get("distill.on_policy_weight") == 0:
        prefixes.append("distill.on_policy_")
    if "train.steps" in given or "train.epochs" in given:
        prefixes += ["train.steps", "train.epochs"]
    # A rate suits only the optimizer, the schedule and the weights that it was chosen for.
    if any(map(given.get, ("optimizer.name", "optimizer.schedule", "lora.rank"))):
        prefixes.append("optimizer.")
    return prefixes


def _has_sparse_attention(given: LayeredSettings, teacher: Job) -> bool:
    """Returns whether the encoder of the teacher or of the student is block-sparse."""
    length = given.get("data.max_input_len", teacher.config.data.max_input_len)
    source = named_source(given)
    preset = PRESETS.get(given.get("warm_start.preset") or "", {})
    student = {**(source.settings if source else parse_settings(preset)), **given}
    model = teacher.config.model
    attentions = {model.attention, student.get("model.attention", model.attention)}
    return any(is_sparse(attention, length) for attention in attentions)


def _may_share_encoder(given: Mapping[str, Any], teacher: Job) -> bool:
    """Returns whether the student starts with its teacher's encoder, and need not train it."""
    original = DEFAULTS | teacher.manifest().settings
    settings = original | dict(given)
    changed = [key for key in select_sections(given, ["model"]) if given[key] != original[key]]
    depth = original["model.num_encoder_layers"]
    return (
        all("dropout" in key or key == "model.num_decoder_layers" for key in changed)
        and settings["warm_start.encoder_layers"] in (None, depth)
        and not any(map(settings.get, (*_OTHER_START_KEYS, *_CHANGE_THE_ENCODER)))
    )
