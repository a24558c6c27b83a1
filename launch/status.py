"""Finds a job's state, from its TPU while there is one, and from its bucket afterwards."""

import json
import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from seqsmith.launch import gcloud
from seqsmith.launch.apis.protocol import ActiveState, Api, Resource, State
from seqsmith.launch.apis.select import APIS, ask_each
from seqsmith.launch.errors import ApiOff, Denied
from seqsmith.launch.gcloud_arguments import storage_command
from seqsmith.launch.job import LOG, RECORD, Record, Tpu, job_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    """The state of a job.

    Attributes:
        record: None unless the record in the bucket is this job's.
        denial: The refusal of an API that may have the TPU, if none was found.
    """

    tpu: Tpu
    state: State
    resource: Resource | None
    model_dir: str | None
    record: Record | None
    denial: Denied | None = None

    @property
    def exit_status(self) -> int | None:
        return self.record.exit_status if self.record else None

    @property
    def seconds_used(self) -> int:
        return self.record.seconds_used if self.record else 0

    @property
    def is_active(self) -> bool:
        return self.state in get_args(ActiveState)

    @property
    def is_tpu_running(self) -> bool:
        return self.resource is not None and self.resource.state == "running"

    def summary(self) -> dict[str, Any]:
        resource, record = self.resource, self.record
        summary = asdict(self.tpu) | {
            "state": self.state,
            "exit_status": self.exit_status,
            "stage": record.stage if record else None,
            "cause": record.cause if record else None,
            "hours_used": round(self.seconds_used / 3600, 2),
            "tpu_state": resource.service_state if resource else None,
            "model_dir": self.model_dir,
        }
        return summary | ({"reason": resource.reason} if resource and resource.reason else {})


def _search(tpu: Tpu, api: str | None) -> tuple[Resource | None, dict[str, Denied]]:
    """Returns the TPU of this name, where Seqsmith's comes first, and the APIs' refusals.

    It looks in `api`, or else in all of them.
    """
    denials: dict[str, Denied] = {}
    if api is not None:
        return APIS[api].find(tpu), denials

    def find(each: Api) -> Resource | None:
        try:
            return each.find(tpu)
        except Denied as error:
            denials[each.name] = error
            raise

    foreign = None
    for found in ask_each(find):
        if found and found.fingerprint:
            return found, denials
        foreign = foreign or found
    return foreign, denials


def _hiding_denial(denials: dict[str, Denied], record: Record | None) -> Denied | None:
    """Returns the refusal that may hide a job's TPU. Without a record, any API may have it."""
    if record and record.exit_status is None:
        return denials.get(record.api)
    suspects = (error for api, error in denials.items() if record is None or api == record.api)
    return next((error for error in suspects if not isinstance(error, ApiOff)), None)


def find_resource(tpu: Tpu) -> Resource | None:
    """Returns the TPU of this name. Raises if it finds none, and an API's refusal may be why."""
    resource, denials = _search(tpu, None)
    if resource is None and denials:
        model_dir = saved_model_dir(tpu)
        record = read_record(model_dir) if model_dir else None
        if denial := _hiding_denial(denials, record if record and record.tpu == tpu else None):
            raise denial
    return resource


def read_record(model_dir: str) -> Record | None:
    path = job_file(model_dir, RECORD)
    text = gcloud.run_if_found(storage_command("cat", path))
    return None if text is None else Record.from_json(text, path)


def read_log(model_dir: str) -> str:
    return gcloud.run_if_found(storage_command("cat", job_file(model_dir, LOG))) or ""


def read_status(tpu: Tpu, model_dir: str | None = None, api: str | None = None) -> Status:
    """Returns the status of a TPU's job. `model_dir` locates the record once the TPU is gone."""
    # The TPU is read before the record, since a job writes its record and then deletes its TPU.
    resource, denials = _search(tpu, api)
    if resource and resource.model_dir:
        model_dir = resource.model_dir
    record = read_record(model_dir) if model_dir else None
    is_other_job = record and resource and record.fingerprint != resource.fingerprint
    if is_other_job or (record and record.tpu != tpu):
        record = None
    denial = None if resource else _hiding_denial(denials, record)
    if denial and record and record.exit_status is None:
        raise denial
    return Status(tpu, _job_state(resource, record), resource, model_dir, record, denial)


def _job_state(resource: Resource | None, record: Record | None) -> State:
    if record is None:
        return resource.state if resource else "gone"
    if record.exit_status is not None:
        if record.out_of_time:
            return "out_of_time"
        return "failed" if record.exit_status else "succeeded"
    state = resource.state if resource else APIS[record.api].why_gone(record.tpu)
    # A job whose TPU went while it was saving for the last time has no hours to resume with.
    if state in ("preempted", "lost", "gone") and record.is_overdue():
        return "out_of_time"
    return state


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
