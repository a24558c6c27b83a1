"""Makes a job train on a reward."""

import dataclasses
from typing import cast

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.model_fns.step.recipe import require_device
from seqsmith.model_fns.tasks.rewards.config import OWN, RewardConfig, RewardFunction
from seqsmith.model_fns.tasks.rewards.rewarded import Rewarded
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask
from seqsmith.pipeline.config.parsing import DEFAULTS
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings

# A run saves its settings, so a change to these tables affects new runs only. The defaults of
# `RewardConfig` must stay, since they stand for the keys that an older run has not saved.
ESTIMATOR_DEFAULTS: Settings = {"reward.baseline": "leave_one_out", "reward.temperature": 0.6}
ADAFACTOR_DEFAULTS: Settings = {"optimizer.learning_rate": 3e-4}

_ESTIMATOR_KEYS = ("reward.method", "reward.baseline")
# With any of these, another rate is needed: a model with layers removed has its own, for one.
_RATE_DEPENDS_ON = (
    *("optimizer.name", "optimizer.schedule", "lora.rank"),
    *("warm_start.encoder_layers", "warm_start.decoder_layers"),
)


def with_reward_defaults(
    given: LayeredSettings, function: RewardFunction | None = None
) -> LayeredSettings:
    """Returns the settings of a new run, with the defaults for a reward if it has one."""
    if function is None and not given.get("reward.metric"):
        return given
    defaults: Settings = {}
    if all(given.get(key, DEFAULTS[key]) == DEFAULTS[key] for key in _RATE_DEPENDS_ON):
        defaults |= ADAFACTOR_DEFAULTS
    # One sample has no others to be compared with.
    if given.get("reward.samples") != 1 and not any(key in given for key in _ESTIMATOR_KEYS):
        defaults |= ESTIMATOR_DEFAULTS
    return given.add(Layer.TASK, defaults)


def with_reward(job: Job, function: RewardFunction | None = None) -> Job:
    """Returns the job, with its task wrapped if a reward is set or `function` is given."""
    config = job.config.reward
    if function is not None:
        if not callable(function):
            raise InputError(f"The reward must be a function of two texts, not {function!r:.60}.")
        if config.metric not in (None, OWN):
            raise InputError(f"reward.metric is {config.metric}. Leave out your reward function.")
        config = dataclasses.replace(config, metric=OWN)
    elif config.metric == OWN:
        # A saved file must never decide which code is imported.
        raise InputError("This run has a reward of your own. Name it with --reward_function.")
    if config.metric is None:
        if config != RewardConfig():
            raise InputError("The reward.* settings need a reward. Add --reward rougeL.")
        return job
    if job.config.distill.teacher:
        raise InputError("A run has a teacher or a reward. Distil first, then train on the reward.")
    inner = job.text_to_text(f"A reward needs a seq2seq model, and the task is {job.task_name}.")
    task = Rewarded(cast(Seq2SeqTask, inner), config, function)
    require_device(task, job.recipe())
    return dataclasses.replace(job.with_sections(reward=config), task=task)
