"""Checks the weights that a new run starts from, and says what it does not keep of them."""

import contextlib
import logging
import os
from collections.abc import Iterator

import numpy as np

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.weights import initial_value
from seqsmith.model_fns.warm_start import WarmStart
from seqsmith.pipeline.checkpoints.tensors import verify_checkpoint, write_tensors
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
        write_tensors(checkpoint, _initial_tensors(job, plan))
        yield Model.of_run(job, checkpoint, 0)


def _initial_tensors(job: Job, plan: WarmStart | None) -> dict[str, np.ndarray]:
    tensors = dict(Model(job, plan, plan.checkpoint, 0).weights()) if plan else {}
    for name, weight in job.task.weights().items():
        if name not in tensors:
            tensors[name] = initial_value(weight, job.config.train.seed, name).numpy()
    return tensors | {"global_step": np.zeros([], np.int64)}
