"""Opens a teacher, and checks that it fits its student."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.distillation import Distillation, DistillConfig
from seqsmith.model_fns.tasks.wrapper import built_in_of
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.tensors import verify_checkpoint
from seqsmith.pipeline.config.sections import WarmStartConfig
from seqsmith.pipeline.jobs.job import Job, TaskChoice, match_weights
from seqsmith.pipeline.jobs.resolve import resolve_job
from seqsmith.pipeline.jobs.task_settings import make_task

log = logging.getLogger(__name__)


def open_teacher(config: DistillConfig, student: Mapping[str, Any], task: TaskChoice) -> Job:
    """Returns the job of a built-in task's teacher. `student` may supply its vocabulary."""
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
    """Returns the job, with its task wrapped for distillation if its settings name a teacher.

    `opened` is the result of `open_teacher`, if the caller has it already.
    """
    config = job.config.distill
    if config.teacher is None:
        return job
    if job.vocabulary:
        opened = opened or open_teacher(config, job.manifest().settings, job.task_name)
        assert opened.built_in and opened.source
        _require_same_ids(job, opened.built_in)
        source = opened.source
        if opened.config.heads.labels != job.config.heads.labels:
            raise InputError(
                f"The teacher has the classes {opened.config.heads.labels}, and the student "
                f"{job.config.heads.labels}. Give both the same, in the same order."
            )
        # The teacher must read and mask each batch as the student does.
        masking = dataclasses.replace(job.config.masking, next_sentence=False, weight=0.0)
        shared = opened.config.with_sections(data=job.config.data, masking=masking)
        teacher: Task = make_task(job.task_name, shared, opened.built_in.vocabulary)
    else:
        source, teacher = open_source(config.teacher, config.teacher_config), job.task.teacher()
    weights = teacher.weights()
    plan = match_weights(weights, source, WarmStartConfig())
    if plan.unused:
        plan.announce(config.teacher)
    verify_checkpoint(source.checkpoint)
    size = sum(math.prod(weight.shape) for weight in weights.values())
    log.info("Teacher: %s, %s parameters, all loaded.", source.location, f"{size:,}")
    task = Distillation(job.task, teacher, source.checkpoint, config)
    return dataclasses.replace(job, task=task, teacher=built_in_of(teacher))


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
