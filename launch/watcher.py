"""Watches a job to its end: shows its log, replaces a lost TPU, and limits every wait."""

import dataclasses
import logging
from time import monotonic, sleep

from seqsmith.launch import lifecycle
from seqsmith.launch.bundle import Bundle
from seqsmith.launch.errors import GcloudError, JobFailed, NoRoom
from seqsmith.launch.job import GRACE_SECONDS, TpuJob
from seqsmith.launch.lifecycle import MAX_ATTEMPTS, POLL_SECONDS
from seqsmith.launch.status import Status, read_log, read_status

log = logging.getLogger(__name__)

_CAPACITY_SECONDS = 300
_PASSING_SECONDS = 3600  # A TPU may take this long to start, to stop or to be repaired.
_SILENT_SECONDS = 1200  # A TPU that runs its job rewrites the record far more often than this.


class Watcher:
    """Follows a job that has been submitted. `restarts` counts the attempts to replace its TPU."""

    def __init__(self, job: TpuJob, bundle: Bundle, max_restarts: int) -> None:
        self.restarts = 0
        self._job = job
        self._bundle = bundle
        self._max_restarts = max_restarts
        self._shown_log = ""
        self._shown_state = ""
        self._progress: str | None = None
        self._progress_time = monotonic()
        self._last_poll: tuple[Status, float] | None = None
        self._silent_seconds = 0.0

    def watch(self) -> Status:
        """Waits for the job's end, deletes its TPU unless it is kept, and returns the status."""
        job = self._job
        while True:
            status = self._add_silent_time(self._poll())
            if status.resource and status.resource.fingerprint != job.fingerprint:
                raise JobFailed(f"{job.tpu.name} now belongs to another job, and is left alone.")
            lifecycle.require_accepted(status)
            record = status.record
            if status.is_active and record and record.is_overdue(GRACE_SECONDS):
                return self._end_out_of_time(status)
            if status.state in ("preempted", "lost"):
                loss: str | None = f"was {status.state}"
            elif status.is_active:
                loss = self._limit_wait(status)
            else:
                break
            if loss and record and record.is_overdue():
                return self._end_out_of_time(status)
            if loss:
                self._restart(status, loss)
            sleep(POLL_SECONDS)
        if job.keep or status.state == "stopped":
            return status
        lifecycle.delete(status.resource)
        return dataclasses.replace(status, resource=None)

    def _add_silent_time(self, status: Status) -> Status:
        """Adds to the record's count the time for which the TPU has run since it last reported."""
        now = monotonic()
        before, then = self._last_poll or (status, now)
        self._last_poll = status, now
        if status.record != before.record:
            self._silent_seconds = 0
        elif before.state == status.state == "running":
            self._silent_seconds += now - then
        if status.record is None:
            return status
        seconds = status.seconds_used + int(self._silent_seconds)
        record = dataclasses.replace(status.record, seconds_used=seconds)
        return dataclasses.replace(status, record=record)

    def _end_out_of_time(self, status: Status) -> Status:
        self._delete(status)
        return dataclasses.replace(status, state="out_of_time", resource=None)

    def _delete(self, status: Status) -> None:
        """Deletes the TPU of an unfinished job, and stores the time that it has not reported."""
        lifecycle.delete(status.resource)
        if status.record and self._silent_seconds:
            lifecycle.store_record(status.record, self._bundle)

    def _poll(self) -> Status:
        """Shows what is new and returns the status. Retries, since a network can drop out."""
        job = self._job
        failures = 0
        while True:
            try:
                status = read_status(job.tpu, job.model_dir, job.api)
                self._show_log(read_log(job.model_dir))
                self._show_state(status)
                return status
            except GcloudError as error:
                failures += 1
                if failures == MAX_ATTEMPTS:
                    raise GcloudError(
                        "The job goes on unwatched, and its TPU may cost money. To end it: "
                        f"seqsmith tpu delete {job.tpu.flags}\n{error}"
                    ) from None
                log.warning("Trying again: %s", str(error).splitlines()[0])
                sleep(POLL_SECONDS)

    def _show_log(self, text: str) -> None:
        whole_lines = text[: text.rfind("\n") + 1]
        for line in whole_lines.removeprefix(self._shown_log).splitlines():
            log.info("| %s", line)
        self._shown_log = whole_lines

    def _show_state(self, status: Status) -> None:
        text = _state_text(status)
        if text != self._shown_state:
            log.info("%s: %s.", status.tpu.name, text)
        self._shown_state = text

    def _seconds_in_state(self, status: Status) -> float:
        # A TPU that goes back and forth between starting and stopping makes no progress.
        progress = status.state if status.state in ("queued", "running") else None
        if progress != self._progress:
            self._progress, self._progress_time = progress, monotonic()
        return monotonic() - self._progress_time

    def _limit_wait(self, status: Status) -> str | None:
        """Says why the TPU must be replaced, or gives the job up, if a wait has been too long."""
        waited = self._seconds_in_state(status)
        if status.state == "queued":
            # Google should have refused the request when its time ran out.
            if waited > self._job.max_queue_hours * 3600 + _PASSING_SECONDS:
                lifecycle.delete(status.resource)
                raise JobFailed(
                    f"{status.tpu.name} was {_state_text(status)} for more than --max_queue_hours. "
                    "The request is deleted. Submit the job again, or try another --zone."
                )
        elif status.state != "running":
            if waited > _PASSING_SECONDS:
                return f"was {_state_text(status)} for {waited / 60:.0f} minutes"
        elif self._silent_seconds > _SILENT_SECONDS:
            event = f"reported nothing for {self._silent_seconds / 60:.0f} minutes"
            self._require_replaceable(status, event)
            return event
        return None

    def _require_replaceable(self, status: Status, event: str) -> None:
        """Gives the job up, unless another TPU may do better than this silent one."""
        job = self._job
        if job.keep:
            raise JobFailed(
                f"{job.tpu.name} {event}. It is kept, and costs money until you run: "
                f"seqsmith tpu delete {job.tpu.flags}"
            )
        if status.record and status.record.stage:
            return
        # A script that has never reported would do no better on another TPU.
        self._delete(status)
        raise JobFailed(
            f"{job.tpu.name} {event} after it started, and is deleted. Check that its image has "
            f"gcloud, that its network reaches Google's APIs, and that its account may write to "
            f"{job.model_dir}. To look at the machine, submit the job with --keep."
        )

    def _restart(self, status: Status, event: str) -> None:
        log.warning("%s %s.", status.tpu.name, event)
        self._delete(status)
        self._last_poll, self._silent_seconds = None, 0
        while self.restarts < self._max_restarts:
            self.restarts += 1
            log.info("Restart %d of at most %d.", self.restarts, self._max_restarts)
            # The old stage would make a TPU that never reports look like one that once did.
            lifecycle.store_record(self._job.new_record(status.seconds_used), self._bundle)
            try:
                lifecycle.create(self._job, self._bundle, status.seconds_used)
                self._progress_time = monotonic()
                return
            except NoRoom as error:
                log.warning("%s", error)
                if self.restarts < self._max_restarts:
                    sleep(_CAPACITY_SECONDS)
        raise JobFailed(
            f"{status.tpu.name} {event}, and --max_restarts {self._max_restarts} is used up. "
            "The TPU is deleted. Submit the job again to go on from its last checkpoint."
        )


def _state_text(status: Status) -> str:
    """Returns the job's state, with Google's word for the state of its TPU."""
    word = status.resource and status.resource.service_state
    return f"{status.state} ({word})" if word else status.state
