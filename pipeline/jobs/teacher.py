"""Opens a teacher, and checks that it fits its student."""

import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.distillation import Distillation, DistillConfig
from seqsmith.model_fns.tasks.wrapper import built_in_of
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.tensors import require_intact
from seqsmith.pipeline.config.sections import WarmStartConfig
from seqsmith.pipeline.jobs.job import Job, TaskChoice, match_weights, source_named_as
from seqsmith.pipeline.jobs.resolve import resolve_job
from seqsmith.pipeline.jobs.shared_encoder import with_shared_encoder
from seqsmith.pipeline.jobs.task_settings import make_task
from seqsmith.pipeline.jobs.trained_heads import same_classes

log = logging.getLogger(__name__)

ADAPTER_AS_TEACHER = (
    "For a teacher, give the adapter and its base to `seqsmith checkpoint convert`, and use the "
    "result."
)
# Tokenizers with the same tokens may differ on capitals, accents, Chinese and line breaks.
_PROBE = "The Café\nof 東京"
_OWN_WORDS = 8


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
        job = resolve_job(given, task, source)
        if job.config.warm_start.rename:
            raise InputError(
                f"Its head is not marked as one for {job.task_name}. If it is one, first run "
                f"`seqsmith checkpoint convert --task {job.task_name}` on it."
            )
        return job
    except InputError as error:
        advice = f" {ADAPTER_AS_TEACHER}" if "--base_checkpoint" in str(error) else ""
        raise InputError(f"Cannot use the teacher {config.teacher}: {error}{advice}") from None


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
        _require_same_classes(job, opened)
        _warn_of_other_input(job, opened)
        source, teacher = opened.source, _as_teacher_of(job, opened)
        if missing := [name for name in teacher.weights() if name not in source.shapes]:
            raise InputError(
                f"Cannot use the teacher {config.teacher}: It has no {missing[0]}, so it is not "
                f"trained for {job.task_name}. Fine-tune it first, or name its own --task."
            )
    else:
        source, teacher = open_source(config.teacher, config.teacher_config), job.task.teacher()
        source = source_named_as(teacher.weights(), source, WarmStartConfig())
    weights = teacher.weights()
    plan = match_weights(weights, source, WarmStartConfig())
    if plan.unused:
        plan.announce(config.teacher)
    require_intact(source.checkpoint)
    size = sum(math.prod(weight.shape) for weight in weights.values())
    log.info("Teacher: %s, %s parameters, all loaded.", source.location, f"{size:,}")
    task = Distillation(job.task, teacher, source.checkpoint, config)
    job = dataclasses.replace(job, task=task, teacher=built_in_of(teacher))
    if config.share_encoder:
        return with_shared_encoder(job, task.shared_names, source.checkpoint)
    return job


def with_teacher_to_evaluate(job: Job) -> Job:
    """Returns `with_teacher`'s job for a finished student, which has only the loss on outputs."""
    return with_teacher(job.with_sections(distill=job.config.distill.without_extras()))


def _as_teacher_of(student: Job, opened: Job) -> Task:
    """Returns the teacher's task, set to read and mask each batch as the student does."""
    assert opened.vocabulary is not None
    masking = dataclasses.replace(student.config.masking, next_sentence=False, weight=0.0)
    heads = opened.config.heads
    if not student.config.heads.regression_column:
        heads = dataclasses.replace(heads, regression_column=None)
    shared = opened.config.with_sections(data=student.config.data, masking=masking, heads=heads)
    return make_task(student.task_name, shared, opened.vocabulary)


def is_unscaled_regressor(teacher: Job) -> bool:
    """Returns whether a regressor's head writes its targets' units itself, as a foreign one does.

    Its mean of 0 and scale of 1 then say nothing of the targets that it was trained on.
    """
    heads = teacher.config.heads
    return teacher.task_name == "regression" and (heads.value_mean, heads.value_scale) == (0, 1)


