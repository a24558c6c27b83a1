"""Starts a job once, watches it through preemptions, and deletes its TPU."""

import logging
from time import sleep

from seqsmith.launch import gcloud, gcloud_arguments
from seqsmith.launch.access import require_access
from seqsmith.launch.bundle import Bundle
from seqsmith.launch.errors import AlreadyExists, GcloudError, JobFailed, LaunchError, NoRoom
from seqsmith.launch.gcloud_arguments import NODE, QUEUE
from seqsmith.launch.job import LABEL, Tpu, TpuJob
from seqsmith.launch.status import (
    Resources,
    Status,
    find_resources,
    read_log,
    read_record,
    read_status,
    save_model_dir,
)

log = logging.getLogger(__name__)

_POLL_SECONDS = 30
_CAPACITY_SECONDS = 300
_MAX_ATTEMPTS = 20  # A poll or a deletion is tried this many times.


def require_ours(tpu: Tpu, resources: Resources) -> None:
    if resources and resources.fingerprint is None:
        raise LaunchError(
            f"Seqsmith did not create {tpu.name} in {tpu.zone} (it has no label {LABEL}), and "
            "leaves it alone. Use another --name, or delete it yourself with gcloud."
        )


def delete(tpu: Tpu, resources: Resources) -> None:
    """Deletes what `find_resources` has just found, and waits until it is gone."""
    require_ours(tpu, resources)
    fingerprint = resources.fingerprint
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        if not resources or resources.fingerprint != fingerprint:
            return
        log.info("Deleting %s.", tpu.name)
        try:
            gcloud.run_if_found(gcloud_arguments.delete(QUEUE if resources.queue else NODE, tpu))
            return
        except GcloudError:
            # The service refuses while it is setting the TPU up, or already taking it down.
            was_changing = resources.is_changing
            resources = find_resources(tpu)
            is_final = resources and not (was_changing or resources.is_changing)
            if is_final or attempt == _MAX_ATTEMPTS:
                raise
            sleep(_POLL_SECONDS if resources.is_changing else 0)


def submit(job: TpuJob, bundle: Bundle) -> Status:
    """Stages the job and creates its TPU, unless it is already under way or done."""
    tpu = job.tpu
    before = read_status(tpu, job.model_dir)
    require_ours(tpu, before.resources)
    is_same = before.record is not None and before.record.fingerprint == job.fingerprint
    if before.is_active and before.resources.fingerprint != job.fingerprint:
        raise LaunchError(
            f"{tpu.name} is busy with a job that has other settings, inputs or code. Use another "
            f"--name and --model_dir, or end it with: seqsmith tpu delete {tpu.flags}"
        )
    if before.is_active or (is_same and before.state == "succeeded"):
        log.info("This job was submitted before (%s), so no TPU is created.", before.state)
        save_model_dir(tpu, job.model_dir)
        return before
    is_kept = before.record and before.record.keep and before.resources.state == "running"
    if is_kept or before.state == "stopped":
        raise LaunchError(
            f"{tpu.name} was kept from an earlier job. Use another --name, or first run: "
            f"seqsmith tpu delete {tpu.flags}"
        )
    if before.record is None or before.model_dir != job.model_dir:
        _require_sole_writer(job)
    require_access(job)
    delete(tpu, before.resources)
    log.info("Copying the code and the inputs to %s.", job.model_dir)
    gcloud.run(bundle.upload_command())
    save_model_dir(tpu, job.model_dir)
    _create(job, bundle)
    status = read_status(tpu, job.model_dir)
    _require_accepted(status)
    return status


def _require_sole_writer(job: TpuJob) -> None:
    record = read_record(job.model_dir)
    if record and record.exit_status is None and record.tpu != job.tpu:
        other = read_status(record.tpu)
        if other.is_active and other.model_dir == job.model_dir:
            raise LaunchError(
                f"{record.tpu.name} is already training in {job.model_dir}. Use another "
                f"--model_dir, or end it with: seqsmith tpu delete {record.tpu.flags}"
            )


def _create(job: TpuJob, bundle: Bundle) -> None:
    log.info("Asking for a %s named %s. This can take minutes.", job.accelerator.name, job.tpu.name)
    try:
        gcloud.run(bundle.create_command(job))
    except AlreadyExists:
        # Another submit or watcher of the same job may have created the TPU first.
        if find_resources(job.tpu).fingerprint != job.fingerprint:
            raise


def _require_accepted(status: Status) -> None:
    if status.state == "refused":
        delete(status.tpu, status.resources)
        raise gcloud.explain(status.resources.refusal, f"The request for {status.tpu.name}")


class Watcher:
    """Shows a job's log, and recreates its TPU after a preemption."""

    def __init__(self, job: TpuJob, bundle: Bundle, max_restarts: int) -> None:
        self.restarts = 0
        self._job = job
        self._bundle = bundle
        self._max_restarts = max_restarts
        self._shown = ""

    def watch(self) -> Status:
        """Waits for the job's end, deletes its TPU unless it is kept, and returns the status."""
        job = self._job
        state = None
        while True:
            status = self._poll()
            if status.resources and status.resources.fingerprint != job.fingerprint:
                raise JobFailed(f"{job.tpu.name} now belongs to another job, and is left alone.")
            if status.state != state:
                state = status.state
                log.info("%s: %s.", job.tpu.name, state)
            _require_accepted(status)
            if status.state == "preempted":
                self._restart(status)
            elif not status.is_active:
                break
            sleep(_POLL_SECONDS)
        if job.keep or status.state == "stopped" or not status.resources:
            return status
        delete(job.tpu, status.resources)
        return Status(job.tpu, Resources({}, {}), status.model_dir, status.record)

    def _poll(self) -> Status:
        """Shows new log lines and returns the status. Retries, since a network can drop out."""
        failures = 0
        while True:
            try:
                status = read_status(self._job.tpu, self._job.model_dir)
                self._show(read_log(self._job.model_dir))
                return status
            except GcloudError as error:
                failures += 1
                if failures == _MAX_ATTEMPTS:
                    raise GcloudError(f"The job goes on unwatched. {error}") from None
                log.warning("Trying again: %s", str(error).splitlines()[0])
                sleep(_POLL_SECONDS)

    def _show(self, text: str) -> None:
        whole_lines = text[: text.rfind("\n") + 1]
        for line in whole_lines.removeprefix(self._shown).splitlines():
            log.info("| %s", line)
        self._shown = whole_lines

    def _restart(self, status: Status) -> None:
        delete(status.tpu, status.resources)
        while self.restarts < self._max_restarts:
            self.restarts += 1
            log.info("Restart %d of at most %d.", self.restarts, self._max_restarts)
            try:
                return _create(self._job, self._bundle)
            except NoRoom as error:
                log.warning("%s", error)
                if self.restarts < self._max_restarts:
                    sleep(_CAPACITY_SECONDS)
        raise JobFailed(
            f"{status.tpu.name} was preempted, and --max_restarts {self._max_restarts} is used up. "
            "The TPU is deleted. Submit the job again to go on from its last checkpoint."
        )
