"""Lets a student and its teacher use one frozen encoder."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.model_fns.tasks.distillation.distilled import SHARED_WEIGHTS
from seqsmith.pipeline.checkpoints.tensors import read_tensors
from seqsmith.pipeline.jobs.job import Job

_FIX = "Start the student from the teacher with all of its encoder, or leave the setting out."


def with_shared_encoder(job: Job, names: Sequence[str], teacher_checkpoint: str) -> Job:
    """Freezes the weights `names`, after checking that the teacher has the same values for them."""
    _require_same_network(job)
    _require_same_values(job, names, teacher_checkpoint)
    optimizer = job.config.optimizer
    # A resumed run has the pattern already.
    freeze = tuple(dict.fromkeys([*optimizer.freeze, SHARED_WEIGHTS]))
    return job.with_sections(optimizer=dataclasses.replace(optimizer, freeze=freeze))


def _require_same_network(job: Job) -> None:
    assert job.teacher is not None
    ours, theirs = dataclasses.asdict(job.config.model), dataclasses.asdict(job.teacher.model)
    for key, value in ours.items():
        if value != theirs[key] and "dropout" not in key and key != "num_decoder_layers":
            raise InputError(
                f"distill.share_encoder needs the teacher's encoder, but model.{key} is {value!r} "
                f"in the student and {theirs[key]!r} in the teacher. {_FIX}"
            )


def _require_same_values(job: Job, names: Sequence[str], teacher_checkpoint: str) -> None:
    problem = "distill.share_encoder needs the teacher's encoder, but the student has another"
    # Reading a LoRA run in place spares the cache a whole model each time that the run resumes.
    adapted = job.source.adapted if job.source else None
    plan = job.plan_warm_start(convert=adapted is None)
    stored = {name: origin for origin, name in plan.assignment_map.items()} if plan else {}
    if missing := [name for name in names if name not in stored]:
        raise InputError(f"{problem} {missing[0]}. {_FIX}")
    assert plan is not None
    compared = [stored[x] for x in names if (plan.checkpoint, stored[x]) != (teacher_checkpoint, x)]
    values = adapted.read(compared) if adapted else read_tensors(plan.checkpoint, compared)
    for origin, ours in values:
        name = plan.assignment_map[origin]
        ((_, theirs),) = read_tensors(teacher_checkpoint, [name])
        if not np.array_equal(ours, theirs):
            raise InputError(f"{problem} {name}. {_FIX}")
