"""From a source and the user's settings to a resolved config and a task."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from seqsmith.data.errors import InputError, nearest
from seqsmith.data.examples import Purpose, features_for
from seqsmith.data.features import Feature
from seqsmith.data.readers import Data
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks.config import NOT_SEQ2SEQ, PRESETS
from seqsmith.model_fns.step.steps import Recipe
from seqsmith.model_fns.tasks.pretraining import PretrainingTask
from seqsmith.model_fns.warm_start import WarmStart, plan_warm_start
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.model_dir import Manifest
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import build_config, only, section_of, settings_of, typed
from seqsmith.pipeline.config.sections import TASK_SECTIONS, Config, WarmStartConfig
from seqsmith.pipeline.jobs import shrinking
from seqsmith.pipeline.jobs.data_defaults import survey
from seqsmith.pipeline.jobs.imports import imported, is_import
from seqsmith.pipeline.jobs.task_settings import SEQ2SEQ, TASKS, layered, make_task, texts_of
from seqsmith.pipeline.jobs.vocabulary_choice import embedding_rows, vocabulary_of

TaskChoice = Task | str | None
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Job:
    """A task with every setting decided.

    Attributes:
        vocabulary: None for a user's own task.
        anew: Patterns for weights that are not loaded, beside those of `warm_start.new`.
    """

    task: Task
    task_name: str
    config: Config
    source: Source | None
    vocabulary: Vocabulary | None = None
    anew: tuple[str, ...] = ()

    def with_sections(self, **sections: Any) -> "Job":
        """These sections in place of its config's. The task stays as it was made."""
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **sections))

    def recipe(self) -> Recipe:
        train = self.config.train
        return Recipe(
            optimizer=self.config.optimizer,
            train_steps=train.steps,
            seed=train.seed,
            precision=train.precision or "float32",
            eval_precision=self.config.eval.precision,
            micro_batch_size=train.micro_batch_size,
            recompute=train.recompute,
            on_tpu=self.config.runtime.use_tpu,
        )

    def features(self, mode: str) -> dict[str, Feature]:
        """Of a batch for "train", "eval" or "predict"."""
        purpose: Purpose = "predict" if mode == "predict" else "evaluate"
        return features_for(self.task, purpose, packed=mode == "train" and self.config.train.pack)

    def plan_warm_start(self, *, convert: bool = True) -> WarmStart | None:
        """Without `convert` it reads shapes alone, and its checkpoint is the source as it lies."""
        if self.source is None:
            return None
        rules = self.config.warm_start
        rules = dataclasses.replace(rules, new=(*rules.new, *self.anew))
        plan = match_weights(
            self.task.weights(), self.source, rules, step_traits_of(self.task).optional_scopes
        )
        return dataclasses.replace(plan, checkpoint=self.source.checkpoint) if convert else plan

    def manifest(self, *sections: str) -> Manifest:
        """What describes the model, and the given sections of settings besides."""
        settings = only(
            settings_of(self.config), [*sections, *TASK_SECTIONS * bool(self.vocabulary)]
        )
        fingerprints = {"vocab.file": self.vocabulary.fingerprint} if self.vocabulary else {}
        return Manifest(self.task_name, settings, fingerprints)


def match_weights(
    weights: Mapping[str, Weight],
    source: Source,
    rules: WarmStartConfig,
    optional: Sequence[str] = (),
) -> WarmStart:
    """A plan from the shapes alone. Its checkpoint is the source as it lies, unconverted."""
    rename = [*rules.rename, *shrinking.layer_rules(rules, source)]
    return plan_warm_start(
        weights,
        source.location,
        rename=rename,
        new=rules.new,
        optional=optional,
        stored=source.shapes,
    )


def named_source(given: Settings) -> Source | None:
    name = given.get("warm_start.checkpoint")
    return open_source(name, given.get("warm_start.model_config")) if name else None


