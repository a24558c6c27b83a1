"""Checks the weights that a new run starts from, and says what it does not keep of them."""

import contextlib
import logging
import os
from collections.abc import Iterator

import numpy as np

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.weights import initial_value
from seqsmith.model_fns.warm_start import WarmStart
from seqsmith.pipeline.checkpoints.tensors import (
    checkpoint_files,
    checkpoint_fingerprint,
    stream_weights,
    verify_checkpoint,
)
from seqsmith.pipeline.config.sections import TASKS
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model

log = logging.getLogger(__name__)


def verified_warm_start(job: Job) -> WarmStart | None:
    plan, rules = job.plan_warm_start(), job.config.warm_start
    if plan:
        verify_checkpoint(plan.checkpoint)
    elif rules.rename or rules.new or rules.model_config:
        raise InputError("warm_start.rename, new and model_config need an --init_checkpoint.")
    return plan


def warn_of_dropped_heads(plan: WarmStart, source: str) -> None:
    """Warns of each trained head that the model has no place for. `plan` tells of replaced ones."""
    dropped = set(plan.unused) - set(plan.new)
    for name, task in TASKS.items():
        if task.head_weight and task.head_weight in dropped:
            dropped.remove(task.head_weight)
            log.warning(
                "The trained head of %s, %s, is dropped. To keep it, give --task %s.",
                *(source, task.head_weight.partition("/")[0], name),
            )


@contextlib.contextmanager
def initial_model(job: Job, plan: WarmStart | None, folder: str) -> Iterator[Model]:
    """Yields the model before its first update, from a temporary checkpoint in `folder`."""
    with files.scratch_folder(folder) as scratch:
        checkpoint = os.path.join(scratch, "model.ckpt")
        stream_weights(checkpoint, _initial_weights(job, plan), 0)
        yield Model.of_run(job, checkpoint, 0)


def write_base(job: Job, plan: WarmStart | None) -> str:
    """Writes the weights that LoRA freezes to the model directory. Returns their fingerprint."""
    assert job.adaptation is not None
    base, frozen = job.adaptation.base, job.adaptation.frozen
    # A run that stopped before its first checkpoint may have left another base, or part of one.
    storage.make_folder(folder := os.path.dirname(base))
    leftovers = [x for x in files.list_names(folder) if x.endswith(".partial")]
    for path in [*checkpoint_files(base), *(os.path.join(folder, x) for x in leftovers)]:
        storage.remove(path)
    stream_weights(base, (pair for pair in _initial_weights(job, plan) if pair[0] in frozen), 0)
    return checkpoint_fingerprint(base)


def _initial_weights(job: Job, plan: WarmStart | None) -> Iterator[tuple[str, np.ndarray]]:
    loaded = set(plan.assignment_map.values()) if plan else set()
    if plan:
        yield from Model(job, plan, plan.checkpoint, 0).weights()
    for name, weight in job.task.weights().items():
        if name not in loaded:
            yield name, initial_value(weight, job.config.train.seed, name).numpy()
