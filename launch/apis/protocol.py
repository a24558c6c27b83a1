"""Defines what the launcher needs from an API that creates TPUs, and the states of a job."""

import abc
import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from seqsmith.launch.errors import LaunchError
from seqsmith.launch.gcloud_arguments import CommandLine
from seqsmith.launch.job import Tpu, TpuJob

ActiveState = Literal["queued", "starting", "running", "stopping"]
State = Literal[
    ActiveState,
    "succeeded",
    "failed",
    "out_of_time",
    "preempted",
    "lost",
    "stopped",
    "refused",
    "gone",
]
_NAMES_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Resource:
    """A TPU, or a request for one, as an API describes it.

    Attributes:
        api: The name of the API that it belongs to.
        queued: Whether it is a queued resource, which may or may not have its TPU yet.
        fingerprint: The value of Seqsmith's label, or None if Seqsmith did not create it.
        service_state: Google's own word for its state.
        reason: Google's explanation of its state, if there is one.
        created: The time of its creation, in the form of RFC 3339.
    """

    tpu: Tpu
    api: str
    queued: bool = False
    accelerator_type: str | None
    fingerprint: str | None
    model_dir: str | None
    state: State
    service_state: str | None
    reason: str
    created: str | None


class Api(abc.ABC):
    """Creates, finds and deletes TPUs. A method that returns a command line runs nothing.

    Attributes:
        name: The value of `--api`.
        title: The API's name in messages.
        deleter_roles: The roles that let a TPU delete itself. Messages propose the first.
        preempted_states: What `print_state` prints while Google takes the TPU back.
    """

    name: str
    title: str
    deleter_roles: tuple[str, ...]
    preempted_states: tuple[str, ...]

    @abc.abstractmethod
    def require_supported(self, job: TpuJob) -> None:
        """Refuses a job whose flags this API does not take. Asks Google nothing."""

    @abc.abstractmethod
    def require_offered(self, job: TpuJob) -> None:
        """Refuses a job whose accelerator type or image its zone does not offer."""

    @abc.abstractmethod
    def create(self, job: TpuJob, script_path: str, seconds_used: int) -> CommandLine:
        """Returns the command that creates the TPU of a job that has run for `seconds_used`."""

    @abc.abstractmethod
    def delete(self, tpu: Tpu, *, queued: bool) -> CommandLine:
        """Returns the command that deletes a TPU and any request for it, and waits for that."""

    @abc.abstractmethod
    def find(self, tpu: Tpu) -> Resource | None:
        """Returns the TPU or the request of this name, whoever created it."""

    @abc.abstractmethod
    def find_all(self, project: str) -> list[Resource]:
        """Returns the TPUs and the requests that Seqsmith created, in all the project's zones."""

    @abc.abstractmethod
    def why_gone(self, tpu: Tpu) -> State:
        """Returns the state of a job whose TPU has disappeared before the job's end."""

    @abc.abstractmethod
    def print_state(self, tpu: Tpu) -> CommandLine:
        """Returns the command that prints Google's word for the TPU's state."""

    @abc.abstractmethod
    def print_label(self, tpu: Tpu) -> CommandLine:
        """Returns the command that prints the fingerprint of the job that the TPU belongs to."""

    @abc.abstractmethod
    def self_deletions(self, job: TpuJob) -> list[CommandLine]:
        """Returns the commands that a TPU tries in turn to delete itself. None of them waits."""


def require_listed(wanted: str, listed: Collection[str], zone: str, fix: str) -> None:
    """Refuses a name that the zone does not list, and shows the nearest that it does."""
    if wanted not in listed:
        nearest = difflib.get_close_matches(wanted, listed, n=_NAMES_SHOWN, cutoff=0)
        offers = f"The nearest that it lists: {', '.join(nearest)}" if nearest else "It lists none"
        raise LaunchError(f"{zone} does not offer {wanted}. {offers}. {fix}")


def parse_time(text: str) -> datetime:
    """Parses a time in the form of RFC 3339, to the microsecond."""
    # Python 3.10 reads neither nanoseconds nor, in `fromisoformat`, the suffix Z.
    text = re.sub(r"(\.\d{6})\d+", r"\1", text)
    return datetime.strptime(text, f"%Y-%m-%dT%H:%M:%S{'.%f' if '.' in text else ''}%z")