def resolve_job(
    given: Settings,
    task: TaskChoice,
    source: Source | None,
    data: Data | None = None,
    *,
    training: bool = False,
) -> Job:
    """Layers `given` over what the source or the preset says.

    Args:
        data: What the job will read. It may supply a vocabulary, classes and other settings.
        training: Whether a new run starts here.
    """
    if task is None and (preset := given.get("warm_start.preset")) in NOT_SEQ2SEQ:
        fitting = ", ".join(name for name, kind in TASKS.items() if len(kind.stacks) == 1)
        raise InputError(f"Say what to train {preset} for, with --task: one of {fitting}.")
    task = task or default_task(source, training=training)
    if isinstance(task, str) and task in TASKS:
        defaults = described(given, source, TASKS[task].preset)
        return built_in_job(task, defaults, given, source, data, training=training)
    own = _import_task(task) if isinstance(task, str) else task
    if not isinstance(own, Task):
        raise InputError(f"The task must be an instance of seqsmith.model_fns.Task, not {own!r}.")
    of_network = (f"warm_start.{key}" for key in ("preset", "encoder_layers", "decoder_layers"))
    if unused := [*only(given, TASK_SECTIONS), *filter(given.get, of_network)]:
        raise InputError(f"{', '.join(unused)}: only for built-in tasks. Set it in your own class.")
    return Job(own, f"{type(own).__module__}:{type(own).__qualname__}", build_config(given), source)


def default_task(source: Source | None, *, training: bool) -> str:
    if source and source.task:
        if source.task not in TASKS:
            # A saved file must never decide which code is imported.
            raise InputError(f"This model belongs to the task {source.task}. Name it with --task.")
        is_pretrained = training and issubclass(TASKS[source.task], PretrainingTask)
        return SEQ2SEQ if is_pretrained else source.task
    if source and not training and source.settings.get("model.num_decoder_layers") == 0:
        by_head = {"classifier/bias": "classification", "regressor/bias": "regression"}
        return next((task for name, task in by_head.items() if name in source.shapes), "masked_lm")
    return SEQ2SEQ


def _import_task(name: str) -> Any:
    if not is_import(name):
        raise InputError(
            f"There is no task {name!r}. Use {', '.join(TASKS)}, or your own as module:Class."
            + nearest(name, TASKS)
        )
    kind, (module_name, _, class_name) = imported("--task", name), name.partition(":")
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise InputError(
            f"--task {name}: {module_name} has no subclass of Task named {class_name}."
        )
    try:
        return kind()
    except TypeError as error:
        raise InputError(f"--task {name}: cannot make one without arguments: {error}.") from None


def built_in_job(
    name: str,
    defaults: Settings,
    given: Settings,
    source: Source | None,
    data: Data | None = None,
    *,
    training: bool = False,
) -> Job:
    start = section_of(WarmStartConfig, given)
    settings = layered(name, defaults, given | shrinking.shrunk_depths(start, source), source)
    if settings.get("model.num_heads", 0) is None:
        raise InputError(
            "This checkpoint does not say how many attention heads it has. Give its parameters "
            "with --model_config FILE, or --set model.num_heads=N."
        )
    if training:
        settings = shrinking.with_recovery_rate(settings)
        settings["data.weight_column"] = given.get("data.weight_column")
    if data is not None:
        settings |= survey(TASKS[name], build_config(settings), given, data, training=training)
    config = build_config(settings)
    texts = texts_of(name, data, config) if source is None and data is not None else None
    vocabulary = vocabulary_of(config, texts)
    rows = embedding_rows(config, vocabulary, source, given)
    config = dataclasses.replace(config, model=dataclasses.replace(config.model, vocab_size=rows))
    task = make_task(name, config, vocabulary)
    anew = _stale_heads(task, settings, defaults) if training else ()
    return Job(task, name, config, source, vocabulary, anew)


def _stale_heads(task: Task, now: Settings, before: Settings) -> tuple[str, ...]:
    """Even in the same shape, a head for other classes or other units would only mislead."""
    meanings = {"classifier": ["labels"], "regressor": ["value_mean", "value_scale"]}
    return tuple(
        f"^{head}/"
        for head, keys in meanings.items()
        if f"{head}/bias" in task.weights()
        and any(now.get(f"heads.{key}") != before.get(f"heads.{key}") for key in keys)
    )


def described(given: Settings, source: Source | None, usual_preset: str | None) -> Settings:
    """The settings that the source, or else the preset, implies."""
    preset = section_of(WarmStartConfig, given).preset
    if source and source.settings:
        if preset:
            raise InputError("The checkpoint has a network of its own. Leave out --preset.")
        return source.settings
    if preset:
        return typed(PRESETS[preset])
    if source:
        raise InputError(
            f"{source.location} is in no format that Seqsmith knows, or lacks its seqsmith.json. "
            "Describe its network with --set warm_start.preset=NAME, or name its --task."
        )
    if usual_preset:
        return typed(PRESETS[usual_preset])
    raise InputError(
        "Give --init_checkpoint to fine-tune, or --preset to train from scratch: "
        f"{', '.join(PRESETS)}."
    )
