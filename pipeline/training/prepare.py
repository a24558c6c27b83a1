"""Prepares a training run, and checks all of its input before the first step."""

import contextlib
import dataclasses
import logging
import math
import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from seqsmith.data import disk, files, readers, storage
from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples, encode_cached, log_summary
from seqsmith.data.readers import Data, FilesConfig
from seqsmith.data.sources import absolute_source
from seqsmith.data.traits import data_traits_of
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import frozen_names
from seqsmith.model_fns.step.steps import require_weights
from seqsmith.model_fns.tasks.base import ZERO_WEIGHT_ROWS
from seqsmith.model_fns.tasks.rewards.config import RewardFunction
from seqsmith.model_fns.warm_start import REPORT, all_shapes, plan_warm_start, require_same_source
from seqsmith.optimizers.config import with_defaults
from seqsmith.optimizers.schedules import learning_rate_at
from seqsmith.optimizers.selector import describe
from seqsmith.pipeline.checkpoints.adapted import BASE_FINGERPRINT
from seqsmith.pipeline.checkpoints.families.detect import canonical_name, own_source
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.onnx_export import export_folder
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.checkpoints.tensors import checkpoint_fingerprint, verify_checkpoint
from seqsmith.pipeline.config.parsing import section_of
from seqsmith.pipeline.config.sections import RuntimeConfig, WarmStartConfig
from seqsmith.pipeline.jobs.build import new_job, refuse_int8
from seqsmith.pipeline.jobs.job import Job, Path, TaskChoice
from seqsmith.pipeline.jobs.lora import with_lora, with_saved_lora
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings, given_settings
from seqsmith.pipeline.jobs.resolve import resolve_job
from seqsmith.pipeline.jobs.reward import with_reward, with_reward_defaults
from seqsmith.pipeline.jobs.teacher import with_teacher
from seqsmith.pipeline.runtimes import machine, memory
from seqsmith.pipeline.runtimes.engine import Devices
from seqsmith.pipeline.runtimes.select import describe_devices, find_devices, make_runtime
from seqsmith.pipeline.training import command, resuming, starting
from seqsmith.pipeline.training.direction import with_direction
from seqsmith.pipeline.training.loop import TrainingLoop, Validation

log = logging.getLogger(__name__)

# A run saves these sections beside those of its task, and inherits them when it resumes.
_RUN_SECTIONS = ("train", "optimizer", "eval", "warm_start", "distill", "reward", "files")
_DEFAULT_EPOCHS = 3
_ROWS_CHECKED_FIRST = 10_000
_SUMMARIES_IN_A_RUN = 1000
_NARROWEST_FASTER_IN_BFLOAT16 = 256


