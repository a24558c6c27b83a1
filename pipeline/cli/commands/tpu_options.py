"""Turns the flags of `seqsmith tpu submit` into a job, and warns of what they may cost."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from seqsmith.launch.accelerators import Accelerator
from seqsmith.launch.apis.select import APIS
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.images import Image
from seqsmith.launch.job import (
    DEFAULT_API,
    DEFAULT_QUEUE_HOURS,
    Network,
    TpuJob,
    bucket_of,
    checked_model_dir,
    job_file,
)
from seqsmith.pipeline.cli.arguments import Arguments
from seqsmith.pipeline.cli.commands.tpu_jobs import named_tpu

log = logging.getLogger(__name__)

_SMOKE_FOLDER = "smoke"
_SMOKE_HOURS = 1.0
_TRY_SMOKE = " A cheap first try is --smoke."
_MOST_HOURS = 2000  # Compute Engine takes a time limit of at most 120 days.


def require_consistent(options: Mapping[str, Any]) -> None:
    """Refuses a flag that would have no effect with the others."""
    if "max_restarts" in options and not options.get("watch"):
        raise LaunchError("Only --watch restarts a job. Add it, or leave out --max_restarts.")
    if options.get("tf2") and "script" not in options:
        raise LaunchError("--tf2 describes a program. Name one with --script, or leave out --tf2.")
    if "max_queue_hours" in options and not options.get("queued"):
        raise LaunchError("Only --queued waits for a TPU. Add it, or leave out --max_queue_hours.")
    if options.get("smoke") and "script" in options:
        raise LaunchError("--smoke cannot shorten your own program. Limit it with --max_hours.")


def chosen_api(options: Mapping[str, Any]) -> str:
    name = options.get("api", DEFAULT_API)
    if name not in APIS:
        raise LaunchError(f"--api is {name!r}, but must be {' or '.join(APIS)}.")
    return name


def job_folder(arguments: Arguments) -> str:
    """Returns the job's model directory. A smoke test leaves that of the real job alone."""
    model_dir = checked_model_dir(arguments.settings.get("train.model_dir"))
    if model_dir == bucket_of(model_dir):
        # TensorFlow would read the bucket's own metadata, which no role for objects allows.
        raise LaunchError(f"--model_dir must be a folder in the bucket, such as {model_dir}/run.")
    return job_file(model_dir, _SMOKE_FOLDER) if arguments.options.get("smoke") else model_dir


def bare_job(arguments: Arguments, accelerator: Accelerator, image: Image) -> TpuJob:
    """Returns the job as the flags describe it, before its code and inputs are added."""
    options = arguments.options
    smoke, keep = options.get("smoke", False), options.get("keep", False)
    default_hours = _SMOKE_HOURS if smoke and not keep else None
    job = TpuJob(
        tpu=named_tpu(options),
        accelerator=accelerator,
        image=image,
        model_dir=job_folder(arguments),
        api=chosen_api(options),
        spot=options.get("spot", False),
        queued=options.get("queued", False),
        max_queue_hours=_hours(options, "max_queue_hours") or DEFAULT_QUEUE_HOURS,
        reserved=options.get("reserved", False),
        reservation=options.get("reservation"),
        network=Network(
            options.get("network"), options.get("subnetwork"), options.get("internal_ips", False)
        ),
        keep=keep,
        max_hours=_hours(options, "max_hours") or default_hours,
        smoke=smoke,
        verbose=options.get("verbose", False),
        service_account=options.get("service_account"),
        task=options.get("task"),
    )
    APIS[job.api].require_supported(job)
    return job


def warn_of_risks(job: TpuJob) -> None:
    if job.image.warning:
        log.warning("%s%s", job.image.warning, "" if job.smoke or job.program else _TRY_SMOKE)
    if job.max_hours is None and not job.keep:
        log.warning("Nothing limits what this job costs, even if it hangs. Give --max_hours.")
    if job.network.internal_ips:
        log.warning("With --internal_ips, the subnetwork needs Cloud NAT, or pip cannot install.")


def _hours(options: Mapping[str, Any], flag: str) -> float | None:
    if flag not in options:
        return None
    try:
        hours = float(options[flag])
    except ValueError:
        hours = math.nan
    if not 0 < hours <= _MOST_HOURS:
        raise LaunchError(
            f"--{flag} is {options[flag]!r}, but must be a number of hours, such as 0.5 or 12, "
            f"above 0 and at most {_MOST_HOURS:,}."
        )
    return hours
