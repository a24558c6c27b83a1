"""Builds the gcloud command lines, and parts of them, that are the same under both APIs."""

import itertools
from collections.abc import Mapping, Sequence

from seqsmith.launch.job import LABEL, MODEL_DIR_KEY, Tpu, TpuJob

CommandLine = list[str]

JSON = "--format=json"


def _dict_flag(name: str, items: Mapping[str, str]) -> str:
    """Returns a KEY=VALUE flag. `^SEPARATOR^` keeps gcloud from splitting a value at a comma."""
    pairs = [f"{key}={value}" for key, value in items.items()]
    candidates = (f"@{number}@" if number else "@" for number in itertools.count())
    separator = next(mark for mark in candidates if not any(mark in pair for pair in pairs))
    return f"--{name}=^{separator}^{separator.join(pairs)}"


def compute_command(words: Sequence[str], tpu: Tpu, *flags: str) -> CommandLine:
    """Returns `gcloud compute WORDS` for the TPU's project and zone."""
    place = [f"--project={tpu.project}", f"--zone={tpu.zone}"]
    return ["gcloud", "compute", *words, *place, *flags, "--quiet"]


def list_command(group: Sequence[str], project: str, *flags: str) -> CommandLine:
    return ["gcloud", "compute", *group, "list", f"--project={project}", *flags, JSON, "--quiet"]


def job_flags(job: TpuJob, script_path: str) -> list[str]:
    """Returns the flags of `create` that both APIs spell alike."""
    flags = [
        f"--labels={LABEL}={job.fingerprint}",
        _dict_flag("metadata", {MODEL_DIR_KEY: job.model_dir}),
        _dict_flag("metadata-from-file", {"startup-script": script_path}),
    ]
    if job.service_account:
        flags.append(f"--service-account={job.service_account}")
    if job.network.name:
        flags.append(f"--network={job.network.name}")
    return flags


def storage_command(*words: str) -> CommandLine:
    return ["gcloud", "storage", *words, "--quiet"]


def configuration() -> CommandLine:
    return ["gcloud", "config", "list", JSON, "--quiet"]


def describe_project(project: str) -> CommandLine:
    return ["gcloud", "projects", "describe", project, JSON, "--quiet"]


def get_iam_policy(resource: str) -> CommandLine:
    return [*_iam_command("get-iam-policy", resource), JSON, "--quiet"]


def grant_role(resource: str, account: str, role: str) -> CommandLine:
    """Returns the command that grants a role. It is printed for the user, and never run."""
    flags = [f"--member=serviceAccount:{account}", f"--role={role}"]
    return [*_iam_command("add-iam-policy-binding", resource), *flags]


def _iam_command(verb: str, bucket_or_project: str) -> CommandLine:
    group = ["storage", "buckets"] if bucket_or_project.startswith("gs://") else ["projects"]
    return ["gcloud", *group, verb, bucket_or_project]
