"""Finds a job's state, from its TPU while there is one, and from its bucket afterwards."""

import json
import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from seqsmith.launch import gcloud
from seqsmith.launch.gcloud_arguments import NODE, QUEUE, describe_tpu, storage_command
from seqsmith.launch.job import LABEL, LOG, MODEL_DIR_KEY, RECORD, Record, Tpu, job_file

log = logging.getLogger(__name__)

ActiveState = Literal["queued", "starting", "running"]
State = Literal[ActiveState, "succeeded", "failed", "preempted", "stopped", "refused", "gone"]
_NODE_STATES: dict[str, State] = {
    "READY": "running",
    "PREEMPTED": "preempted",
    "TERMINATED": "preempted",
    "STOPPED": "stopped",
    "DELETING": "gone",
}
_QUEUE_STATES: dict[str, State] = {
    "CREATING": "queued",
    "ACCEPTED": "queued",
    "WAITING_FOR_RESOURCES": "queued",
    "SUSPENDING": "preempted",
    "SUSPENDED": "preempted",
    "FAILED": "refused",
    "DELETING": "gone",
}


@dataclass(frozen=True)
class Resources:
    """gcloud's descriptions of the TPU and the queued resource of one name; empty if absent."""

    node: dict[str, Any]
    queue: dict[str, Any]

    def __bool__(self) -> bool:
        return bool(self.node or self.queue)

    def _nodes(self) -> list[dict[str, Any]]:
        """Returns the descriptions of the existing TPU and of those that the queue requests."""
        specs = self.queue.get("tpu", {}).get("nodeSpec", [{}]) if self.queue else []
        requested = [spec.get("node", {}) for spec in specs]
        return [self.node, *requested] if self.node else requested

    @property
    def fingerprint(self) -> str | None:
        """Returns the job's fingerprint, or None unless all the resources have the same one."""
        labels = {node.get("labels", {}).get(LABEL) for node in self._nodes()}
        return labels.pop() if len(labels) == 1 else None

    @property
    def model_dir(self) -> str | None:
        return self._nodes()[0].get("metadata", {}).get(MODEL_DIR_KEY) if self else None

    @property
    def service_state(self) -> str | None:
        return self.node.get("state") or self.queue.get("state", {}).get("state")

    @property
    def is_changing(self) -> bool:
        states = {self.node.get("state"), self.queue.get("state", {}).get("state")}
        return bool(states & {"CREATING", "PROVISIONING", "STOPPING", "SUSPENDING", "DELETING"})

    @property
    def refusal(self) -> str:
        return self.queue.get("state", {}).get("failedData", {}).get("error", {}).get("message", "")

    @property
    def state(self) -> State:
        queued = self.queue.get("state", {})
        state = _QUEUE_STATES.get(queued.get("state", ""))
        # A queued resource is also suspended when somebody deletes its TPU.
        is_deleted = state == "preempted" and queued.get("stateInitiator") == "USER"
        if is_deleted or not self:
            return "gone"
        return state or _NODE_STATES.get(self.node.get("state", ""), "starting")


@dataclass(frozen=True)
class Status:
    """The state of a job. `record` is None unless the record in the bucket is this job's."""

    tpu: Tpu
    resources: Resources
    model_dir: str | None
    record: Record | None

    @property
    def exit_status(self) -> int | None:
        return self.record.exit_status if self.record else None

    @property
    def state(self) -> State:
        if self.exit_status is None:
            return self.resources.state
        return "failed" if self.exit_status else "succeeded"

    @property
    def is_active(self) -> bool:
        return self.state in get_args(ActiveState)

    def summary(self) -> dict[str, Any]:
        outcome = {"state": self.state, "exit_status": self.exit_status}
        places = {"tpu_state": self.resources.service_state, "model_dir": self.model_dir}
        reason = {"reason": self.resources.refusal} if self.resources.refusal else {}
        return asdict(self.tpu) | outcome | places | reason


def find_resources(tpu: Tpu) -> Resources:
    node = gcloud.ask(describe_tpu(NODE, tpu), missing_ok=True)
    if node and not node.get("queuedResource"):
        return Resources(node, {})
    return Resources(node, gcloud.ask(describe_tpu(QUEUE, tpu), missing_ok=True))


def read_record(model_dir: str) -> Record | None:
    path = job_file(model_dir, RECORD)
    text = gcloud.run_if_found(storage_command("cat", path))
    return None if text is None else Record.from_json(text, path)


def read_log(model_dir: str) -> str:
    return gcloud.run_if_found(storage_command("cat", job_file(model_dir, LOG))) or ""


def read_status(tpu: Tpu, model_dir: str | None = None) -> Status:
    """Returns the status of a TPU's job. `model_dir` locates the record once the TPU is gone."""
    # The TPU is read before the record, since a job writes its record and then deletes its TPU.
    resources = find_resources(tpu)
    model_dir = resources.model_dir or model_dir
    record = read_record(model_dir) if model_dir else None
    is_other_job = record and resources and record.fingerprint != resources.fingerprint
    if is_other_job or (record and record.tpu != tpu):
        record = None
    return Status(tpu, resources, model_dir, record)


def _note_path(tpu: Tpu) -> Path:
    root = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(root, "seqsmith", "jobs", tpu.project, tpu.zone, f"{tpu.name}.json")


def save_model_dir(tpu: Tpu, model_dir: str) -> None:
    """Saves the job's model directory on this machine, so that its name is enough to find it."""
    try:
        _note_path(tpu).parent.mkdir(parents=True, exist_ok=True)
        _note_path(tpu).write_text(json.dumps({"model_dir": model_dir}))
    except OSError as error:
        log.warning("%s. Once the TPU is gone, status and logs will need --model_dir.", error)


def saved_model_dir(tpu: Tpu) -> str | None:
    try:
        return json.loads(_note_path(tpu).read_text())["model_dir"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
