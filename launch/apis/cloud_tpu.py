"""The Cloud TPU API, which has every generation, pods, and a queue."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from seqsmith.launch import gcloud
from seqsmith.launch.apis.protocol import Api, Resource, State, require_listed
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.gcloud_arguments import (
    JSON,
    CommandLine,
    compute_command,
    job_flags,
    list_command,
)
from seqsmith.launch.job import LABEL, MODEL_DIR_KEY, Tpu, TpuJob

Description = Mapping[str, Any]

_NODE, _QUEUE = "tpu-vm", "queued-resources"
# Any other state counts as `starting`, in which a watcher lets a TPU stay only for a time.
_NODE_STATES: dict[str, State] = {
    "READY": "running",
    "STOPPING": "stopping",
    "HIDING": "stopping",
    "STOPPED": "stopped",
    "PREEMPTED": "preempted",
    "TERMINATED": "preempted",
    "HIDDEN": "lost",
    "UNKNOWN": "lost",
    "DELETING": "gone",
}
# In any other state, the state of the queued resource's TPU counts.
_QUEUE_STATES: dict[str, State] = {
    "CREATING": "queued",
    "ACCEPTED": "queued",
    "WAITING_FOR_RESOURCES": "queued",
    "SUSPENDING": "preempted",
    "SUSPENDED": "preempted",
    "FAILED": "refused",
    "DELETING": "gone",
}


class CloudTpu(Api):
    """A TPU is a node. If it was queued for, it has a queued resource of the same name."""

    name = "tpu"
    title = "the Cloud TPU API"
    deleter_roles = ("roles/tpu.admin",)
    preempted_states = ("PREEMPTED", "TERMINATED", "STOPPING", "DELETING")

    def require_supported(self, job: TpuJob) -> None:
        if job.reservation:
            raise LaunchError(
                "The Cloud TPU API takes no reservation's name. Give --reserved in place of "
                "--reservation, or add --api compute."
            )

    def require_offered(self, job: TpuJob) -> None:
        zone = job.tpu.zone

        def listed(what: str, key: str) -> list[str]:
            line = list_command(["tpus", _NODE, what], job.tpu.project, f"--zone={zone}")
            return [item[key] for item in gcloud.ask_list(line)]

        types = listed("accelerator-types", "type")
        require_listed(job.accelerator.name, types, zone, "Change --accelerator_type or --zone.")
        images = listed("versions", "version")
        require_listed(job.image.name, images, zone, "Name one with --image, or change --zone.")

    def create(self, job: TpuJob, script_path: str, seconds_used: int) -> CommandLine:
        if job.queued:
            flags = [
                f"--node-id={job.tpu.name}",
                f"--runtime-version={job.image.name}",
                f"--valid-until-duration={math.ceil(job.max_queue_hours * 3600)}s",
            ]
        else:
            flags = [f"--version={job.image.name}"]
        flags += [f"--accelerator-type={job.accelerator.name}", *job_flags(job, script_path)]
        if job.spot:
            flags.append("--spot")
        if job.reserved:
            flags.append("--reserved")
        if job.network.subnetwork:
            flags.append(f"--subnetwork={job.network.subnetwork}")
        if job.network.internal_ips:
            flags.append("--internal-ips")
        return _command(_QUEUE if job.queued else _NODE, "create", job.tpu, *flags)

    def delete(self, tpu: Tpu, *, queued: bool) -> CommandLine:
        if queued:
            return _command(_QUEUE, "delete", tpu, "--force")
        return _command(_NODE, "delete", tpu)

    def find(self, tpu: Tpu) -> Resource | None:
        node = gcloud.ask(_command(_NODE, "describe", tpu, JSON), missing_ok=True)
        if node and not node.get("queuedResource"):
            return self._of_node(tpu, node)
        queue = gcloud.ask(_command(_QUEUE, "describe", tpu, JSON), missing_ok=True)
        if not queue:
            return self._of_node(tpu, node) if node else None
        request = self._of_queue(tpu, queue)
        if not node:
            return request
        machine = self._of_node(tpu, node)
        is_same_job = machine.fingerprint == request.fingerprint
        return dataclasses.replace(
            machine,
            queued=True,
            fingerprint=machine.fingerprint if is_same_job else None,
            state=request.state if request.service_state in _QUEUE_STATES else machine.state,
            reason=request.reason or machine.reason,
        )

    def find_all(self, project: str) -> list[Resource]:
        found = []
        for kind, parse in {_NODE: self._of_node, _QUEUE: self._of_queue}.items():
            # The zone `-` stands for all zones.
            for item in gcloud.ask_list(list_command(["tpus", kind], project, "--zone=-")):
                node = item if kind == _NODE else _requested_node(item)
                if LABEL in node.get("labels", {}):
                    *_, zone, _, name = item["name"].split("/")
                    found.append(parse(Tpu(name, project, zone), item))
        return found

    def why_gone(self, tpu: Tpu) -> State:
        # A node that Google takes back stays listed, so somebody has deleted this one.
        return "gone"

    def print_state(self, tpu: Tpu) -> CommandLine:
        return _command(_NODE, "describe", tpu, "--format=value(state)")

    def print_label(self, tpu: Tpu) -> CommandLine:
        return _command(_NODE, "describe", tpu, f"--format=value(labels.{LABEL})")

    def self_deletions(self, job: TpuJob) -> list[CommandLine]:
        of_node = _command(_NODE, "delete", job.tpu, "--async")
        if not job.queued:
            return [of_node]
        # An image's gcloud may be too old for queued resources. The TPU itself is what costs money.
        return [_command(_QUEUE, "delete", job.tpu, "--force", "--async"), of_node]

    def _of_node(self, tpu: Tpu, node: Description) -> Resource:
        word = node.get("state")
        return Resource(
            tpu=tpu,
            api=self.name,
            accelerator_type=node.get("acceleratorType"),
            fingerprint=node.get("labels", {}).get(LABEL),
            model_dir=node.get("metadata", {}).get(MODEL_DIR_KEY),
            state=_NODE_STATES.get(word or "", "starting"),
            service_state=word,
            reason=node.get("healthDescription", ""),
            created=node.get("createTime"),
        )

    def _of_queue(self, tpu: Tpu, queue: Description) -> Resource:
        progress = queue.get("state", {})
        word = progress.get("state")
        state = _QUEUE_STATES.get(word, "starting")
        # A queued resource is also suspended when somebody deletes its TPU.
        is_deleted = state == "preempted" and progress.get("stateInitiator") == "USER"
        return dataclasses.replace(
            self._of_node(tpu, _requested_node(queue)),
            queued=True,
            state="gone" if is_deleted else state,
            service_state=word,
            reason=progress.get("failedData", {}).get("error", {}).get("message", ""),
            created=queue.get("createTime"),
        )


def _command(kind: str, verb: str, tpu: Tpu, *flags: str) -> CommandLine:
    return compute_command(["tpus", kind, verb, tpu.name], tpu, *flags)


def _requested_node(queue: Description) -> Description:
    """Returns the node that a queued resource asks for, or {} unless it asks for exactly one."""
    specs = queue.get("tpu", {}).get("nodeSpec", [])
    return specs[0].get("node", {}) if len(specs) == 1 else {}
