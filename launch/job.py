"""Describes a job and its TPU as plain values, which are validated on construction."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from seqsmith.launch.accelerators import Accelerator
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.images import Image

LABEL = "seqsmith-job"  # Marks a TPU that Seqsmith created. Its value is the job's fingerprint.
MODEL_DIR_KEY = "seqsmith-model-dir"
FOLDER = "tpu-job"  # In the model directory. Holds RECORD, LOG, and the staged code and inputs.
RECORD, LOG = "job.json", "log.txt"

# gcloud storage reads these as a pattern or an object's generation, and has no escape for them.
NOT_IN_OBJECT_NAMES = re.compile(r"[*?\[\]#\\\x00-\x1f\x7f\ud800-\udfff]")
_BUCKET_PATH = re.compile(r"gs://(?P<bucket>[a-z0-9][a-z0-9._-]+[a-z0-9])(/.*)?", re.DOTALL)


def _require(flag: str, value: str, pattern: str, expected: str) -> None:
    if not re.fullmatch(pattern, value):
        raise LaunchError(f"--{flag} is {value!r}, but must be {expected}.")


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
        _require("project", self.project, r"[a-z0-9][a-z0-9.:-]*", "a project's id")
        _require("zone", self.zone, r"[a-z]+-[a-z]+\d+-[a-z0-9]+", "a zone, such as us-central1-b")

    @property
    def flags(self) -> str:
        """Returns the flags that name this TPU to `seqsmith tpu`, for use in messages."""
        return f"--name {self.name} --project {self.project} --zone {self.zone}"


@dataclass(frozen=True, kw_only=True)
class TpuJob:
    """Everything that the gcloud commands and the startup script are built from.

    Attributes:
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
    spot: bool = False
    queued: bool = False
    keep: bool = False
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

    @property
    def code(self) -> str:
        """Returns the folder of the job's code, relative to `FOLDER`."""
        return f"code/{self.fingerprint}"

    def record_json(self) -> str:
        return json.dumps(asdict(Record(self.tpu, self.fingerprint, self.keep)))


@dataclass(frozen=True)
class Record:
    """The model directory's latest job. The TPU fills in `exit_status` before it is deleted."""

    tpu: Tpu
    fingerprint: str
    keep: bool
    exit_status: int | None = None

    @classmethod
    def from_json(cls, text: str, path: str) -> "Record":
        try:
            stored = json.loads(text)
            tpu = Tpu(**stored["tpu"])
            return cls(tpu, stored["fingerprint"], stored["keep"], stored["exit_status"])
        except (ValueError, KeyError, TypeError):
            raise LaunchError(f"{path} is damaged. Remove it.") from None
