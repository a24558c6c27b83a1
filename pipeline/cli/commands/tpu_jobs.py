"""Runs `seqsmith tpu status`, `logs`, `delete` and `list`. Nothing here imports TensorFlow."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, astuple
from datetime import datetime, timedelta, timezone
from typing import Any

from seqsmith.launch import gcloud, gcloud_arguments, lifecycle
from seqsmith.launch.apis.protocol import Resource, parse_time
from seqsmith.launch.apis.select import ask_each
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.job import Tpu, checked_model_dir, require_project_id
from seqsmith.launch.status import Status, find_resource, read_log, read_status, saved_model_dir

log = logging.getLogger(__name__)

# Maps each flag to the section of gcloud's configuration that holds its default.
_SECTIONS = {"project": "core", "zone": "compute"}


def _place(flags: Mapping[str, Any], *names: str) -> list[str]:
    """Returns the values of --project or --zone. A missing one comes from gcloud."""
    place = {name: flags.get(name) for name in names}
    if missing := [name for name, value in place.items() if value is None]:
        advice = "Give " + " and ".join(f"--{name}" for name in missing)
        try:
            configured = gcloud.ask(gcloud_arguments.configuration())
        except LaunchError as error:
            raise LaunchError(f"{advice}, since gcloud cannot be asked: {error}") from None
        for name in missing:
            place[name] = configured.get(_SECTIONS[name], {}).get(name)
            if not place[name]:
                raise LaunchError(f"Give --{name}, or set gcloud's {_SECTIONS[name]}/{name}.")
    return [str(value) for value in place.values()]


def named_tpu(flags: Mapping[str, Any]) -> Tpu:
    return Tpu(flags["name"], *_place(flags, "project", "zone"))


def _find_job(flags: Mapping[str, Any]) -> Status:
    tpu = named_tpu(flags)
    given = flags.get("model_dir")
    model_dir = saved_model_dir(tpu) if given is None else checked_model_dir(given)
    found = read_status(tpu, model_dir)
    lifecycle.require_ours(found.resource)
    if not (found.resource or found.record):
        if found.denial:
            raise found.denial
        reason = (
            f"it did not run the latest job in {model_dir}. Check the name, project and zone."
            if model_dir
            else "this machine did not submit it. For a job that has ended, add --model_dir."
        )
        raise LaunchError(f"There is no TPU {tpu.name} in {tpu.zone}, and {reason}")
    return found


def status(flags: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    found = _find_job(flags)
    if found.denial:
        raise found.denial  # The job has ended, but its TPU may still be there.
    yield found.summary()
    if not found.is_active and found.is_tpu_running:
        command = f"seqsmith tpu delete {found.tpu.flags}"
        log.warning("The TPU still costs money. To end that: %s", command)


def logs(flags: Mapping[str, Any]) -> Iterator[str]:
    found = _find_job(flags)
    if found.model_dir and (text := read_log(found.model_dir)):
        yield text.removesuffix("\n")
    else:
        log.info("There is no log yet. The job is %s.", found.state)


def delete(flags: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    tpu = named_tpu(flags)
    resource = find_resource(tpu)
    if resource is None:
        log.info("There is no TPU %s in %s.", tpu.name, tpu.zone)
    lifecycle.delete(resource)
    yield asdict(tpu) | {"deleted": resource is not None}


def list_all(flags: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    (project,) = _place(flags, "project")
    require_project_id(project)
    is_empty = True
    # Each API's answer is printed as it comes, so that a failure of the next hides nothing.
    for resources in ask_each(lambda api: api.find_all(project)):
        for resource in sorted(resources, key=lambda found: astuple(found.tpu)):
            is_empty = False
            yield _listed(resource)
    if is_empty:
        log.info("Found no TPU that Seqsmith created in the project %s.", project)


def _listed(resource: Resource) -> dict[str, Any]:
    age_hours = None
    if resource.created:
        age = datetime.now(timezone.utc) - parse_time(resource.created)
        age_hours = round(age / timedelta(hours=1), 2)
    return asdict(resource.tpu) | {
        "api": resource.api,
        "kind": "queued_resource" if resource.queued else "tpu",
        "accelerator_type": resource.accelerator_type,
        "tpu_state": resource.service_state,
        "age_hours": age_hours,
        "model_dir": resource.model_dir,
    }
