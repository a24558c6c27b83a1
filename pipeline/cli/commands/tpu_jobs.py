"""Runs `seqsmith tpu status`, `logs` and `delete`. Nothing here imports TensorFlow."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from seqsmith.launch import gcloud, gcloud_arguments, lifecycle
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.job import Tpu, checked_model_dir
from seqsmith.launch.status import Status, find_resources, read_log, read_status, saved_model_dir

log = logging.getLogger(__name__)

# Maps each flag to the section of gcloud's configuration that holds its default.
_SECTIONS = {"project": "core", "zone": "compute"}


def named_tpu(flags: Mapping[str, Any]) -> Tpu:
    """Returns the TPU that the flags name. A missing project or zone comes from gcloud."""
    place = {name: flags.get(name) for name in _SECTIONS}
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
    return Tpu(flags["name"], str(place["project"]), str(place["zone"]))


def _find_job(flags: Mapping[str, Any]) -> Status:
    tpu = named_tpu(flags)
    given = flags.get("model_dir")
    model_dir = saved_model_dir(tpu) if given is None else checked_model_dir(given)
    found = read_status(tpu, model_dir)
    lifecycle.require_ours(tpu, found.resources)
    if not (found.resources or found.record):
        reason = (
            f"it did not run the latest job in {model_dir}. Check the name, project and zone."
            if model_dir
            else "this machine did not submit it. For a job that has ended, add --model_dir."
        )
        raise LaunchError(f"There is no TPU {tpu.name} in {tpu.zone}, and {reason}")
    return found


def status(flags: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    found = _find_job(flags)
    yield found.summary()
    if not found.is_active and found.resources.state == "running":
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
    resources = find_resources(tpu)
    if not resources:
        log.info("There is no TPU %s in %s.", tpu.name, tpu.zone)
    lifecycle.delete(tpu, resources)
    yield asdict(tpu) | {"deleted": bool(resources)}
