"""Builds the job of a new training run, with or without a teacher."""

import logging
from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data
from seqsmith.data.settings import Settings
from seqsmith.model_fns.networks.config import PRESETS
from seqsmith.model_fns.tasks.distillation import DistillConfig
from seqsmith.pipeline.config.parsing import parse_settings, section_of, select_sections
from seqsmith.pipeline.config.sections import TASKS, WarmStartConfig
from seqsmith.pipeline.jobs.job import Job, TaskChoice
from seqsmith.pipeline.jobs.lora import with_lora_defaults
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings, given_settings
from seqsmith.pipeline.jobs.resolve import built_in_job, named_source, resolve_job
from seqsmith.pipeline.jobs.teacher import (
    ADAPTER_AS_TEACHER,
    is_unscaled_regressor,
    open_teacher,
    require_same_scale,
    with_teacher,
)

log = logging.getLogger(__name__)

WIDTH_KEYS = (
    *("model.hidden_size", "model.filter_size", "model.num_heads", "model.head_size"),
    *("lm.network", "lm.span", "lm.attention"),
)
_OF_TARGETS = ("labels", "regression_column", "separator", "threshold")
_OF_SCALE = ("value_mean", "value_scale")


def new_job(settings: Mapping[str, Any], task: TaskChoice, data: Data | None) -> Job:
    """Returns the job of a run that has not started, and will train on `data`."""
    given = given_settings(settings)
    refuse_int8(given)
    if given.get("lora.base") and not given.get("warm_start.checkpoint"):
        raise InputError(
            "--base_checkpoint is the base model of a PEFT adapter that is the --init_checkpoint, "
            f"and this run has none. {ADAPTER_AS_TEACHER}"
        )
    given = with_lora_defaults(given)
    config = section_of(DistillConfig, given)
    if config.extras() and not config.teacher:
        raise InputError(f"distill.{next(iter(config.extras()))} needs a --teacher_checkpoint.")
    for name, weight in config.idle_settings().items():
        log.warning("distill.%s does nothing, since distill.%s is 0.", name, weight)
    is_built_in = task is None or (isinstance(task, str) and task in TASKS)
    if not (is_built_in and given.get("distill.teacher")):
        return with_teacher(resolve_job(given, task, named_source(given), data, training=True))
    source = named_source(given)
    if source is None:
        return _student_from_teacher(given, task, data)
    teacher = open_teacher(config, {**source.settings, **given}, task)
    assert teacher.source is not None
    # Teacher and student share each batch, so it must be encoded as the teacher's data was.
    inherited = select_sections(teacher.source.settings, ["data", "decode"]) | {
        "data.weight_column": None
    }
    keys = (*_OF_TARGETS, *_OF_SCALE) if config.allow_unlabelled else _OF_TARGETS
    inherited |= {f"heads.{key}": getattr(teacher.config.heads, key) for key in keys}
    given = given.add(Layer.TEACHER, inherited)
    return _distilled(resolve_job(given, teacher.task_name, source, data, training=True), teacher)


def refuse_int8(settings: Mapping[str, Any]) -> None:
    if settings.get("eval.precision") == "int8":
        raise InputError(
            "A training run cannot evaluate in int8. Leave out eval.precision, and afterwards run "
            "`seqsmith evaluate --precision int8`."
        )


def _distilled(student: Job, teacher: Job) -> Job:
    require_same_scale(student, teacher)
    return with_teacher(student, teacher)


def _student_from_teacher(given: LayeredSettings, task: TaskChoice, data: Data | None) -> Job:
    """Returns a student with the teacher's settings, and its weights if their widths agree."""
    # The teacher is the only checkpoint here, so --model_config and --vocab describe it.
    for key, alias in (
        ("teacher_config", "warm_start.model_config"),
        ("teacher_vocab", "vocab.file"),
    ):
        if given.get(alias) and not given.get(f"distill.{key}"):
            given = given.add(Layer.COMPUTED, {f"distill.{key}": given[alias]})
    teacher = open_teacher(section_of(DistillConfig, given), given, task)
    original, source = teacher.manifest().settings, teacher.source
    inherited = LayeredSettings({Layer.TEACHER: original})
    if preset := section_of(WarmStartConfig, given).preset:
        network: Settings = {"lm.network": "transformer"} | select_sections(
            parse_settings(PRESETS[preset]), ["model", "lm"]
        )
        kept = inherited.select(lambda k: k == "model.vocab_size" or not k.startswith("model."))
        # The pooler of the teacher's family does not suit another network.
        kept = kept.select(lambda key: not key.startswith("heads.pooler_"))
        if kept.get("heads.pooling") == "decoder":
            network["heads.pooling"] = None
        inherited, source = kept.add(Layer.PRESET, network), None
    elif changed := [key for key in WIDTH_KEYS if given.get(key, original[key]) != original[key]]:
        log.info("%s is not the teacher's, so the student starts from scratch.", changed[0])
        source = None
    if source:
        given = given.add(Layer.COMPUTED, {"warm_start.checkpoint": given["distill.teacher"]})
        if is_unscaled_regressor(teacher):
            # With the data's own mean and scale, the student would lose its teacher's head.
            scale = {f"heads.{key}": original[f"heads.{key}"] for key in _OF_SCALE}
            given = given.add(Layer.COMMAND, scale)
    else:
        given = given.select(lambda key: key != "warm_start.model_config")
    # The data must not choose other classes, even as many as the teacher has.
    given = given.add(Layer.TEACHER, {"heads.labels": teacher.config.heads.labels})
    student = built_in_job(teacher.task_name, inherited, given, source, data, training=True)
    return _distilled(student, teacher)
