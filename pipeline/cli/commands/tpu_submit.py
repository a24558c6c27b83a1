"""`seqsmith tpu submit`: from the flags of `train` to a job on a TPU of its own."""

import dataclasses
import logging
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from seqsmith.data.settings import Settings
from seqsmith.launch import gcloud_arguments, lifecycle
from seqsmith.launch.accelerators import Accelerator, parse_accelerator
from seqsmith.launch.bundle import Bundle
from seqsmith.launch.errors import JobFailed, LaunchError
from seqsmith.launch.images import choose_image
from seqsmith.launch.job import Tpu, TpuJob, checked_model_dir
from seqsmith.launch.packages import Package, open_package, require_shipped
from seqsmith.launch.script import SETTINGS
from seqsmith.launch.wheel import build_wheel
from seqsmith.pipeline.cli.arguments import Arguments
from seqsmith.pipeline.cli.commands.tpu_jobs import named_tpu
from seqsmith.pipeline.config.parsing import nested, section_of
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.tpu.staging import Staging

log = logging.getLogger(__name__)

_DEFAULT_RESTARTS, _MOST_RESTARTS = 10, 1_000_000


def submit(arguments: Arguments) -> Iterator[Mapping[str, Any] | str]:
    options = arguments.options
    max_restarts = arguments.count("max_restarts", 0, _MOST_RESTARTS, _DEFAULT_RESTARTS)
    if "max_restarts" in options and not options.get("watch"):
        raise LaunchError("Only --watch restarts a job. Add it, or leave out --max_restarts.")
    accelerator = parse_accelerator(options["accelerator_type"])
    model_dir = checked_model_dir(arguments.settings.get("train.model_dir"))
    runtime = accelerator.runtime(arguments.settings.get("runtime.name"))
    job = TpuJob(
        tpu=named_tpu(options),
        accelerator=accelerator,
        image=choose_image(accelerator, runtime, options.get("image")),
        model_dir=model_dir,
        spot=options.get("spot", False),
        queued=options.get("queued", False),
        keep=options.get("keep", False),
        service_account=options.get("service_account"),
        task=options.get("task"),
    )
    settings = {**arguments.settings, "train.model_dir": model_dir}
    settings |= _runtime_settings(settings, job.tpu, accelerator, runtime)
    packages = [open_package(path) for path in options.get("extra_package", ())]
    require_shipped(job.task, packages)
    if not options.get("skip_check"):
        _check(arguments.settings, job, packages)
    log.info(
        "%s with %s and the %s runtime: untested on real hardware.",
        *(accelerator.name, job.image.name, runtime),
    )

    bundle, is_printed = Bundle(tempfile.mkdtemp(prefix="seqsmith-job-"), model_dir), False
    try:
        job = _pack(job, settings, packages, bundle)
        if options.get("dry_run"):
            is_printed = True  # The commands name the folder, so it stays for them.
            yield _dry_run(job, bundle)
        elif options.get("watch"):
            lifecycle.submit(job, bundle)
            yield from _watch(job, bundle, max_restarts)
        else:
            yield lifecycle.submit(job, bundle).summary()
            log.info("To follow it: seqsmith tpu logs %s", job.tpu.flags)
    finally:
        if not is_printed:
            shutil.rmtree(bundle.folder)


def _runtime_settings(given: Settings, tpu: Tpu, accelerator: Accelerator, name: str) -> Settings:
    decided = {
        "runtime.use_tpu": True,
        "runtime.num_shards": accelerator.replicas,
        "runtime.tpu": tpu.name if accelerator.hosts > 1 else None,
        "runtime.master": None,
    }
    for key, value in decided.items():
        if given.get(key) not in (None, value):
            raise LaunchError(f"Leave out {key}: it follows from --name and --accelerator_type.")
    decided["runtime.name"] = name
    section_of(RuntimeConfig, given | decided)
    return decided


def _check(settings: Mapping[str, Any], job: TpuJob, packages: Sequence[Package]) -> None:
    from seqsmith.pipeline.tpu.check import check  # Slow to import, and not always needed.

    # First, so that the code that is checked is the code that is shipped.
    sys.path[:0] = [package.import_from for package in packages if package.import_from]
    check(settings, job.task, job.accelerator)


def _pack(job: TpuJob, settings: Settings, packages: Sequence[Package], bundle: Bundle) -> TpuJob:
    staged = Staging(settings, bundle)
    extras = staged.extras | ({"estimator"} if job.image.has_estimator else set())
    wheel, content = build_wheel(tfds="TFDS_DATA_DIR" in staged.environment, extras=extras)
    code: dict[str, Path | bytes] = {
        wheel: content,
        SETTINGS: yaml.safe_dump(nested(staged.settings), width=sys.maxsize).encode(),
    }
    for package in packages:
        code |= package.files
    job = dataclasses.replace(
        job,
        environment=job.image.environment(job.tpu.name) | staged.environment,
        buckets=tuple(sorted(staged.buckets)),
        packages=(wheel, *(package.archive for package in packages if package.archive)),
    )
    return bundle.seal(job, code)


def _dry_run(job: TpuJob, bundle: Bundle) -> str:
    script = bundle.script_path(job)
    deletion = gcloud_arguments.delete(
        gcloud_arguments.QUEUE if job.queued else gcloud_arguments.NODE, job.tpu
    )
    parts = {
        "Stage the code, the settings and the inputs": shlex.join(bundle.upload_command()),
        "Create the TPU, which starts the job": shlex.join(bundle.create_command(job)),
        "End the job early, as `seqsmith tpu delete` does": shlex.join(deletion),
        str(script.with_name(SETTINGS)): script.with_name(SETTINGS).read_text("utf-8"),
        str(script): script.read_text("utf-8"),
    }
    return "\n\n".join(f"### {title}\n{text.rstrip()}" for title, text in parts.items())


def _watch(job: TpuJob, bundle: Bundle, max_restarts: int) -> Iterator[Mapping[str, Any]]:
    watcher = lifecycle.Watcher(job, bundle, max_restarts)
    try:
        status = watcher.watch()
    except KeyboardInterrupt:
        raise KeyboardInterrupt(
            f"The job goes on unwatched. To end it: seqsmith tpu delete {job.tpu.flags}"
        ) from None
    yield status.summary() | {"restarts": watcher.restarts}
    if status.state != "succeeded":
        how = f"failed with exit status {status.exit_status}" if status.exit_status else None
        raise JobFailed(
            f"The job {how or f'did not end: its TPU is {status.state}'}. "
            f"See: seqsmith tpu logs {job.tpu.flags}"
        )
