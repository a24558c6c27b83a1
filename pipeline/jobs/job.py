"""Defines a job: a task with its final settings, and the checkpoint that it starts from."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.examples import Purpose, features_for
from seqsmith.data.features import Feature
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.core.lora import Adaptation
from seqsmith.model_fns.core.renaming import apply_renames
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import Weight, frozen_names
from seqsmith.model_fns.step.recipe import Recipe
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.wrapper import built_in_of
from seqsmith.model_fns.warm_start import WarmStart, plan_warm_start
from seqsmith.pipeline.checkpoints.model_dir import Manifest
from seqsmith.pipeline.checkpoints.onnx_export import OnnxExport
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import select_sections, settings_of
from seqsmith.pipeline.config.sections import TASK_SECTIONS, Config, WarmStartConfig
from seqsmith.pipeline.jobs import shrinking
from seqsmith.pipeline.jobs.precedence import LayeredSettings

TaskChoice = Task | str | None
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Job:
    """A task that is ready to run.

    Attributes:
        settings: The layers that `config` was merged from.
        vocabulary: None for a user's own task.
        stale_heads: Heads that are newly initialised although the source has them.
        teacher: The teacher's task, if this is the distillation of a built-in task.
        adaptation: What is frozen and adapted, if this is a training run with LoRA.
    """

    task: Task
    task_name: str
    config: Config
    settings: LayeredSettings
    source: Source | None
    vocabulary: Vocabulary | None = None
    stale_heads: Sequence[str] = ()
    teacher: BuiltInTask | None = None
    adaptation: Adaptation | None = None

    @property
    def built_in(self) -> BuiltInTask | None:
        return built_in_of(self.task)

    @property
    def export(self) -> OnnxExport | None:
        return self.source.export if self.source else None

    @property
    def runs_on_onnx(self) -> bool:
        return self.config.eval.is_int8 or self.export is not None

    def text_to_text(self, refusal: str) -> BuiltInTask:
        """Returns the task if it reads and writes text. Otherwise raises `refusal`."""
        if not (self.built_in and self.built_in.is_text_to_text):
            raise InputError(refusal)
        return self.built_in

    def with_sections(self, **sections: Any) -> "Job":
        """Returns a copy with these sections in its config. The task is not rebuilt."""
        return dataclasses.replace(self, config=self.config.with_sections(**sections))

    def recipe(self) -> Recipe:
        train = self.config.train
        return Recipe(
            optimizer=self.config.optimizer,
            train_steps=train.steps,
            seed=train.seed,
            precision=train.precision or "float32",
            # An int8 model is made from the float32 graph.
            eval_precision="float32" if self.config.eval.is_int8 else self.config.eval.precision,
            micro_batch_size=train.micro_batch_size,
            recompute=train.recompute,
            on_tpu=self.config.runtime.use_tpu,
            adaptation=self.adaptation,
        )

    def saved_weights(self) -> Mapping[str, Weight]:
        """Returns the weights that each checkpoint of the run holds."""
        weights = self.task.weights()
        return self.adaptation.trained(weights) if self.adaptation else weights

    def trained_weights(self) -> dict[str, Weight]:
        frozen = frozen_names(self.task.weights(), self.config.optimizer.freeze)
        return {name: weight for name, weight in self.saved_weights().items() if name not in frozen}

    def features(self, mode: str) -> dict[str, Feature]:
        """Returns the features of a batch for "train", "eval" or "predict"."""
        purpose: Purpose = "predict" if mode == "predict" else "evaluate"
        return features_for(self.task, purpose, packed=mode == "train" and self.config.train.pack)

    def plan_warm_start(self, *, convert: bool = True) -> WarmStart | None:
        """Plans loading the source. Without `convert`, the plan names the unconverted source."""
        if self.source is None:
            return None
        rules = self.config.warm_start
        rules = dataclasses.replace(rules, new=(*rules.new, *(f"^{x}/" for x in self.stale_heads)))
        optional = step_traits_of(self.task).optional_scopes
        weights = self.task.weights()
        source = self.source if self.built_in else source_named_as(weights, self.source, rules)
        plan = match_weights(weights, source, rules, optional)
        return dataclasses.replace(plan, checkpoint=source.checkpoint) if convert else plan

    def manifest(self, *sections: str) -> Manifest:
        """Returns what a model directory records: the model's settings, and these sections."""
        fingerprints = {}
        if self.adaptation:
            sections += ("lora",)
        if self.vocabulary:
            sections += TASK_SECTIONS
            fingerprints["vocab.file"] = self.vocabulary.fingerprint
        settings = select_sections(settings_of(self.config), sections)
        return Manifest(self.task_name, settings, fingerprints, self.settings.origins(settings))


def source_named_as(
    weights: Mapping[str, Weight], source: Source, rules: WarmStartConfig
) -> Source:
    """Returns the source under our names or under the file's own, whichever `weights` uses.

    A task that is built on `load_network` has our names. Any other may have the file's.
    """

    def names_found(candidate: Source) -> int:
        try:
            return len(weights.keys() & apply_renames(candidate.shapes, rules.rename).keys())
        except InputError:
            return -1

    if source.original is None:
        return source
    ours = names_found(source)
    # If neither fits, the error should quote the names that the user knows from the file.
    return source if ours > 0 and ours >= names_found(source.original) else source.original


def match_weights(
    weights: Mapping[str, Weight],
    source: Source,
    rules: WarmStartConfig,
    optional: Sequence[str] = (),
) -> WarmStart:
    """Plans a warm start from names and shapes alone, without converting the source."""
    rename = [*rules.rename, *shrinking.layer_rules(rules, source)]
    plan = plan_warm_start(
        weights,
        source.location,
        rename=rename,
        new=rules.new,
        optional=optional,
        stored=source.shapes,
    )
    source.require_no_additions(plan.unused)
    return plan
