"""Builds the gcloud command lines that the launcher runs or prints. Nothing here runs one."""

import itertools
from collections.abc import Mapping

from seqsmith.launch.job import LABEL, MODEL_DIR_KEY, Tpu, TpuJob

CommandLine = list[str]

NODE, QUEUE = "tpu-vm", "queued-resources"
_JSON = "--format=json"


def _dict_flag(name: str, items: Mapping[str, str]) -> str:
    """Returns a KEY=VALUE flag. `^SEPARATOR^` keeps gcloud from splitting a value at a comma."""
    pairs = [f"{key}={value}" for key, value in items.items()]
    candidates = (f"@{number}@" if number else "@" for number in itertools.count())
    separator = next(mark for mark in candidates if not any(mark in pair for pair in pairs))
    return f"--{name}=^{separator}^{separator.join(pairs)}"


def _tpu_command(kind: str, verb: str, tpu: Tpu, *flags: str) -> CommandLine:
    place = [f"--project={tpu.project}", f"--zone={tpu.zone}"]
    return ["gcloud", "compute", "tpus", kind, verb, tpu.name, *place, *flags, "--quiet"]


def create_tpu(job: TpuJob, script_path: str) -> CommandLine:
    if job.queued:
        flags = [f"--node-id={job.tpu.name}", f"--runtime-version={job.image.name}"]
    else:
        flags = [f"--version={job.image.name}"]
    flags += [
        f"--accelerator-type={job.accelerator.name}",
        f"--labels={LABEL}={job.fingerprint}",
        _dict_flag("metadata", {MODEL_DIR_KEY: job.model_dir}),
        _dict_flag("metadata-from-file", {"startup-script": script_path}),
    ]
    if job.spot:
        flags.append("--spot")
    if job.service_account:
        flags.append(f"--service-account={job.service_account}")
    return _tpu_command(QUEUE if job.queued else NODE, "create", job.tpu, *flags)


def describe_tpu(kind: str, tpu: Tpu, field: str | None = None) -> CommandLine:
    return _tpu_command(kind, "describe", tpu, f"--format=value({field})" if field else _JSON)


def delete(kind: str, tpu: Tpu, *, wait: bool = True) -> CommandLine:
    """Returns the command that deletes a TPU, or a queued resource together with its TPU."""
    flags = ["--force"] if kind == QUEUE else []
    if not wait:
        flags.append("--async")
    return _tpu_command(kind, "delete", tpu, *flags)


def storage_command(*words: str) -> CommandLine:
    return ["gcloud", "storage", *words, "--quiet"]


def configuration() -> CommandLine:
    return ["gcloud", "config", "list", _JSON, "--quiet"]


def describe_project(project: str) -> CommandLine:
    return ["gcloud", "projects", "describe", project, _JSON, "--quiet"]


def get_iam_policy(resource: str) -> CommandLine:
    return [*_iam_command("get-iam-policy", resource), _JSON, "--quiet"]


def grant_role(resource: str, account: str, role: str) -> CommandLine:
    """Returns the command that grants a role. It is printed for the user, and never run."""
    flags = [f"--member=serviceAccount:{account}", f"--role={role}"]
    return [*_iam_command("add-iam-policy-binding", resource), *flags]


def _iam_command(verb: str, bucket_or_project: str) -> CommandLine:
    group = ["storage", "buckets"] if bucket_or_project.startswith("gs://") else ["projects"]
    return ["gcloud", *group, verb, bucket_or_project]
