"""Starts a job once, and deletes its TPU."""

import logging
from time import sleep

from seqsmith.launch import gcloud
from seqsmith.launch.access import require_access
from seqsmith.launch.apis.protocol import Resource
from seqsmith.launch.apis.select import APIS
from seqsmith.launch.bundle import Bundle
from seqsmith.launch.errors import AlreadyExists, Denied, GcloudError, LaunchError, NotFound
from seqsmith.launch.job import LABEL, Record, TpuJob
from seqsmith.launch.status import Status, read_record, read_status, save_model_dir

log = logging.getLogger(__name__)

POLL_SECONDS = 30
MAX_ATTEMPTS = 20  # A poll or a deletion is tried this many times.


def require_ours(resource: Resource | None) -> None:
    if resource and resource.fingerprint is None:
        tpu = resource.tpu
        raise LaunchError(
            f"Seqsmith did not create {tpu.name} in {tpu.zone} (it has no label {LABEL}), and "
            "leaves it alone. Use another --name, or delete it yourself with gcloud."
        )


def delete(resource: Resource | None) -> None:
    """Deletes a TPU or a request that has just been found, and waits until it is gone."""
    require_ours(resource)
    if resource is None:
        return
    tpu, api = resource.tpu, APIS[resource.api]
    for attempt in range(1, MAX_ATTEMPTS + 1):
        try:
            if attempt > 1:
                found = api.find(tpu)
                if found is None or found.fingerprint != resource.fingerprint:
                    return
                resource = found
            log.info("Deleting %s.", tpu.name)
            gcloud.run_if_found(api.delete(tpu, queued=resource.queued))
            return
        except GcloudError as error:
            # A network can drop out, and the service refuses while it is changing the TPU.
            if attempt == MAX_ATTEMPTS or isinstance(error, Denied):
                raise GcloudError(
                    f"{tpu.name} is still there ({resource.service_state}), and may cost money "
                    f"until this succeeds: seqsmith tpu delete {tpu.flags}\n{error}"
                ) from None
            log.warning("%s may cost money until it is deleted. Trying again: %s", tpu.name, error)
            sleep(POLL_SECONDS)


def store_record(record: Record, bundle: Bundle) -> None:
    """Replaces the record in the bucket. Only a job that has no TPU may have this done to it."""
    bundle.put_record(record)
    gcloud.run(bundle.record_command())


def submit(job: TpuJob, bundle: Bundle) -> Status:
    """Stages the job and creates its TPU, unless it is already under way or done."""
    tpu = job.tpu
    before = read_status(tpu, job.model_dir)
    require_ours(before.resource)
    is_same = before.record is not None and before.record.fingerprint == job.fingerprint
    if before.is_active and before.resource and before.resource.fingerprint != job.fingerprint:
        raise LaunchError(
            f"{tpu.name} is busy with a job that has other settings, inputs or code. Use another "
            f"--name and --model_dir, or end it with: seqsmith tpu delete {tpu.flags}"
        )
    if before.is_active or (is_same and before.state == "succeeded"):
        log.info("This job was submitted before (%s), so no TPU is created.", before.state)
        save_model_dir(tpu, job.model_dir)
        return before
    is_kept = before.record and before.record.keep and before.is_tpu_running
    if is_kept or before.state == "stopped":
        raise LaunchError(
            f"{tpu.name} was kept from an earlier job. Use another --name, or first run: "
            f"seqsmith tpu delete {tpu.flags}"
        )
    if before.record is None or before.model_dir != job.model_dir:
        _require_sole_writer(job)
    APIS[job.api].require_offered(job)
    require_access(job)
    delete(before.resource)
    # A job that was cut short goes on counting its hours. One that has ended gets them anew.
    has_ended = before.state in ("failed", "out_of_time")
    seconds_used = before.seconds_used if is_same and not has_ended else 0
    bundle.put_record(job.new_record(seconds_used))
    log.info("Copying the code and the inputs to %s.", job.model_dir)
    gcloud.run(bundle.upload_command())
    save_model_dir(tpu, job.model_dir)
    create(job, bundle, seconds_used)
    status = read_status(tpu, job.model_dir, job.api)
    require_accepted(status)
    return status


def _require_sole_writer(job: TpuJob) -> None:
    record = read_record(job.model_dir)
    if record and record.exit_status is None and record.tpu != job.tpu:
        other = read_status(record.tpu, api=record.api)
        if other.is_active and other.model_dir == job.model_dir:
            raise LaunchError(
                f"{record.tpu.name} is already training in {job.model_dir}. Use another "
                f"--model_dir, or end it with: seqsmith tpu delete {record.tpu.flags}"
            )


def create(job: TpuJob, bundle: Bundle, seconds_used: int) -> None:
    """Creates the TPU of a job that is staged, and that has run for `seconds_used`."""
    log.info("Asking for a %s named %s. This can take minutes.", job.accelerator.name, job.tpu.name)
    try:
        gcloud.run(bundle.create_command(job, seconds_used))
    except AlreadyExists:
        # Another submit or watcher of the same job may have created the TPU first.
        found = APIS[job.api].find(job.tpu)
        if found is None or found.fingerprint != job.fingerprint:
            raise
    except NotFound as error:
        # gcloud ends by describing the new TPU, which Google may have taken back already.
        is_about_tpu = f"/{job.tpu.name}' was not found" in str(error)
        if not (is_about_tpu and APIS[job.api].why_gone(job.tpu) == "preempted"):
            raise


def require_accepted(status: Status) -> None:
    """Deletes a request that the queue has refused, and raises the error that says why."""
    if status.resource and status.state == "refused":
        delete(status.resource)
        raise gcloud.explain(status.resource.reason, f"The request for {status.tpu.name}")