def require_same_scale(student: Job, teacher: Job) -> None:
    """Refuses a new student whose regression targets are in other units than the teacher's."""
    ours, theirs = student.config.heads, teacher.config.heads
    if not all("regressor/bias" in job.task.weights() for job in (student, teacher)):
        return
    if ours.one_logit or theirs.one_logit or not (ours.value_scale and theirs.value_scale):
        return
    if is_unscaled_regressor(teacher):
        log.info("The teacher does not record its units. The targets are taken to be in them.")
    elif not theirs.has_scale_like(ours.value_mean or 0, ours.value_scale):
        other_fix = "If they are, set heads.value_mean and heads.value_scale to the teacher's."
        if ours.regression_column:
            other_fix = "To distil only the classes, set heads.regression_column to null."
        raise InputError(
            f"The teacher's targets had the mean {theirs.value_mean or 0:.4g} and the standard "
            f"deviation {theirs.value_scale:.4g}, and the student's have "
            f"{ours.value_mean or 0:.4g} and {ours.value_scale:.4g}. Give the targets in the "
            f"teacher's units. {other_fix}"
        )


def _require_same_classes(student: Job, teacher: Job) -> None:
    ours, theirs = student.config.heads.labels, teacher.config.heads.labels
    # A student has its teacher's classes, unless the user has named them.
    if not same_classes(theirs, ours, by_position=True):
        raise InputError(
            f"The teacher has the classes {theirs!r:.300}, and the student {ours!r:.300}. "
            "Give both the same, in the same order."
        )
    if bool(student.config.lm.labels) != bool(teacher.config.lm.labels):
        raise InputError(
            "Of the teacher and the student, one predicts labels and the other the next token "
            "(lm.labels). Give the student the kind of data that the teacher was trained on."
        )


def _require_same_ids(student: Job, teacher: BuiltInTask) -> None:
    assert student.vocabulary is not None
    fix = (
        "Use `seqsmith data distil`, or `seqsmith checkpoint remap` on the student, with the "
        "teacher as --new_vocab."
    )
    ours, theirs = student.vocabulary.tokens(), teacher.vocabulary.tokens()
    # Older runs did not read a teacher's added tokens, and must still resume.
    is_saved_student = student.source is not None and student.source.task is not None
    if is_saved_student and ours != theirs and ours == theirs[: teacher.vocabulary.first_added]:
        log.warning("The student lacks the teacher's added tokens, such as %s.", theirs[-1])
    elif ours != theirs:
        raise InputError(
            "The teacher and the student have different vocabularies, so their logits cannot be "
            f"compared. {fix}"
        )
    if (rows := teacher.model.vocab_size) != student.config.model.vocab_size:
        raise InputError(
            f"The teacher has {rows} embedding rows, and the student "
            f"{student.config.model.vocab_size}. {fix}"
        )


def _warn_of_other_input(student: Job, teacher: Job) -> None:
    """Warns if the student's ids, which the teacher reads, are not those that it would make."""
    ours, theirs = student.manifest().settings, teacher.manifest().settings
    assert student.vocabulary and teacher.vocabulary
    # Another project's checkpoint does not say which prefix it was trained with.
    keys = ["data.prefix"] if teacher.source and teacher.source.task else []
    if _behaviour(student.vocabulary) != _behaviour(teacher.vocabulary):
        keys += [key for key in ours if key.startswith("vocab.")]
    if differing := [key for key in keys if ours[key] != theirs[key]]:
        log.warning(
            "The teacher gets texts as the student reads them, but was trained with another %s.",
            ", ".join(differing),
        )


def _behaviour(vocabulary: Vocabulary) -> tuple[object, ...]:
    """Returns what tells apart two tokenizers with the same tokens."""
    # A small vocabulary may know no word of the probe, but it knows its own.
    own_words = vocabulary.decode(list(range(vocabulary.size)[-_OWN_WORDS:])).upper()
    return vocabulary.encode(f"{_PROBE} {own_words}"), vocabulary.cls_id, vocabulary.sep_id
