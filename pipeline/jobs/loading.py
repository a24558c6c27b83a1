"""Opens a checkpoint as a complete model, for inference or export."""

import hashlib
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.networks.text_encoder import TextEncoder
from seqsmith.model_fns.warm_start import WarmStart
from seqsmith.pipeline.checkpoints.adapted import AdaptedCheckpoint
from seqsmith.pipeline.checkpoints.families.detect import open_export
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.onnx_export import OnnxExport, export_folder
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.checkpoints.tensors import (
    checkpoint_fingerprint,
    read_tensors,
    require_intact,
    stored_step,
)
from seqsmith.pipeline.config.catalog import DEFAULT_TASK
from seqsmith.pipeline.config.python_advice import advice_for_python
from seqsmith.pipeline.config.sections import TASKS
from seqsmith.pipeline.jobs.inherited_decoding import announce_decoding
from seqsmith.pipeline.jobs.job import Job, Path, TaskChoice
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings, given_settings
from seqsmith.pipeline.jobs.resolve import named_source, resolve_job
from seqsmith.pipeline.jobs.reward import with_reward

log = logging.getLogger(__name__)

_DISTILLATION_LOSS_KEYS = ("distill.task_balance", "distill.temperature")
_LABELLING_CLASSES = ("Classification", "QuestionAnswering", "MultipleChoice")


