"""How a job stands, from its TPU while there is one, and from its bucket afterwards."""

import contextlib
import json
import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from seqsmith.launch import gcloud, gcloud_arguments
from seqsmith.launch.errors import NotFound
from seqsmith.launch.job import LABEL, LOG, MODEL_DIR_KEY, RECORD, Record, Tpu, job_file

log = logging.getLogger(__name__)

State = Literal[
    "queued",
    "starting",
    "running",
    "succeeded",
    "failed",
    "preempted",
    "stopped",
    "refused",
    "gone",
]
_OF_NODE: dict[str, State] = {
    "READY": "running",
    "PREEMPTED": "preempted",
    "TERMINATED": "preempted",
    "STOPPED": "stopped",
    "DELETING": "gone",
}
_OF_QUEUE: dict[str, State] = {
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
    """What the service holds under a name, as gcloud describes it. Empty for what is absent."""

    node: dict[str, Any]
    queue: dict[str, Any]

    def __bool__(self) -> bool:
        return bool(self.node or self.queue)

    def _nodes(self) -> list[dict[str, Any]]:
        """The TPU as it is, and as the queued resource asks for it."""
        specs = self.queue.get("tpu", {}).get("nodeSpec", [{}]) if self.queue else []
        return [self.node] * bool(self.node) + [spec.get("node", {}) for spec in specs]

    @property
    def fingerprint(self) -> str | None:
        """None unless all that is there was made for one job of ours."""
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
        state = _OF_QUEUE.get(queued.get("state", ""))
        # A queued resource is also suspended when somebody deletes its TPU.
        if state == "preempted" and queued.get("stateInitiator") == "USER":
            return "gone"
        return state or (_OF_NODE.get(self.node.get("state", ""), "starting") if self else "gone")


@dataclass(frozen=True)
class Status:
    """`record` is None unless the bucket's is about this very job."""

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
        return self.state in ("queued", "starting", "running")

    def summary(self) -> dict[str, Any]:
        outcome = {"state": self.state, "exit_status": self.exit_status}
        places = {"tpu_state": self.resources.service_state, "model_dir": self.model_dir}
        reason = {"reason": self.resources.refusal} if self.resources.refusal else {}
        return asdict(self.tpu) | outcome | places | reason


def find_resources(tpu: Tpu) -> Resources:
    node: dict[str, Any] = {}
    queue: dict[str, Any] = {}
    with contextlib.suppress(NotFound):
        node = gcloud.ask(gcloud_arguments.describe(gcloud_arguments.NODE, tpu))
    if not node or node.get("queuedResource"):
        with contextlib.suppress(NotFound):
            queue = gcloud.ask(gcloud_arguments.describe(gcloud_arguments.QUEUE, tpu))
    return Resources(node, queue)


def read_record(model_dir: str) -> Record | None:
    path = job_file(model_dir, RECORD)
    try:
        return Record.from_json(gcloud.run(gcloud_arguments.read(path)), path)
    except NotFound:
        return None


def read_log(model_dir: str) -> str:
    try:
        return gcloud.run(gcloud_arguments.read(job_file(model_dir, LOG)))
    except NotFound:
        return ""


def look(tpu: Tpu, model_dir: str | None = None) -> Status:
    """`model_dir` is for when the TPU is gone."""
    # In this order, since a job writes its record and then deletes its TPU.
    resources = find_resources(tpu)
    model_dir = resources.model_dir or model_dir
    record = read_record(model_dir) if model_dir else None
    is_ours = record and record.tpu == tpu
    if not is_ours or (record and resources and record.fingerprint != resources.fingerprint):
        record = None
    return Status(tpu, resources, model_dir, record)


def _note(tpu: Tpu) -> Path:
    root = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(root, "seqsmith", "jobs", tpu.project, tpu.zone, f"{tpu.name}.json")


def remember(tpu: Tpu, model_dir: str) -> None:
    """Notes on this machine where the job reports, so that its name is enough to find it."""
    try:
        _note(tpu).parent.mkdir(parents=True, exist_ok=True)
        _note(tpu).write_text(json.dumps({"model_dir": model_dir}))
    except OSError as error:
        log.warning("%s. Once the TPU is gone, status and logs will need --model_dir.", error)


def recall(tpu: Tpu) -> str | None:
    try:
        return json.loads(_note(tpu).read_text())["model_dir"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
