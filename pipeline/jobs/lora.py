"""Makes a job train low-rank adapters, and decides which of its weights stay frozen."""

import dataclasses
import logging
import os
from collections.abc import Set

from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.lora import Adaptation, LoraConfig, adapter_weights
from seqsmith.model_fns.core.weights import frozen_names, matching_names
from seqsmith.model_fns.networks.layout import PER_TOKEN_WEIGHTS
from seqsmith.model_fns.warm_start import all_shapes
from seqsmith.optimizers.config import OptimizerConfig
from seqsmith.pipeline.checkpoints.model_dir import Manifest, ModelDir
from seqsmith.pipeline.config.parsing import section_of
from seqsmith.pipeline.config.sections import TASKS
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings

log = logging.getLogger(__name__)

_ADAM_RATE = 5e-4
_SCALED_BY_THE_WEIGHT = ("adafactor", "adafactor_t5")
_SCHEDULES_WITH_OWN_RATES = ("inverse_sqrt", "bigbird")


def with_lora_defaults(given: LayeredSettings) -> LayeredSettings:
    """Returns a new run's settings, with an optimizer and a rate that suit LoRA if it is on."""
    if not given.get("lora.rank"):
        return given
    given = given.add(Layer.DEFAULT, {"optimizer.name": "adam"})
    optimizer = section_of(OptimizerConfig, given)
    if optimizer.name in _SCALED_BY_THE_WEIGHT:
        log.warning(
            "%s scales each update by the size of its weight, and adapters start at zero, so they "
            "will barely move. Use --optimizer adam or adafactor_unscaled.",
            optimizer.name,
        )
    if optimizer.name.startswith("adam") and optimizer.schedule not in _SCHEDULES_WITH_OWN_RATES:
        given = given.add(Layer.DEFAULT, {"optimizer.learning_rate": _ADAM_RATE})
    return given


def with_lora(job: Job) -> Job:
    """Returns the job of a new run, with its adaptation if `lora.rank` is set."""
    config = job.config.lora
    if config.rank is None:
        if config != LoraConfig(base=config.base):
            raise InputError("The lora.* settings need a rank. Add --lora_rank 8.")
        return job
    plan = job.plan_warm_start(convert=False)
    if plan is None:
        raise InputError(
            "LoRA freezes pretrained weights, and this model would start from random ones. Give "
            "--init_checkpoint, or leave out --lora_rank."
        )
    weights = job.task.weights()
    trained = {*plan.new, *matching_names(config.train, weights, "lora.train")}
    # As in PEFT, the layer that gives the labels is trained even if it is not new.
    heads = {kind.head_weight.partition("/")[0] for kind in TASKS.values() if kind.head_weight}
    trained |= {name for name in weights if name.partition("/")[0] in heads}
    if job.source and job.source.has_new_tokens:
        trained.update(PER_TOKEN_WEIGHTS)
    return _adapted(
        job, weights.keys() - trained, frozen_names(weights, job.config.optimizer.freeze)
    )


def with_saved_lora(job: Job, saved: Manifest) -> Job:
    """Returns the job of a resumed run, which freezes the weights that its base holds."""
    before, now = section_of(LoraConfig, saved.settings), job.config.lora
    if before.scale == now.scale:
        # An alpha that equals the rank is the default, spelled out.
        before = dataclasses.replace(before, alpha=now.alpha)
    for key in ("rank", "alpha", "targets", "train"):
        if getattr(before, key) != getattr(now, key):
            folder = job.config.train.model_dir
            raise InputError(
                f"Cannot resume {folder}: lora.{key} was {getattr(before, key)!r} and is now "
                f"{getattr(now, key)!r}, but the saved weights depend on it.\n"
                f"Undo that, or start a new --model_dir with --init_checkpoint {folder}."
            )
    if not saved.uses_lora:
        return with_lora(job)
    weights = job.task.weights()
    frozen = all_shapes(_base(job)).keys() & weights.keys()
    # A change to these patterns is refused later, with those to the other sections.
    return _adapted(job, frozen, frozen_names(weights, saved.settings["optimizer.freeze"]))


def _base(job: Job) -> str:
    return ModelDir(job.config.train.model_dir or os.curdir).base_checkpoint


def _adapted(job: Job, frozen: Set[str], never_trained: Set[str]) -> Job:
    config, weights = job.config.lora, job.task.weights()
    excluded = (weights.keys() - frozen) | never_trained
    adaptation = Adaptation(
        frozen=frozenset(frozen | never_trained),
        adapters=adapter_weights(config, weights, excluded),
        scale=config.scale,
        dropout=config.dropout,
        base=_base(job),
    )
    return dataclasses.replace(job, adaptation=adaptation)
