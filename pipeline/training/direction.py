"""Decides whether a higher or a lower value of the run's metric is better."""

import dataclasses
import logging

from seqsmith.data.errors import InputError, nearest
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.step.steps import measured_directions
from seqsmith.pipeline.checkpoints import history
from seqsmith.pipeline.jobs.job import Job

log = logging.getLogger(__name__)


def declared_direction(task: Task, metric: str) -> bool | None:
    """Returns whether higher is better, if the task says. Refuses a metric that it lacks."""
    declared: dict[str, bool | None] = {"loss": False, **dict.fromkeys(task.corpus_metrics)}
    if metric not in declared:
        declared = measured_directions(task) | declared
    if metric not in declared:
        raise InputError(
            f"eval.metric is {metric!r}, but the task reports {', '.join(declared)}."
            + nearest(metric, declared)
        )
    higher = task.higher_is_better.get(metric, declared[metric])
    if not isinstance(higher, bool | None):
        raise InputError(f"higher_is_better is {higher!r} for {metric!r}. Give True or False.")
    return higher


def with_direction(job: Job) -> Job:
    """Returns the job with its task's declaration in its settings. Warns if there is none.

    The settings are saved, so commands that never see the task choose the same best checkpoint.
    """
    config = job.config.eval
    higher = declared_direction(job.task, config.metric)
    if config.higher_is_better is not None or config.metric == "loss":
        return job
    if higher is not None:
        return job.with_sections(eval=dataclasses.replace(config, higher_is_better=higher))
    # The built-in tasks name their metrics so that the name tells.
    if not job.built_in:
        assumed = history.higher_by_name(config.metric)
        log.warning(
            "The task does not say whether a higher or a lower %s is better, so %s is assumed. "
            "Set eval.higher_is_better to true or false, or declare it: in Mean(..., "
            "higher_is_better=...), or in the task's higher_is_better for a corpus metric.",
            *(config.metric, "higher" if assumed else "lower"),
        )
    return job
