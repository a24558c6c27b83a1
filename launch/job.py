"""Describes a job and its TPU as plain values, which are validated on construction."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields

from seqsmith.launch.accelerators import Accelerator
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.images import Image

LABEL = "seqsmith-job"  # Marks a TPU that Seqsmith created. Its value is the job's fingerprint.
MODEL_DIR_KEY = "seqsmith-model-dir"
FOLDER = "tpu-job"  # In the model directory. Holds RECORD, LOG, and the staged code and inputs.
RECORD, LOG = "job.json", "log.txt"
DEFAULT_API = "tpu"
DEFAULT_QUEUE_HOURS = 7 * 24
# After `max_hours`, a job has this long to save. Then its TPU may be deleted from outside.
GRACE_SECONDS = 900

# gcloud storage reads these as a pattern or an object's generation, and has no escape for them.
NOT_IN_OBJECT_NAMES = re.compile(r"[*?\[\]#\\\x00-\x1f\x7f\ud800-\udfff]")
_BUCKET_PATH = re.compile(r"gs://(?P<bucket>[a-z0-9][a-z0-9._-]+[a-z0-9])(/.*)?", re.DOTALL)
_RESOURCE_PATH = r"[a-z][a-z0-9./:-]*"


def _require(flag: str, value: str, pattern: str, expected: str) -> None:
    if not re.fullmatch(pattern, value):
        raise LaunchError(f"--{flag} is {value!r}, but must be {expected}.")


def require_project_id(project: str) -> None:
    _require("project", project, r"[a-z0-9][a-z0-9.:-]*", "a project's id")


def bucket_of(path: str) -> str:
    parts = _BUCKET_PATH.fullmatch(path)
    if parts is None and path.startswith("gs://"):
        raise LaunchError(
            f"{path} names no bucket. A bucket's name is three or more small letters, digits, "
            "dots, hyphens and underscores."
        )
    if parts is None:
        raise LaunchError(f"A TPU cannot read {path}. Use a local path, or gs://BUCKET/PATH.")
    return f"gs://{parts['bucket']}"


def checked_model_dir(path: str | None) -> str:
    if not (path and path.startswith("gs://")):
        given = f", not {path}" if path else ""
        raise LaunchError(
            f"A TPU's disk is lost with it, so give --model_dir gs://BUCKET/FOLDER{given}."
        )
    bucket_of(path)
    path = path.rstrip("/")
    if found := NOT_IN_OBJECT_NAMES.search(path) or re.search(r"/\.{0,2}(/|$)", path[5:]):
        raise LaunchError(f"gcloud cannot copy to a path with {found[0]!r}. Change --model_dir.")
    return path


def job_file(model_dir: str, name: str) -> str:
    return f"{model_dir}/{FOLDER}/{name}"


@dataclass(frozen=True)
class Tpu:
    """A TPU's name and location. Its queued resource, if it has one, has the same name."""

    name: str
    project: str
    zone: str

    def __post_init__(self) -> None:
        expected = "up to 63 small letters, digits and inner hyphens, starting with a letter"
        _require("name", self.name, r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", expected)
        require_project_id(self.project)
        _require("zone", self.zone, r"[a-z]+-[a-z]+\d+-[a-z0-9]+", "a zone, such as us-central1-b")

    @property
    def flags(self) -> str:
        """Returns the flags that name this TPU to `seqsmith tpu`, for use in messages."""
        return f"--name {self.name} --project {self.project} --zone {self.zone}"


@dataclass(frozen=True)
class Network:
    """The VPC network and the subnetwork that a TPU joins. None means the project's default."""

    name: str | None = None
    subnetwork: str | None = None
    internal_ips: bool = False

    def __post_init__(self) -> None:
        for flag, value in {"network": self.name, "subnetwork": self.subnetwork}.items():
            if value is not None:
                _require(flag, value, _RESOURCE_PATH, "a name, or a path that starts projects/")


@dataclass(frozen=True, kw_only=True)
class TpuJob:
    """Everything that the gcloud commands and the startup script are built from.

    Attributes:
        api: The key in `apis.select.APIS` of the API that creates the TPU.
        max_queue_hours: How long a queued request may wait for its TPU.
        reserved: Whether the Cloud TPU API takes the TPU from the project's reservations.
        reservation: The reservation that Compute Engine takes the TPU from.
        max_hours: The TPU's time that the job may use, summed over all its starts.
        smoke: Whether the job only tries a few steps, a save, an evaluation and a resume.
        verbose: Whether the job logs all that TensorFlow does, and tracebacks.
        task: The value of `seqsmith train --task`, if any.
        program: The arguments of `seqsmith run`, if the job runs that in place of `train`.
        environment: The training process's environment variables.
        buckets: The buckets that the job reads, besides the model directory's.
        packages: The files that pip installs, relative to `code`. The first is Seqsmith's wheel.
        fingerprint: A hash of the other fields, the code, the settings and the inputs.
    """

    tpu: Tpu
    accelerator: Accelerator
    image: Image
    model_dir: str
    api: str = DEFAULT_API
    spot: bool = False
    queued: bool = False
    max_queue_hours: float = DEFAULT_QUEUE_HOURS
    reserved: bool = False
    reservation: str | None = None
    network: Network = Network()
    keep: bool = False
    max_hours: float | None = None
    smoke: bool = False
    verbose: bool = False
    service_account: str | None = None
    task: str | None = None
    program: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    buckets: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    fingerprint: str = ""

    def __post_init__(self) -> None:
        if self.service_account is not None:
            _require("service_account", self.service_account, r"\w[\w.+-]*@[\w.-]+", "an address")
        if self.reservation is not None:
            _require("reservation", self.reservation, _RESOURCE_PATH, "a reservation's name")
        if self.spot and (self.reserved or self.reservation):
            raise LaunchError("A reservation holds no spot capacity. Leave out --spot.")
        if self.keep and self.max_hours is not None:
            raise LaunchError("--max_hours deletes the TPU, and --keep keeps it. Give only one.")

    @property
    def code(self) -> str:
        """Returns the folder of the job's code, relative to `FOLDER`."""
        return f"code/{self.fingerprint}"

    def new_record(self, seconds_used: int = 0) -> "Record":
        """Returns the record as it is before the TPU has reported anything."""
        return Record(
            self.tpu,
            self.fingerprint,
            self.keep,
            self.api,
            self.max_hours,
            seconds_used=seconds_used,
        )


@dataclass(frozen=True)
class Record:
    """The model directory's latest job. The TPU rewrites it while it runs, and when it ends.

    Attributes:
        exit_status: None until the job has ended.
        stage: What the startup script is doing, or did last. None until the script has started.
        cause: Why the job failed.
        seconds_used: The TPU's time so far, summed over all the job's starts.
        out_of_time: Whether the job was stopped because it had used `max_hours`.
    """

    tpu: Tpu
    fingerprint: str
    keep: bool
    api: str = DEFAULT_API
    max_hours: float | None = None
    stage: str | None = None
    cause: str | None = None
    seconds_used: int = 0
    out_of_time: bool = False
    exit_status: int | None = None

    @classmethod
    def from_json(cls, text: str, path: str) -> "Record":
        """Parses a record. One that another version of Seqsmith wrote may have other keys."""
        try:
            stored = json.loads(text)
            known = {key.name: stored[key.name] for key in fields(cls) if key.name in stored}
            known["tpu"] = Tpu(**stored["tpu"])
            return cls(**known)
        except (ValueError, KeyError, TypeError):
            raise LaunchError(f"{path} is damaged. Remove it.") from None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def is_overdue(self, grace_seconds: int = 0) -> bool:
        """Returns whether the job has used its hours, and `grace_seconds` more."""
        if self.max_hours is None:
            return False
        return self.seconds_used >= self.max_hours * 3600 + grace_seconds
