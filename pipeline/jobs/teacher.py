"""Jobs with a teacher: where the student starts from, and whether the two fit together."""

import dataclasses
import functools
import logging
import math

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data
from seqsmith.data.settings import Settings
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.networks.config import PRESETS
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.distillation import Distillation, DistillConfig
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.tensors import verify_checkpoint
from seqsmith.pipeline.config.parsing import build_config, only, section_of, typed
from seqsmith.pipeline.config.sections import WarmStartConfig
from seqsmith.pipeline.jobs.job import (
    Job,
    TaskChoice,
    built_in_job,
    match_weights,
    named_source,
    resolve_job,
)
from seqsmith.pipeline.jobs.task_settings import TASKS, make_task

log = logging.getLogger(__name__)

_WIDTHS = (
    *("model.hidden_size", "model.filter_size", "model.num_heads", "model.head_size"),
    *("lm.network", "lm.span", "lm.attention"),
)


def new_job(given: Settings, task: TaskChoice, data: Data | None) -> Job:
    """The job of a run that has not started, and will train on `data`."""
    is_built_in = task is None or (isinstance(task, str) and task in TASKS)
    if given.get("distill.teacher") and is_built_in and not given.get("warm_start.checkpoint"):
        return _derived_student(given, task, data)
    if not (is_built_in and given.get("distill.teacher")):
        return with_teacher(resolve_job(given, task, named_source(given), data, training=True))
    source = named_source(given)
    student = (source.settings if source else {}) | given
    teacher = _built_in_teacher(section_of(DistillConfig, given), student, task)
    assert teacher.source is not None
    # Both read the same ids, so they must be those that the teacher was trained on.
    inherited = only(teacher.source.settings, ["data", "decode"]) | {"data.weight_column": None}
    inherited["heads.labels"] = teacher.config.heads.labels
    inherited["heads.regression_column"] = teacher.config.heads.regression_column
    job = resolve_job(inherited | given, teacher.task_name, source, data, training=True)
    return with_teacher(job, teacher)


def _derived_student(given: Settings, task: TaskChoice, data: Data | None) -> Job:
    """It takes what it is not given from the teacher, weights too if they have the right widths."""
    # The teacher is the only checkpoint here, so these two flags can mean no other.
    for key, flag in (
        ("teacher_config", "warm_start.model_config"),
        ("teacher_vocab", "vocab.file"),
    ):
        given = given | {f"distill.{key}": given.get(f"distill.{key}") or given.get(flag)}
    config = build_config(only(given, ["distill", "warm_start"]))
    teacher = _built_in_teacher(config.distill, given, task)
    student = functools.partial(built_in_job, teacher.task_name, data=data, training=True)
    assert teacher.source is not None
    defaults = teacher.manifest().settings
    if preset := config.warm_start.preset:
        network = {"lm.network": "transformer"} | only(typed(PRESETS[preset]), ["model", "lm"])
        kept = {
            k: x
            for k, x in defaults.items()
            if k == "model.vocab_size" or not k.startswith("model.")
        }
        defaults = kept | network
    elif changed := [key for key in _WIDTHS if given.get(key, defaults[key]) != defaults[key]]:
        log.info("%s is not the teacher's, so the student starts from scratch.", changed[0])
    else:
        start = {"warm_start.checkpoint": config.distill.teacher}
        return with_teacher(student(defaults, given | start, teacher.source), teacher)
    return with_teacher(student(defaults, given | {"warm_start.model_config": None}, None), teacher)


def _built_in_teacher(config: DistillConfig, student: Settings, task: TaskChoice) -> Job:
    assert config.teacher is not None
    given = {"vocab.file": config.teacher_vocab} if config.teacher_vocab else {}
    try:
        source = open_source(config.teacher, config.teacher_config)
        if source.settings.get("model.num_heads", 0) is None:
            raise InputError(
                "It does not say how many attention heads it has. Give its parameters with "
                "--set distill.teacher_config=FILE."
            )
        if source.settings and not (given or source.settings.get("vocab.file")):
            given = {key: x for key, x in student.items() if key == "vocab.file"}
        return resolve_job(given, task, source)
    except InputError as error:
        raise InputError(f"Cannot use the teacher {config.teacher}: {error}") from None


def with_teacher(job: Job, opened: Job | None = None) -> Job:
    """The job, with its task wrapped if its settings name a teacher.

    Args:
        opened: That teacher, if it is of a built-in task and the caller has opened it already.
    """
    config = job.config.distill
    if config.teacher is None:
        return job
    if job.vocabulary:
        opened = opened or _built_in_teacher(config, job.manifest().settings, job.task_name)
        assert isinstance(opened.task, BuiltInTask) and opened.source is not None
        _require_same_ids(job, opened.task)
        source = opened.source
        if opened.config.heads.labels != job.config.heads.labels:
            raise InputError(
                f"The teacher has the classes {opened.config.heads.labels}, and the student "
                f"{job.config.heads.labels}. Give both the same, in the same order."
            )
        # It must read, and mask, each batch as the student does.
        masking = dataclasses.replace(job.config.masking, next_sentence=False, weight=0.0)
        read = dataclasses.replace(opened.config, data=job.config.data, masking=masking)
        teacher: Task = make_task(job.task_name, read, opened.task.vocabulary)
    else:
        source, teacher = open_source(config.teacher, config.teacher_config), job.task.teacher()
    weights = teacher.weights()
    plan = match_weights(weights, source, WarmStartConfig())
    if plan.unused:
        plan.announce(config.teacher)
    verify_checkpoint(source.checkpoint)
    size = sum(math.prod(weight.shape) for weight in weights.values())
    log.info("Teacher: %s, %s parameters, all loaded.", source.location, f"{size:,}")
    return dataclasses.replace(job, task=Distillation(job.task, teacher, source.checkpoint, config))


def _require_same_ids(student: Job, teacher: BuiltInTask) -> None:
    assert student.vocabulary is not None
    fix = (
        "Use `seqsmith data distil`, or `seqsmith checkpoint remap` on the student, with the "
        "teacher as --new_vocab."
    )
    if student.vocabulary.tokens() != teacher.vocabulary.tokens():
        raise InputError(
            "The teacher and the student have different vocabularies, so their logits cannot be "
            f"compared. {fix}"
        )
    if (rows := teacher.model.vocab_size) != student.config.model.vocab_size:
        raise InputError(
            f"The teacher has {rows} embedding rows, and the student "
            f"{student.config.model.vocab_size}. {fix}"
        )
