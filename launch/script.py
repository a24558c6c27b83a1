"""Builds the script that a TPU VM runs when it boots, from `startup.sh` and the job's values.

It is the VM's startup script, so no SSH connection is needed, and a VM that reboots resumes the
job by itself. The user's text enters the script only through `shlex.quote`.
"""

import importlib.resources
import json
import math
import shlex
from collections.abc import Sequence
from dataclasses import asdict

from seqsmith.launch.apis.select import APIS
from seqsmith.launch.gcloud_arguments import storage_command
from seqsmith.launch.images import Image
from seqsmith.launch.job import FOLDER, GRACE_SECONDS, LOG, RECORD, TpuJob, job_file

# These are in the job's code folder.
SETTINGS, MODULES, PROGRAM = "settings.yaml", "modules", "program"
SMOKE_STEPS = 10

# Each stage may take this many seconds. Only --max_hours limits those with 0.
DEADLINES = {"download": 900, "install": 1800, "wait": 1200, "check": 600, "train": 0, "resume": 0}
PATIENCE = {
    "call_seconds": 60,  # For one call of gcloud.
    "save_seconds": GRACE_SECONDS - 300,  # The rest is for the last report and the deletion.
    "shutdown_seconds": 20,
}
# The libtpu that tensorflow-tpu 2.18 requires is published only here.
_LIBTPU_RELEASES = "https://storage.googleapis.com/libtpu-tf-releases/index.html"
_OUTCOME = ("exit_status", "stage", "cause", "seconds_used", "out_of_time")

_Variables = dict[str, int | str | Sequence[str]]


def _tensorflow(image: Image) -> list[str]:
    """Returns pip's arguments for the job's own TensorFlow, or none if the image's is kept."""
    if image.own_tensorflow is None:
        return []
    return [image.own_tensorflow, f"--find-links={_LIBTPU_RELEASES}"]


def _installation(job: TpuJob) -> _Variables:
    image = job.image
    return {
        "download": storage_command(
            "rsync", job_file(job.model_dir, job.code), "code", "--recursive"
        ),
        "modules": MODULES,
        "base_image": int(image.base),
        "version": image.version,
        "tensorflow": _tensorflow(image),
        "packages": [*(f"./code/{package}" for package in job.packages), *image.requirements],
        "finds_libtpu": int(image.loads_plugin and image.own_tensorflow is not None),
    }


def _commands(job: TpuJob) -> _Variables:
    """Returns the stages, and Python's arguments and environment in those that run it."""
    is_pod = job.accelerator.hosts > 1
    stages = ["download", "install", *["wait"] * is_pod, "check", "train", *["resume"] * job.smoke]
    devices = str(job.accelerator.replicas)
    if job.program:
        train = ["seqsmith.pipeline", "run", *job.program]
    else:
        # Only one process may connect to a pod, so the one that trains also tries the devices.
        module = (
            ["seqsmith.pipeline.cli.on_pod", devices, job.tpu.name]
            if is_pod
            else ["seqsmith.pipeline"]
        )
        train = [*module, "train", f"--config=code/{SETTINGS}"]
        train += [f"--task={job.task}"] * bool(job.task) + ["--verbose"] * job.verbose
    environment = {"TF_CPP_MIN_LOG_LEVEL": "0" if job.verbose else "1", **job.environment}
    return {
        "stages": stages,
        "environment": [f"{key}={value}" for key, value in environment.items()],
        "check": ["-m", "seqsmith.pipeline.tpu.first_minute", "pod" if is_pod else devices],
        "train": ["-m", *train],
        "resume": [f"--train_steps={SMOKE_STEPS + 1}"],
    }


def _reporting(job: TpuJob) -> _Variables:
    log, record = job_file(job.model_dir, LOG), job_file(job.model_dir, RECORD)
    identity = {k: v for k, v in asdict(job.new_record()).items() if k not in _OUTCOME}
    return {
        "identity": json.dumps(identity)[1:-1],
        "job_folder": f"{job.model_dir}/{FOLDER}",
        "fetch_log": storage_command("cp", log, "log.txt"),
        "fetch_record": storage_command("cp", record, "job.json"),
        "send_log": storage_command("cp", "sent.txt", log),
        "send_record": storage_command("cp", "job.json", record),
    }


def _machine(job: TpuJob) -> _Variables:
    api = APIS[job.api]
    return {
        "fingerprint": job.fingerprint,
        "hosts": job.accelerator.hosts,
        "spot": int(job.spot),
        "keep": int(job.keep),
        "max_seconds": math.ceil((job.max_hours or 0) * 3600),
        "print_state": api.print_state(job.tpu),
        "print_label": api.print_label(job.tpu),
        "preempted_states": api.preempted_states,
        "manual_deletion": f"seqsmith tpu delete {job.tpu.flags}",
    }


def _assignment(name: str, value: int | str | Sequence[str]) -> str:
    if isinstance(value, int | str):
        return f"{name}={shlex.quote(str(value))}"
    return f"{name}=({shlex.join(value)})"


def startup_script(job: TpuJob) -> str:
    variables = {
        **_machine(job),
        **_installation(job),
        **_commands(job),
        **_reporting(job),
        **PATIENCE,
    }
    lines = ["#!/bin/bash", *(_assignment(name, value) for name, value in variables.items())]
    deadlines = " ".join(f"[{stage}]={seconds}" for stage, seconds in DEADLINES.items())
    lines.append(f"declare -A deadlines=({deadlines})")
    if job.smoke:
        # Each try starts in a new folder, or it would find its steps already made.
        folder = shlex.quote(f"--model_dir={job.model_dir}/run-")
        lines.append(f'train+=({folder}"$(date -u +%Y%m%d-%H%M%S)")')
    deletions = (f"briefly {shlex.join(line)}" for line in APIS[job.api].self_deletions(job))
    lines.append(f"delete_self() {{ {' || '.join(deletions)}; }}")
    body = importlib.resources.files("seqsmith.launch").joinpath("startup.sh").read_text("utf-8")
    return "\n".join([*lines, "", body])