@dataclass(frozen=True)
class Model:
    """A job with trained weights. `name` is the checkpoint's in messages; it may lack a `step`.

    A LoRA run's weights are read through `adapted`, which merges them.
    """

    job: Job
    plan: WarmStart
    name: str
    step: int | None
    adapted: AdaptedCheckpoint | None = None

    @classmethod
    def of_run(cls, job: Job, checkpoint: str, step: int) -> "Model":
        """Returns the model in a checkpoint that the job itself has written."""
        names = {name: name for name in job.task.weights()}
        return cls(job, WarmStart(checkpoint, names, [], [], 1.0), checkpoint, step)

    def fingerprint(self) -> str:
        """Returns a digest of the weights' values and names, without reading a weight."""
        names = sorted(self.plan.assignment_map.items())
        export = self.job.export
        content = export.digests if export else checkpoint_fingerprint(self.plan.checkpoint)
        identity = repr([self.adapted.fingerprint() if self.adapted else content, names])
        return hashlib.sha256(identity.encode()).hexdigest()[:32]

    def weights(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yields each weight in float32, with its name in the model."""
        names = self.plan.assignment_map
        adapted = self.adapted
        values = adapted.read(names) if adapted else read_tensors(self.plan.checkpoint, names)
        for stored, value in values:
            yield names[stored], value.astype(np.float32, copy=False)


@advice_for_python()
def load_task(
    checkpoint: Path | None = None,
    *,
    task: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> tuple[Task, str | None]:
    """Returns a built-in task and the prefix of its TensorFlow checkpoint, for `make_model_fn`.

    The task defaults to the checkpoint's own. With no checkpoint, `settings` must name
    `warm_start.preset` and `vocab.file`, and the prefix is None.
    """
    given = _with_checkpoint(settings, checkpoint)
    job = with_reward(resolve_job(given, task, named_source(given)))
    return job.task, job.source.checkpoint if job.source else None


@advice_for_python()
def load_network(checkpoint: Path, *, settings: Mapping[str, Any] | None = None) -> TextEncoder:
    """Returns a checkpoint's encoder and tokenizer, for a task of your own to put a head on.

    The result declares the weights. To load their values, train with the same `init_checkpoint`.

    Args:
        checkpoint: Any checkpoint that `evaluate` takes. A seq2seq model gives its encoder.
        settings: Keys of the sections `model`, `vocab` and `data`, such as `data.max_input_len`.
    """
    given = _with_checkpoint(settings, checkpoint)
    # Regression is an encoder task that needs no settings beyond those of the network.
    job = resolve_job(given, "regression", named_source(given))
    assert job.vocabulary is not None
    return TextEncoder(job.vocabulary, job.config.model, job.config.data.max_input_len)


def _with_checkpoint(settings: Mapping[str, Any] | None, path: Path | None) -> LayeredSettings:
    named = {} if path is None else {"warm_start.checkpoint": os.fspath(path)}
    return given_settings(settings).add(Layer.PYTHON, named)


def open_model(
    checkpoint: Path, task: TaskChoice, settings: Mapping[str, Any] | None, data: Data | None = None
) -> Model:
    """Returns a checkpoint's model. Refuses one that is damaged or lacks any weight."""
    # One config file may serve training too, so the settings that only training reads are ignored.
    given = _with_checkpoint(settings, checkpoint).select(
        lambda key: key == "train.seed" or not key.startswith(("train.", "optimizer.", "reward."))
    )
    name = os.fspath(checkpoint)
    exported = export_folder(name) if name else None
    source = open_export(exported) if exported else named_source(given)
    if source is None:
        raise InputError("Say which model to use, with --checkpoint.")
    if source.task:
        saved = ModelDir(os.path.dirname(source.location)).manifest().settings
        terms = {key: saved[key] for key in _DISTILLATION_LOSS_KEYS if key in saved}
        given = given.select(lambda k: not k.startswith("warm_start.")).add(Layer.CHECKPOINT, terms)
    # Held-out data seldom has the training data's column of example weights.
    if source.settings.get("data.weight_column"):
        given = given.add(Layer.COMMAND, {"data.weight_column": None})
    if source.export:
        given = _with_settings_of(source.export, given)
    job = resolve_job(given, task, source, data)
    adapted = job.source.adapted if job.source else None
    plan = job.plan_warm_start(convert=not (source.export or adapted))
    assert plan is not None
    if plan.new and job.config.warm_start.new:
        raise InputError(f"warm_start.new would leave {plan.new[0]} untrained. Leave it out.")
    if plan.new:
        problem = f"{name} has no {plan.new[0]}, so it is not trained for {job.task_name}."
        if task is None and not source.task:
            problem = f"{name} is not trained for any task that Seqsmith can run."
        raise InputError(f"{problem} {_describe_heads(source, job, plan)}")
    if task is None and _ignores_its_head(source, job):
        raise InputError(
            f"{name} is a {source.architecture}, whose head Seqsmith does not read. Fine-tune it "
            f"first, or give --task {job.task_name} to use it without that head."
        )
    if adapted:
        adapted.require_intact()
    elif not source.export:
        require_intact(plan.checkpoint)
    step = source.export.step if source.export else stored_step(plan.checkpoint)
    if source.format != "huggingface":
        name = source.location
    log.info("Using %s, step %d.", name, step or 0)
    if plan.unused:
        plan.announce(name)
    announce_decoding(job.settings, source)
    return Model(job, plan, name, step, adapted)


def _with_settings_of(export: OnnxExport, given: LayeredSettings) -> LayeredSettings:
    """Adds an export's seed and precision. One in float32 can be run in int8 too."""
    wanted = given.get("eval.precision", export.precision)
    if wanted not in (export.precision, "int8"):
        raise InputError(
            f"{export.folder} was exported in {export.precision}, so it cannot run in {wanted}. "
            "Leave out --precision, or use the checkpoint that it was made from."
        )
    fixed = {"eval.precision": export.precision, "train.seed": export.seed}
    return given.add(Layer.CHECKPOINT, fixed)


def _describe_heads(source: Source, job: Job, plan: WarmStart) -> str:
    """Says which heads a checkpoint has, and how to use it."""
    tasks = [name for name, kind in TASKS.items() if kind.head_weight in source.shapes]
    if source.task:
        tasks = [source.task]
    if others := [name for name in tasks if name != job.task_name]:
        return f"Its head is for {others[0]}: give --task {others[0]}, or fine-tune it first."
    # A pooler lies below every head, and the transformers folders of bare encoders have one.
    unread = [name for name in plan.unused if not name.startswith("pooler/")]
    kind = f"It is a {source.architecture}, and" if source.architecture else "It"
    if not unread:
        return f"{kind} has no head. Fine-tune it first, or run `seqsmith embed`."
    return (
        f"{kind} has a head that is left unread: {', '.join(unread[:4])}. "
        "Fine-tune it first, or name another --task."
    )


def _ignores_its_head(source: Source, job: Job) -> bool:
    """Returns whether a model that was saved with a head for labels would run without it."""
    has_head = (source.architecture or "").endswith(_LABELLING_CLASSES)
    return has_head and job.task_name in (DEFAULT_TASK, "masked_lm")
