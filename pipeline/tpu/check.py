"""Checks that a job compiles and fits in a TPU's memory, before the TPU is rented."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.readers import FilesConfig
from seqsmith.data.settings import Settings
from seqsmith.launch.accelerators import Accelerator
from seqsmith.model_fns.estimator import has_estimator
from seqsmith.model_fns.tasks.wrapper import can_predict
from seqsmith.pipeline.config.parsing import section_of
from seqsmith.pipeline.config.sections import TASKS, WarmStartConfig
from seqsmith.pipeline.jobs.build import new_job
from seqsmith.pipeline.jobs.job import Job, TaskChoice
from seqsmith.pipeline.jobs.lora import with_lora
from seqsmith.pipeline.jobs.precedence import Layer, given_settings
from seqsmith.pipeline.jobs.reward import with_reward, with_reward_defaults
from seqsmith.pipeline.runtimes.engine import eval_batch_size
from seqsmith.pipeline.tpu import compiler
from seqsmith.pipeline.tpu.graphs import estimator_graph
from seqsmith.pipeline.tpu.lowering import lower
from seqsmith.pipeline.training.prepare import check_choices, encode_for, finalize_settings

log = logging.getLogger(__name__)

_RELEASED_VOCABULARY_SIZES = {
    "pegasus": 96103,
    "bigbird-base": 50358,
    "bigbird": 96103,
    "bert": 30522,
    "protein": 33,
    "lm": 50_006,
    "lstm": 50_006,
    "": 32128,
}
_NEVER_CHECKED = (
    "the all-reduce between cores, and the memory of its buffers and of the infeed",
    "the TPU's own version of the compiler, which may need a little more or less memory",
    "running on a TPU: its speed, its numerics, and whether its software starts",
)


def check_job(
    given: Mapping[str, Any], task: TaskChoice, accelerator: Accelerator
) -> tuple[dict[str, Any], str | None]:
    """Returns the findings, and a message if a step does not fit in memory.

    Raises `InputError` if the job cannot work. It does not touch the model directory.
    """
    job, unchecked = tpu_job(given, task, accelerator)
    train, cores = job.config.train, accelerator.replicas
    plan = job.plan_warm_start(convert=False)
    if job.source and job.source.convert:
        plan = None  # The graph would need the converted copy, and converting reads every weight.
    rows = {"train": train.batch_size // cores, "eval": eval_batch_size(job.config, cores) // cores}
    if can_predict(job.task):
        rows["predict"] = rows["eval"]

    if job.config.runtime.name == "estimator" and has_estimator():
        for mode in rows:
            log.info("Building TPUEstimator's %s graph for %d cores.", mode, cores)
            estimator_graph(job, mode, plan)
    elif job.config.runtime.name == "estimator":
        unchecked.append("TPUEstimator's graphs: that needs Seqsmith's estimator extra")
    programs = {}
    for mode, size in rows.items():
        log.info("Lowering the %s step through XLA, %d rows on each core.", mode, size)
        programs[mode] = lower(job, mode, size, train.micro_batch_size)

    steps: dict[str, dict[str, Any]] = {mode: {"rows_per_core": n} for mode, n in rows.items()}
    findings: dict[str, Any] = {"accelerator_type": accelerator.name, "cores": cores}
    findings |= {"runtime": job.config.runtime.name, "fits": None, "steps": steps}
    problem = None
    if not compiler.is_installed():
        advice = "run `seqsmith tpu check --install_compiler` first"
        unchecked.append(f"memory and TPU kernels: {advice}")
        programs = {}
    for mode, program in programs.items():
        memory = _compile(program, f"the {mode} step", accelerator)
        steps[mode] |= {"bytes_needed": memory.needed, "bytes_available": memory.available}
        findings["fits"] = memory.fits
        if not memory.fits:
            proposal, remedy = _propose_batch_size(job, mode, rows[mode], memory, accelerator)
            findings |= proposal
            problem = f"On a {accelerator.name} the {mode} step {_describe(memory)}. {remedy}"
            break
    findings["not_checked"] = [*unchecked, *_NEVER_CHECKED]
    log.info("Not checked:\n  %s", "\n  ".join(findings["not_checked"]))
    return findings, problem


def tpu_job(
    given: Mapping[str, Any], task: TaskChoice, accelerator: Accelerator
) -> tuple[Job, list[str]]:
    """Builds the job as the TPU would, reading its data. Also returns what it could not check."""
    if given.get("runtime.num_shards") not in (None, accelerator.replicas):
        raise InputError(
            f"A {accelerator.name} has {accelerator.replicas} devices. Leave out --num_shards."
        )
    runtime: Settings = {"runtime.use_tpu": True, "runtime.num_shards": accelerator.replicas}
    runtime["runtime.name"] = accelerator.runtime(given.get("runtime.name"))
    settings = given_settings(given).add(Layer.COMPUTED, runtime)
    files = section_of(FilesConfig, given)
    data, held_out = (x and files.read(x) for x in map(given.get, ("train.data", "eval.data")))
    text = data
    unchecked = [] if data else ["the data: no --train_data was given"]
    preset = section_of(WarmStartConfig, given).preset
    if isinstance(task, str) and task in TASKS and not given.get("warm_start.checkpoint"):
        preset = preset or TASKS[task].preset
    if preset and not data and not given.get("vocab.file") and not given.get("distill.teacher"):
        # Only the number of ids matters, so any text will do for the pieces.
        columns = ["inputs", "targets", *(x for key, x in given.items() if key.endswith("_column"))]
        text = [dict.fromkeys(filter(None, columns), label) for label in "01"]
        size = next(n for name, n in _RELEASED_VOCABULARY_SIZES.items() if preset.startswith(name))
        settings = settings.add(Layer.COMMAND, {"model.vocab_size": size})
        log.info("Taking a vocabulary of %s ids.", settings["model.vocab_size"])
    job = with_reward(new_job(with_reward_defaults(settings), task, text))
    job = with_lora(job)
    check_choices(job, has_eval_data=bool(given.get("eval.data")))
    train = dataclasses.replace(job.config.train, model_dir="unused")
    job = job.with_sections(train=train)
    count = train.batch_size
    for source, training in ((held_out, False), (data, True)):
        if source:
            count = encode_for(job, source, training=training).count
    return finalize_settings(job, count), unchecked


def _compile(program: bytes, label: str, accelerator: Accelerator) -> compiler.Memory:
    log.info("Compiling %s for a %s. This can take minutes.", label, accelerator.generation)
    memory = compiler.measure(program, accelerator.generation)
    log.info("  It %s.", _describe(memory))
    return memory


def _describe(memory: compiler.Memory) -> str:
    needed = "more" if memory.needed is None else f"{memory.needed / 2**30:.2f} GiB"
    at_least = "" if memory.fits or memory.needed is None else "at least "
    return f"needs {at_least}{needed}, and a device has {memory.available / 2**30:.2f} GiB"


def _propose_batch_size(
    job: Job, mode: str, rows: int, memory: compiler.Memory, accelerator: Accelerator
) -> tuple[dict[str, int | None], str]:
    """Returns the largest batch setting with which the step fits, and a sentence that says so."""

    @functools.lru_cache(4)
    def program(size: int) -> bytes:
        return lower(job, mode, rows, size) if mode == "train" else lower(job, mode, size)

    @functools.cache
    def buffer_plan(size: int) -> compiler.Memory:
        log.info("Trying %d rows at once.", size)
        return compiler.measure(program(size), accelerator.generation, whole=False)

    def plan_with_code(size: int) -> compiler.Memory:
        fits, needed, available = buffer_plan(size)
        needed = needed and needed + code_bytes
        return compiler.Memory(fits and (needed or 0) <= available, needed, available)

    # The search uses quick buffer plans. Only a whole compile gives the generated code's size.
    size = min(rows, job.config.train.micro_batch_size or rows) if mode == "train" else rows
    code_bytes = 0
    while size := compiler.largest_that_fits(plan_with_code, size, memory):
        memory = _compile(program(size), f"{size} rows at once", accelerator)
        if memory.fits:
            break
        code_bytes = max((memory.needed or 0) - (buffer_plan(size).needed or 0), 0)
    if not size:
        return {}, (
            "Not even one row at a time fits. Shorten the sequences, use --precision bfloat16 or "
            "--set train.recompute=true, or choose a TPU with more memory in each device."
        )
    if mode != "train":
        size *= accelerator.replicas
        return {"eval_batch_size": size}, f"The most that fits is --set eval.batch_size={size}."
    remedy = f"The most that fits is --micro_batch_size {size}, and the update stays the same."
    if (even := math.ceil(rows / math.ceil(rows / size))) < size:
        remedy += f" With {even} there are as few passes, and fewer filler rows."
    return {"micro_batch_size": size}, remedy