def train(
    model_dir: Path | None = None,
    train_data: Data | None = None,
    *,
    eval_data: Data | None = None,
    init_checkpoint: Path | None = None,
    task: TaskChoice = None,
    reward: RewardFunction | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Trains in `model_dir`, or resumes the run that is there.

    Args:
        train_data: A path, as the commands take it, or a list of dicts. `eval_data` is alike.
        task: A `Task`, `"module:Class"`, or a built-in name. Default: the checkpoint's, or seq2seq.
        reward: Trains a seq2seq model to maximise `reward(prediction, reference)` of two texts.
        settings: Maps `section.key` to a value, or a section to a dict of its keys.

    Returns:
        `step`, the `updates` made by this call, the last `checkpoint`, `stopped_early`, and the
        `best` evaluation or None. With `files.skip_bad_rows`, `skipped_rows` too.

    Raises:
        InputError: Before the first step, for a file or setting that cannot be used.
        FloatingPointError: If a loss or gradient is not finite. No checkpoint holds that step.
        KeyboardInterrupt: After SIGINT or SIGTERM, once the run is saved; at once after a second.
        TimeoutError: If no step finishes for `runtime.stall_seconds`.
        OSError: If the disk is full. Earlier checkpoints are whole.
        MemoryError: If a step runs out of memory.
    """
    given = given_settings(settings)
    refuse_int8(given)
    in_memory = {}
    for key, path in (("train.model_dir", model_dir), ("warm_start.checkpoint", init_checkpoint)):
        if path is not None:
            given = given.add(Layer.PYTHON, {key: os.fspath(path)})
    for key, data in (("train.data", train_data), ("eval.data", eval_data)):
        if isinstance(data, str | os.PathLike):
            given = given.add(Layer.PYTHON, {key: os.fspath(data)})
        elif data is not None:
            given = given.add(Layer.PYTHON, {key: None})
            in_memory[key] = data
        given = given.map_value(key, absolute_source)
    if not given.get("train.model_dir"):
        raise InputError("Say where to save the run, with --model_dir.")
    given = given.map_value("train.model_dir", files.absolute)
    for key in resuming.SOURCE_KEYS:
        given = given.map_value(key, canonical_name)

    folder = ModelDir(given["train.model_dir"])
    if export_folder(folder.path):
        raise InputError(f"{folder.path} is an ONNX export. Choose another --model_dir.")
    devices = find_devices(section_of(RuntimeConfig, given))
    lock = folder.locked() if devices.is_chief else contextlib.nullcontext()
    with disk.plain_errors(), lock:
        return _train_in(folder, given, task, reward, in_memory, devices)


def _train_in(
    folder: ModelDir,
    settings: LayeredSettings,
    task: TaskChoice,
    reward: RewardFunction | None,
    in_memory: Mapping[str, Data],
    devices: Devices,
) -> dict[str, Any]:
    resuming.require_usable(folder)
    step = folder.newest_intact_step() or 0
    saved = folder.manifest() if step else None
    if saved:
        if init_checkpoint := settings.get("warm_start.checkpoint"):
            require_same_source(folder.path, init_checkpoint)
        inherited = resuming.inherited_settings(saved, (*_RUN_SECTIONS, "lora"))
        settings = settings.add(Layer.SAVED_RUN, inherited)
        command.allow_cloud_lookup(str(dict(settings)))
    else:
        # A run that is older than this setting resumes without it, and so with the same dropout.
        settings = settings.add(Layer.DEFAULT, {"train.round_lengths": True})
    train_data, eval_data = (in_memory.get(k, settings.get(k)) for k in ("train.data", "eval.data"))
    if train_data is None:
        raise InputError("Say what to train on, with --train_data.")
    read = section_of(FilesConfig, settings).read
    train_data, eval_data = read(train_data), eval_data and read(eval_data)
    # A file's fault should not wait for a download. Later rows are checked as they are encoded.
    readers.require_readable(train_data, _ROWS_CHECKED_FIRST)
    if eval_data is not None:
        readers.require_readable(eval_data, settings.get("eval.rows") or _ROWS_CHECKED_FIRST)
    if saved:
        job = _resumed_job(settings, task, own_source(folder.checkpoint(step), saved))
    else:
        job = new_job(with_reward_defaults(settings, reward), task, train_data)
    job = with_reward(job, reward)
    require_weights(job.task)
    job = with_saved_lora(job, saved) if saved else with_lora(job)
    memory.require_room_for_weights(job, devices)
    plan = None if saved else starting.verified_warm_start(job)
    job = check_choices(job, has_eval_data=eval_data is not None)

    examples = encode_for(job, train_data, training=True)
    job = finalize_settings(job, examples.count)
    manifest = job.manifest(*_RUN_SECTIONS)
    manifest.fingerprints["train.data"] = examples.digest
    validation = None
    if eval_data is not None:
        eval_data = readers.first_rows(eval_data, job.config.eval.rows)
        validation = Validation(eval_data, encode_for(job, eval_data, training=False))
        manifest.fingerprints["eval.data"] = validation.examples.digest
    if job.vocabulary:
        resuming.require_own_vocabulary(folder, job.vocabulary.model)
    if teacher := step_traits_of(job.task).external_weights:
        manifest.fingerprints["distill.teacher"] = checkpoint_fingerprint(teacher.checkpoint)
    if saved:
        resuming.require_compatible(saved, manifest, folder)
        checkpoint = folder.checkpoint(step)
        plan_warm_start(job.saved_weights(), checkpoint, stored=all_shapes(checkpoint))
        if job.adaptation:
            verify_checkpoint(job.adaptation.base)
        resuming.inherit_provenance(saved, manifest)
        log.info("Resuming %s at step %d.", folder.path, step)

    memory.require_room(job, devices, examples, "train", step=step)
    if validation:
        memory.require_room(job, devices, validation.examples, "evaluate")
    runtime = make_runtime(job, devices)
    source = job.config.warm_start.checkpoint or ""
    if plan:
        plan.announce(source)
        starting.warn_of_dropped_heads(plan, source)
    _log_setup(job, runtime.name, devices)
    if devices.is_chief:
        folder.rewind(step)
        if job.adaptation and not saved:
            manifest.fingerprints[BASE_FINGERPRINT] = starting.write_base(job, plan)
        folder.write_manifest(manifest, job.vocabulary.model if job.vocabulary else None)
        if plan:
            plan.record(source, folder.path)
        elif not saved and tf.io.gfile.exists(folder.file(REPORT)):
            tf.io.gfile.remove(folder.file(REPORT))
    outcome = TrainingLoop(runtime, folder, step, validation).run(examples, plan)
    return outcome | readers.skip_count(train_data)


def _resumed_job(settings: LayeredSettings, task: TaskChoice, source: Source) -> Job:
    """Returns a job that starts from the run's own checkpoint: its first one may be gone."""
    first_start = section_of(WarmStartConfig, settings)
    settings = settings.select(lambda key: not key.startswith("warm_start."))
    return with_teacher(resolve_job(settings, task, source)).with_sections(warm_start=first_start)


def check_choices(job: Job, *, has_eval_data: bool) -> Job:
    """Refuses settings that do not suit the task. Returns the job with its metric's direction."""
    frozen_names(job.task.weights(), job.config.optimizer.freeze)
    if job.config.train.pack and (reason := data_traits_of(job.task).packing_refusal):
        raise InputError(f"The rows cannot be packed: {reason}. Leave out --pack.")
    config = job.config.eval
    if not has_eval_data and (config.patience or config.metric != "loss"):
        raise InputError("eval.patience and eval.metric need --eval_data.")
    if not has_eval_data and config.at_start:
        raise InputError("eval.at_start needs --eval_data.")
    return with_direction(job)


def encode_for(job: Job, data: Data, *, training: bool) -> Examples:
    # The hosts of a TPU pod read the examples themselves, and can reach only the bucket.
    model_dir = job.config.train.model_dir or ""
    shared = job.config.runtime.use_tpu and not storage.is_local(model_dir)
    root = os.path.join(model_dir, "cache") if shared else None
    packed = training and job.config.train.pack
    examples = encode_cached(job.task, data, training=training, packed=packed, root=root)
    log_summary(examples, data)
    if examples.rates.get(ZERO_WEIGHT_ROWS) == 1:
        raise InputError(
            f"No row of {readers.source_name(data)} adds anything to the loss. Check "
            "--weight_column, or lm.omit_labels."
        )
    return examples


def finalize_settings(job: Job, rows: int) -> Job:
    """Decides the settings that depend on the number of training rows, or on the machine."""
    train, optimizer = job.config.train, job.config.optimizer
    passes = (train.epochs or _DEFAULT_EPOCHS) * rows / train.batch_size
    steps = train.steps or max(math.ceil(round(passes, 6)), 1)
    log_steps = train.log_steps or max(steps // _SUMMARIES_IN_A_RUN, 1)
    precision = train.precision or _faster_precision(job)
    train = dataclasses.replace(
        train, steps=steps, epochs=None, log_steps=log_steps, precision=precision
    )
    if job.vocabulary and optimizer.hidden_size is None:
        optimizer = dataclasses.replace(optimizer, hidden_size=job.config.model.hidden_size)
    try:
        warm_started = job.config.warm_start.checkpoint is not None
        optimizer = with_defaults(optimizer, train_steps=steps, warm_started=warm_started)
    except ValueError as error:
        raise InputError(str(error)) from None
    return job.with_sections(train=train, optimizer=optimizer)


def _faster_precision(job: Job) -> str:
    # A user's own task may not expect bfloat16.
    is_worthwhile = job.vocabulary and job.config.model.hidden_size >= _NARROWEST_FASTER_IN_BFLOAT16
    is_native = machine.runs_on_cpu(job.config.runtime) and machine.cpu_has_bfloat16()
    return "bfloat16" if is_worthwhile and is_native else "float32"


def _log_setup(job: Job, runtime: str, devices: Devices) -> None:
    train, optimizer = job.config.train, job.config.optimizer
    weights = {**job.task.weights(), **job.saved_weights()}
    frozen = weights.keys() - job.trained_weights().keys()
    sizes = {name: math.prod(weight.shape) for name, weight in weights.items()}
    log.info(
        "%s parameters%s, batch %d, %s, %s runtime on %s.",
        f"{sum(sizes.values()):,}",
        f" ({sum(sizes[name] for name in frozen):,} frozen)" if frozen else "",
        *(train.batch_size, train.precision, runtime),
        describe_devices(job.config.runtime, devices),
    )
    on_cpu = machine.runs_on_cpu(job.config.runtime)
    if train.precision == "bfloat16" and on_cpu and not machine.cpu_has_bfloat16():
        log.warning("This CPU has no fast bfloat16: --precision float32 is quicker here.")
    last = (train.steps or 1) - 1
    rates = ", ".join(
        f"{float(learning_rate_at(step, optimizer, train.steps)):.3g} at step {step}"
        for step in sorted({0, min(optimizer.warmup_steps or 0, last), last})
    )
    log.info("%s; %s schedule: %s.", describe(optimizer), optimizer.schedule, rates)
    if optimizer.schedule != "inverse_sqrt" and (optimizer.warmup_steps or 0) > last + 1:
        log.warning(
            "The run ends within its warm-up of %d steps, before the rate has risen. Lower "
            "optimizer.warmup_steps, or choose another --schedule.",
            optimizer.warmup_steps,
        )
