"""Makes a job from the user's settings and from what a checkpoint or a preset says."""

from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.networks.config import NOT_SEQ2SEQ, PRESETS
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.catalog import DEFAULT_TASK
from seqsmith.pipeline.config.parsing import (
    build_config,
    parse_settings,
    section_of,
    select_sections,
)
from seqsmith.pipeline.config.sections import TASK_SECTIONS, TASKS, WarmStartConfig
from seqsmith.pipeline.jobs import shrinking
from seqsmith.pipeline.jobs.imports import import_task
from seqsmith.pipeline.jobs.inherited_decoding import fit_decoding
from seqsmith.pipeline.jobs.job import Job, TaskChoice
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings, given_settings
from seqsmith.pipeline.jobs.task_settings import add_data_defaults, make_task, settings_for_task
from seqsmith.pipeline.jobs.trained_heads import stale_heads, warn_of_reordering
from seqsmith.pipeline.jobs.vocabulary_choice import choose_vocabulary


def named_source(given: Mapping[str, Any]) -> Source | None:
    name = given.get("warm_start.checkpoint")
    if not name:
        return None
    return open_source(name, given.get("warm_start.model_config"), given.get("lora.base"))


def resolve_job(
    settings: Mapping[str, Any],
    task: TaskChoice,
    source: Source | None,
    data: Data | None = None,
    *,
    training: bool = False,
) -> Job:
    """Returns the job for a built-in task or for a user's own, without any teacher or reward.

    Args:
        data: What the job will read. It may supply a vocabulary, classes and other settings.
        training: Whether a new run starts here.
    """
    given = given_settings(settings)
    if task is None and (preset := given.get("warm_start.preset")) in NOT_SEQ2SEQ:
        fitting = ", ".join(name for name, kind in TASKS.items() if len(kind.stacks) == 1)
        raise InputError(f"Say what to train {preset} for, with --task: one of {fitting}.")
    task = task or default_task(source, training=training)
    if isinstance(task, str) and task in TASKS:
        inherited = network_settings(given, source, TASKS[task].preset)
        if source and task in source.task_defaults:
            inherited = inherited.add(Layer.CHECKPOINT, source.task_defaults[task]())
        return built_in_job(task, inherited, given, source, data, training=training)
    own = import_task(task) if isinstance(task, str) else task
    if not isinstance(own, Task):
        raise InputError(f"The task must be an instance of seqsmith.model_fns.Task, not {own!r}.")
    network_keys = (f"warm_start.{key}" for key in ("preset", "encoder_layers", "decoder_layers"))
    if unused := [*select_sections(given, TASK_SECTIONS), *filter(given.get, network_keys)]:
        raise InputError(f"{', '.join(unused)}: only for built-in tasks. Set it in your own class.")
    name = f"{type(own).__module__}:{type(own).__qualname__}"
    return Job(own, name, build_config(given), given, source)


def default_task(source: Source | None, *, training: bool) -> str:
    """Returns the task that a checkpoint records, or that its heads imply."""
    if source and source.task:
        if source.task not in TASKS:
            # A saved file must never decide which code is imported.
            raise InputError(f"This model belongs to the task {source.task}. Name it with --task.")
        next_task = TASKS[source.task].fine_tunes_as
        return next_task if training and next_task else source.task
    if source is None or not source.settings:
        return DEFAULT_TASK
    of_heads = [name for name, kind in TASKS.items() if kind.head_weight in source.shapes]
    if training and of_heads == ["regression"]:
        raise InputError(
            "This checkpoint's head has one output, which may be a number or a logit. Give "
            "--task regression for numbers, or --task classification for two labels."
        )
    if of_heads:
        return of_heads[0]
    if training:
        return DEFAULT_TASK
    if source.task_defaults:
        return next(iter(source.task_defaults))
    return "masked_lm" if source.settings.get("model.num_decoder_layers") == 0 else DEFAULT_TASK


def built_in_job(
    name: str,
    inherited: LayeredSettings,
    given: LayeredSettings,
    source: Source | None,
    data: Data | None = None,
    *,
    training: bool = False,
) -> Job:
    """Returns a built-in task's job. `inherited` comes from a checkpoint, teacher or preset."""
    depths = shrinking.shrunk_depths(section_of(WarmStartConfig, given), source)
    settings = settings_for_task(name, inherited, given.add(Layer.COMPUTED, depths), source)
    settings = fit_decoding(settings, source, training=training)
    if settings.get("model.num_heads", 0) is None:
        raise InputError(
            "This checkpoint does not say how many attention heads it has. Give its parameters "
            "with --model_config FILE, or --set model.num_heads=N."
        )
    if training:
        settings = settings.add(Layer.SHRINKING, shrinking.recovery_rate(settings))
        if settings.get("data.weight_column"):
            settings = settings.add(Layer.COMMAND, {"data.weight_column": None})
    if data is not None:
        settings = add_data_defaults(name, settings, given, data, training=training)
    config = build_config(settings)
    config, vocabulary, source = choose_vocabulary(name, config, inherited, given, source, data)
    task = make_task(name, config, vocabulary)
    if not training:
        warn_of_reordering(inherited, config.heads.labels)
        return Job(task, name, config, settings, source, vocabulary)
    stale = stale_heads(task, inherited, config.heads.labels, given, data)
    return Job(task, name, config, settings, source, vocabulary, stale)


def network_settings(
    given: LayeredSettings, source: Source | None, default_preset: str | None
) -> LayeredSettings:
    """Returns the settings of the source's network, or else those of the preset."""
    preset = section_of(WarmStartConfig, given).preset
    if source and source.settings:
        if preset:
            raise InputError("The checkpoint has a network of its own. Leave out --preset.")
        return LayeredSettings({Layer.CHECKPOINT: source.settings})
    if source and not preset:
        raise InputError(
            f"{source.location} is in no format that Seqsmith knows, or lacks its seqsmith.json. "
            "Describe its network with --set warm_start.preset=NAME, or name its --task."
        )
    if not (preset := preset or default_preset):
        raise InputError(
            "Give --init_checkpoint to fine-tune, or --preset to train from scratch: "
            f"{', '.join(PRESETS)}."
        )
    return LayeredSettings({Layer.PRESET: parse_settings(PRESETS[preset])})
