"""Every gcloud command line that we run or print. Nothing here runs one."""

import itertools
from collections.abc import Mapping

from seqsmith.launch.job import FOLDER, LABEL, MODEL_DIR_KEY, Tpu, TpuJob

Line = list[str]

NODE, QUEUE = "tpu-vm", "queued-resources"
_JSON = "--format=json"


def _dict_flag(name: str, items: Mapping[str, str]) -> str:
    """gcloud splits these at commas, unless `^SEPARATOR^` names another separator."""
    pairs = [f"{key}={value}" for key, value in items.items()]
    candidates = (f"@{number}@" if number else "@" for number in itertools.count())
    separator = next(mark for mark in candidates if not any(mark in pair for pair in pairs))
    return f"--{name}=^{separator}^{separator.join(pairs)}"


def _about(kind: str, verb: str, tpu: Tpu, *flags: str) -> Line:
    place = [f"--project={tpu.project}", f"--zone={tpu.zone}"]
    return ["gcloud", "compute", "tpus", kind, verb, tpu.name, *place, *flags, "--quiet"]


def create(job: TpuJob, script_path: str) -> Line:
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
    return _about(QUEUE if job.queued else NODE, "create", job.tpu, *flags)


def describe(kind: str, tpu: Tpu, field: str | None = None) -> Line:
    return _about(kind, "describe", tpu, f"--format=value({field})" if field else _JSON)


def delete(kind: str, tpu: Tpu, *, wait: bool = True) -> Line:
    """Deleting a queued resource takes its TPU with it."""
    flags = ["--force"] * (kind == QUEUE) + ["--async"] * (not wait)
    return _about(kind, "delete", tpu, *flags)


def _storage(*words: str) -> Line:
    return ["gcloud", "storage", *words, "--quiet"]


def upload(folder: str, model_dir: str) -> Line:
    """Large inputs are links in `folder`, and are not sent again if the bucket has them."""
    flags = ["--recursive", "--checksums-only", "--no-ignore-symlinks"]
    return _storage("rsync", folder, f"{model_dir}/{FOLDER}", *flags)


def download(url: str, folder: str) -> Line:
    return _storage("rsync", url, folder, "--recursive")


def copy(source: str, destination: str) -> Line:
    return _storage("cp", source, destination)


def read(url: str) -> Line:
    return _storage("cat", url)


def configuration() -> Line:
    return ["gcloud", "config", "list", _JSON, "--quiet"]


def describe_project(project: str) -> Line:
    return ["gcloud", "projects", "describe", project, _JSON, "--quiet"]


def project_policy(project: str) -> Line:
    return ["gcloud", "projects", "get-iam-policy", project, _JSON, "--quiet"]


def bucket_policy(bucket: str) -> Line:
    return _storage("buckets", "get-iam-policy", bucket, _JSON)


def grant(resource: str, account: str, role: str) -> Line:
    """For a bucket or a project. It is only ever printed."""
    group = ["storage", "buckets"] if resource.startswith("gs://") else ["projects"]
    member = f"--member=serviceAccount:{account}"
    return ["gcloud", *group, "add-iam-policy-binding", resource, member, f"--role={role}"]
