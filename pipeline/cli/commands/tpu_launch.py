"""Runs `seqsmith tpu check` and `tpu submit`, which take the flags of `train`."""

import dataclasses
import logging
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence

import yaml

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.launch import lifecycle
from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.launch.apis.select import APIS
from seqsmith.launch.bundle import Bundle, Files
from seqsmith.launch.errors import JobFailed, LaunchError
from seqsmith.launch.images import choose_image, choose_program_image
from seqsmith.launch.job import TpuJob
from seqsmith.launch.packages import Package, open_package, require_shipped
from seqsmith.launch.program import open_program
from seqsmith.launch.program_arguments import named_buckets, refuse_local_paths
from seqsmith.launch.script import SETTINGS
from seqsmith.launch.status import Status
from seqsmith.launch.watcher import Watcher
from seqsmith.launch.wheel import build_wheel
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.cli.commands.tpu_options import (
    bare_job,
    chosen_api,
    job_folder,
    require_consistent,
    warn_of_risks,
)
from seqsmith.pipeline.config.flags import TRAIN_FLAGS, without
from seqsmith.pipeline.config.parsing import nest_by_section, section_of
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings
from seqsmith.pipeline.tpu import compiler
from seqsmith.pipeline.tpu.check import check_job
from seqsmith.pipeline.tpu.program_check import warn_of_missing_names
from seqsmith.pipeline.tpu.smoke import smoke_settings
from seqsmith.pipeline.tpu.staging import Staging

log = logging.getLogger(__name__)

_DEFAULT_RESTARTS, _MOST_RESTARTS = 10, 1_000_000


def check(arguments: Arguments) -> Results:
    options = arguments.options
    if options.get("install_compiler"):
        if arguments.settings or options.keys() - {"install_compiler", "verbose"}:
            raise InputError("Give --install_compiler alone, then run the check.")
        yield {"compiler": compiler.install()}
        return
    if not options.get("accelerator_type"):
        raise InputError("Say which TPU to check for, such as --accelerator_type v3-8.")
    accelerator = parse_accelerator(options["accelerator_type"])
    findings, problem = check_job(arguments.settings, options.get("task"), accelerator)
    yield findings
    if problem:
        raise InputError(problem)


def submit(arguments: Arguments) -> Results:
    options = arguments.options
    max_restarts = arguments.count("max_restarts", 0, _MOST_RESTARTS, _DEFAULT_RESTARTS)
    require_consistent(options)
    model_dir = job_folder(arguments)
    fill = _program_job if "script" in options else _training_job

    bundle = Bundle(tempfile.mkdtemp(prefix="seqsmith-job-"), model_dir)
    keep_folder = False
    try:
        job = fill(arguments, bundle)
        warn_of_risks(job)
        if options.get("dry_run"):
            keep_folder = True  # The printed commands need the folder, so it is kept.
            yield _dry_run_text(job, bundle)
        elif options.get("watch"):
            lifecycle.submit(job, bundle)
            yield from _watch(job, bundle, max_restarts)
        else:
            yield lifecycle.submit(job, bundle).summary()
            log.info("To follow it: seqsmith tpu logs %s", job.tpu.flags)
    finally:
        if not keep_folder:
            shutil.rmtree(bundle.folder)


def _training_job(arguments: Arguments, bundle: Bundle) -> TpuJob:
    """Checks a job of `seqsmith train`, and puts its code, settings and inputs in `bundle`."""
    options = arguments.options
    accelerator = parse_accelerator(options["accelerator_type"])
    runtime = accelerator.runtime(arguments.settings.get("runtime.name"))
    image = choose_image(accelerator, runtime, options.get("image"), chosen_api(options))
    job = bare_job(arguments, accelerator, image)
    settings = _settings_on_tpu(arguments.settings, job, runtime)
    packages = [open_package(path) for path in options.get("extra_package", ())]
    require_shipped(job.task, packages)
    if not options.get("skip_check"):
        # These paths come first, so that the code that is checked is the code that is shipped.
        sys.path[:0] = [package.import_from for package in packages if package.import_from]
        _, problem = check_job(arguments.settings, job.task, accelerator)
        if problem:
            raise InputError(problem)
    setup = f"{accelerator.name} with {job.image.name} and the {runtime} runtime"
    log.info("%s: untested on real hardware.", setup)

    staged = Staging(smoke_settings(settings) if job.smoke else settings, bundle)
    extras = staged.extras | ({"estimator"} if job.image.has_estimator else set())
    wheel = build_wheel(tfds="TFDS_DATA_DIR" in staged.environment, extras=extras)
    text = yaml.safe_dump(nest_by_section(staged.settings), width=sys.maxsize)
    job = dataclasses.replace(
        job, environment=staged.environment, buckets=tuple(sorted(staged.buckets))
    )
    return _seal(job, bundle, wheel, packages, {SETTINGS: text.encode()})


