"""Compute Engine, where one host of v5p or v6e is an instance like any other."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from seqsmith.launch import gcloud
from seqsmith.launch.apis.protocol import Api, Resource, State, parse_time, require_listed
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.gcloud_arguments import (
    JSON,
    CommandLine,
    compute_command,
    job_flags,
    list_command,
)
from seqsmith.launch.job import GRACE_SECONDS, LABEL, MODEL_DIR_KEY, Tpu, TpuJob

_MACHINE_TYPES = {
    "v5p-8": "ct5p-hightpu-4t",
    "v6e-1": "ct6e-standard-1t",
    "v6e-4": "ct6e-standard-4t",
    "v6e-8": "ct6e-standard-8t",
}
_ACCELERATOR_TYPES = {machine: accelerator for accelerator, machine in _MACHINE_TYPES.items()}
_IMAGE_PROJECT = "ubuntu-os-accelerator-images"
# The image's own size leaves no room for TensorFlow, a checkpoint and the tokenised data.
_DISK_SIZE = "200GB"
# Any other state counts as `starting`, in which a watcher lets a TPU stay only for a time.
_STATES: dict[str, State] = {
    "RUNNING": "running",
    "PENDING_STOP": "stopping",
    "STOPPING": "stopping",
    "SUSPENDING": "stopping",
    "DEPROVISIONING": "stopping",
    "STOPPED": "stopped",
    "SUSPENDED": "stopped",
    "TERMINATED": "stopped",
}
# These are the types of the operations that Google records when it ends an instance itself.
_PREEMPTED = "compute.instances.preempted"
_EXPIRED = "compute.instances.deferredDelete"
_HOST_EVENTS = ("compute.instances.hostError", "compute.instances.terminateOnHostMaintenance")


class ComputeEngine(Api):
    """Google deletes an instance that it preempts, or that outlasts the job's time limit."""

    name = "compute"
    title = "Compute Engine"
    deleter_roles = (
        "roles/compute.instanceAdmin.v1",
        "roles/compute.instanceAdmin",
        "roles/compute.admin",
    )
    preempted_states = ("PENDING_STOP", "STOPPING", "DEPROVISIONING", "STOPPED", "TERMINATED")

    def require_supported(self, job: TpuJob) -> None:
        if job.accelerator.name not in _MACHINE_TYPES:
            raise LaunchError(
                f"--api compute is for {', '.join(_MACHINE_TYPES)}. "
                f"Leave it out for a {job.accelerator.name}."
            )
        if job.queued:
            raise LaunchError("--queued needs the Cloud TPU API. Leave out --api compute.")
        if job.reserved:
            raise LaunchError("With --api compute, give --reservation NAME in place of --reserved.")

    def require_offered(self, job: TpuJob) -> None:
        project, zone = job.tpu.project, job.tpu.zone
        machines = gcloud.ask_list(list_command(["machine-types"], project, f"--zones={zone}"))
        types = [_ACCELERATOR_TYPES[m["name"]] for m in machines if m["name"] in _ACCELERATOR_TYPES]
        require_listed(job.accelerator.name, types, zone, "Change --accelerator_type or --zone.")
        images = gcloud.ask_list(list_command(["images"], _IMAGE_PROJECT, "--no-standard-images"))
        families = {image["family"] for image in images if "family" in image}
        require_listed(job.image.name, families, _IMAGE_PROJECT, "Name a family with --image.")

    def create(self, job: TpuJob, script_path: str, seconds_used: int) -> CommandLine:
        flags = [
            f"--machine-type={_MACHINE_TYPES[job.accelerator.name]}",
            f"--image-family={job.image.name}",
            f"--image-project={_IMAGE_PROJECT}",
            f"--boot-disk-size={_DISK_SIZE}",
            "--maintenance-policy=TERMINATE",  # A TPU cannot migrate while it runs.
            "--scopes=cloud-platform",  # The default scopes neither write to buckets nor delete.
            *job_flags(job, script_path),
        ]
        if job.spot:
            flags.append("--provisioning-model=SPOT")
        if job.reservation:
            flags += ["--provisioning-model=RESERVATION_BOUND", "--reservation-affinity=specific"]
            flags.append(f"--reservation={job.reservation}")
        if job.max_hours is not None:
            seconds_left = max(math.ceil(job.max_hours * 3600) - seconds_used, 0)
            flags.append(f"--max-run-duration={seconds_left + GRACE_SECONDS}s")
        if job.spot or job.reservation or job.max_hours is not None:
            flags.append("--instance-termination-action=DELETE")
        if job.network.subnetwork:
            flags.append(f"--subnet={job.network.subnetwork}")
        if job.network.internal_ips:
            flags.append("--no-address")
        return _command("create", job.tpu, *flags)

    def delete(self, tpu: Tpu, *, queued: bool) -> CommandLine:
        return _command("delete", tpu)

    def find(self, tpu: Tpu) -> Resource | None:
        instance = gcloud.ask(_command("describe", tpu, JSON), missing_ok=True)
        if not instance:
            return None
        found = self._of_instance(tpu, instance)
        if found.fingerprint is None:
            # An instance without a TPU has nothing to do with a job that shares its name.
            return found if found.accelerator_type else None
        if found.state == "stopped":
            return dataclasses.replace(found, state=_ending_by_google(tpu) or "stopped")
        return found

    def find_all(self, project: str) -> list[Resource]:
        line = list_command(["instances"], project, f"--filter=labels.{LABEL}:*")
        return [
            self._of_instance(Tpu(item["name"], project, _last_part(item["zone"])), item)
            for item in gcloud.ask_list(line)
            if LABEL in item.get("labels", {})
        ]

    def why_gone(self, tpu: Tpu) -> State:
        return _ending_by_google(tpu) or "gone"

    def print_state(self, tpu: Tpu) -> CommandLine:
        return _command("describe", tpu, "--format=value(status)")

    def print_label(self, tpu: Tpu) -> CommandLine:
        return _command("describe", tpu, f"--format=value(labels.{LABEL})")

    def self_deletions(self, job: TpuJob) -> list[CommandLine]:
        # This command has no --async. The deletion goes on when it stops the command's machine.
        return [self.delete(job.tpu, queued=False)]

    def _of_instance(self, tpu: Tpu, instance: Mapping[str, Any]) -> Resource:
        word = instance.get("status")
        state = _STATES.get(word or "", "starting")
        items = instance.get("metadata", {}).get("items", [])
        return Resource(
            tpu=tpu,
            api=self.name,
            accelerator_type=_ACCELERATOR_TYPES.get(_last_part(instance.get("machineType", ""))),
            fingerprint=instance.get("labels", {}).get(LABEL),
            model_dir={item["key"]: item.get("value") for item in items}.get(MODEL_DIR_KEY),
            state=state,
            service_state=word,
            reason=instance.get("statusMessage", ""),
            created=instance.get("creationTimestamp"),
        )


def _command(verb: str, tpu: Tpu, *flags: str) -> CommandLine:
    return compute_command(["instances", verb, tpu.name], tpu, *flags)


def _last_part(url: str) -> str:
    return url.rpartition("/")[2]


def _ending_by_google(tpu: Tpu) -> State | None:
    """Returns how Google ended the latest instance of this name, or None if it did not."""
    flags = [f"--zones={tpu.zone}", f"--filter=targetLink~/instances/{tpu.name}$"]
    operations = gcloud.ask_list(list_command(["operations"], tpu.project, *flags))
    operations.sort(key=lambda operation: parse_time(operation["insertTime"]))
    kinds: list[str] = []
    for operation in operations:
        if _last_part(operation["targetLink"]) != tpu.name:
            continue
        if operation["operationType"] not in ("insert", "start"):
            kinds.append(operation["operationType"])
        elif "error" not in operation:
            kinds = []
    if _EXPIRED in kinds:
        return "out_of_time"
    # An instance may restart after an event on its host, and be stopped by somebody later.
    if _PREEMPTED in kinds or (kinds and kinds[-1] in _HOST_EVENTS):
        return "preempted"
    return None