def _program_job(arguments: Arguments, bundle: Bundle) -> TpuJob:
    """Checks a job of `seqsmith run`, and puts its code in `bundle`."""
    options = arguments.options
    _refuse_training_flags(arguments)
    accelerator = parse_accelerator(options["accelerator_type"])
    tf2 = options.get("tf2", False)
    image = choose_program_image(accelerator, options.get("image"), chosen_api(options), tf2=tf2)
    job = bare_job(arguments, accelerator, image)
    script, *words = options["script"]
    program = open_program(script)
    packages = [open_package(path) for path in options.get("extra_package", ())]
    refuse_local_paths(words)
    api = ["--tf2"] if tf2 else []
    if not options.get("skip_check"):
        warn_of_missing_names(program.folder, api)
    log.info("%s with %s: untested on real hardware.", accelerator.name, job.image.name)

    job = dataclasses.replace(
        job, program=(*api, program.on_tpu, *words), buckets=named_buckets(words)
    )
    # A program may import TFDS, as it can wherever else Seqsmith is installed.
    wheel = build_wheel(tfds=True, extras=["estimator"])
    return _seal(job, bundle, wheel, packages, program.files)


def _refuse_training_flags(arguments: Arguments) -> None:
    flags = without(TRAIN_FLAGS, "model_dir", "verbose")
    # --set and --config are among the options, and would make their settings look like flags.
    given = [name for name in flags if name in arguments.options]
    given = given or [name for name, flag in flags.items() if flag.key in arguments.settings]
    if given:
        raise LaunchError(
            f"--{given[0]} is a flag of seqsmith train, which --script does not run. "
            "Put the program's own arguments after --."
        )


def _settings_on_tpu(given: LayeredSettings, job: TpuJob, runtime: str) -> Settings:
    """Returns the settings that the job runs with. Refuses any that contradict its TPU."""
    decided = {
        "runtime.use_tpu": True,
        "runtime.num_shards": job.accelerator.replicas,
        "runtime.tpu": job.tpu.name if job.accelerator.hosts > 1 else None,
        "runtime.master": None,
    }
    for key, value in decided.items():
        if given.get(key) not in (None, value):
            raise LaunchError(f"Leave out {key}: it follows from --name and --accelerator_type.")
    computed = {**decided, "runtime.name": runtime, "train.model_dir": job.model_dir}
    settings = given.add(Layer.COMPUTED, computed)
    section_of(RuntimeConfig, settings)  # Validates the section before a TPU is rented.
    return dict(settings)


def _seal(
    job: TpuJob, bundle: Bundle, wheel: tuple[str, bytes], packages: Sequence[Package], files: Files
) -> TpuJob:
    """Adds Seqsmith's wheel, the user's packages and `files` to the bundle, as the job's code."""
    wheel_name, content = wheel
    code = {wheel_name: content, **files}
    for package in packages:
        code |= package.files
    job = dataclasses.replace(
        job,
        environment={**job.image.environment(job.tpu.name), **job.environment},
        packages=(wheel_name, *(package.archive for package in packages if package.archive)),
    )
    return bundle.seal(job, code)


def _dry_run_text(job: TpuJob, bundle: Bundle) -> str:
    script = bundle.script_path(job)
    deletion = APIS[job.api].delete(job.tpu, queued=job.queued)
    parts = {
        "Stage the code, the settings and the inputs": shlex.join(bundle.upload_command()),
        "Create the TPU, which starts the job": shlex.join(bundle.create_command(job)),
        "End the job early, as `seqsmith tpu delete` does": shlex.join(deletion),
    }
    for path in [script] if job.program else [script.with_name(SETTINGS), script]:
        parts[str(path)] = path.read_text("utf-8")
    return "\n\n".join(f"### {title}\n{text.rstrip()}" for title, text in parts.items())


def _watch(job: TpuJob, bundle: Bundle, max_restarts: int) -> Results:
    watcher = Watcher(job, bundle, max_restarts)
    try:
        status = watcher.watch()
    except KeyboardInterrupt:
        advice = f"To end it: seqsmith tpu delete {job.tpu.flags}"
        raise KeyboardInterrupt(f"The job goes on unwatched. {advice}") from None
    yield status.summary() | {"restarts": watcher.restarts}
    if status.state != "succeeded":
        raise JobFailed(f"The job {_outcome(status)}\nSee: seqsmith tpu logs {job.tpu.flags}")


def _outcome(status: Status) -> str:
    if status.state == "out_of_time":
        return "has used its --max_hours. Submit it again to go on from its last checkpoint."
    if status.record is None or status.state != "failed":
        return f"did not end: its TPU is {status.state}."
    stage = f" at the stage {status.record.stage}" if status.record.stage else ""
    cause = f":\n{status.record.cause}" if status.record.cause else "."
    return f"failed with exit status {status.exit_status}{stage}{cause}"
