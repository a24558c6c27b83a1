"""Runs gcloud, which no other module does, and turns its failures into errors with advice."""

import json
import logging
import re
import shlex
import shutil
import subprocess
from typing import Any

from seqsmith.launch.errors import (
    AlreadyExists,
    ApiOff,
    Denied,
    GcloudError,
    LaunchError,
    NoRoom,
    NotFound,
)
from seqsmith.launch.gcloud_arguments import CommandLine

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 300
# An upload takes as long as its inputs need, and gcloud itself gives up on one that stalls.
_SLOW_VERBS = {"create": 3600, "delete": 3600, "rsync": None}
# A list of Compute Engine's exits with status 0 even if all its requests fail, and only says this.
_FAILED_REQUESTS = re.compile(r"Some requests did not succeed.*", re.DOTALL)
# The first match decides. Patterns are phrases, since the text also holds the user's own names.
_FAILURES: tuple[tuple[str, type[GcloudError], str], ...] = (
    (
        r"gcloud auth login|active account selected|UNAUTHENTICATED|Anonymous caller",
        GcloudError,
        "gcloud is not logged in. Run `gcloud auth login`.",
    ),
    (
        r"SERVICE_DISABLED|has not been used in project",
        ApiOff,
        "An API is off in this project. For TPUs, run `gcloud services enable tpu.googleapis.com`,"
        " or the same with compute.googleapis.com for --api compute.",
    ),
    (
        r"no more capacity|[Ii]nsufficient (\w+ )?capacity|not have enough resources"
        r"|ZONE_RESOURCE_POOL_EXHAUSTED",
        NoRoom,
        "The zone has no such TPU free. Try another --zone, or wait with --queued and --api tpu.",
    ),
    (
        r"Quota limit|[Qq]uota .*(exceeded|exhausted)|(exceeded|exhausted|[Ii]nsufficient) .*quota",
        NoRoom,
        "The project has no quota left for this TPU in this zone. Ask for more in the console, "
        "under IAM & Admin > Quotas, or delete another TPU. --spot has a quota of its own.",
    ),
    (r"ALREADY_EXISTS|already exists", AlreadyExists, "That name is taken. Choose another."),
    (
        r"PERMISSION_DENIED|HTTPError 403|not have permission|not have storage\."
        r"|Required '[\w.]+' permission",
        Denied,
        "Your account may not do this. Check `gcloud auth list`, the names, and your roles.",
    ),
    (
        r"NOT_FOUND|HTTPError 404|not found: 404|matched no objects"
        r"|The resource '[^']+' was not found",
        NotFound,
        "Something that the job names does not exist. Check the bucket, project and zone.",
    ),
)


def explain(report: str, doing: str) -> GcloudError:
    """Returns the error that fits a failure report from gcloud or the service behind it."""
    said = report[max(report.find("ERROR:"), 0) :].strip()
    for pattern, kind, advice in _FAILURES:
        if re.search(pattern, said):
            return kind(f"{advice}\n{said}")
    return GcloudError(f"{doing} failed.\n{said}")


def _execute(line: CommandLine) -> tuple[str, str]:
    """Runs the command without a shell, and returns its standard output and standard error."""
    verb = next((word for word in line[2:5] if word in _SLOW_VERBS), "")
    program = shutil.which(line[0])
    if program is None:
        raise LaunchError(
            "gcloud is not on the PATH. Install the Google Cloud CLI "
            "(https://cloud.google.com/sdk/docs/install). --dry_run works without it."
        )
    try:
        done = subprocess.run(
            [program, *line[1:]],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SLOW_VERBS.get(verb, _TIMEOUT_SECONDS),
        )
    except subprocess.TimeoutExpired:
        raise GcloudError(
            f"`{shlex.join(line)}` did not answer. Check the network, and see which TPUs exist "
            "with `seqsmith tpu list`."
        ) from None
    report = done.stderr.decode(errors="replace")
    if done.returncode:
        raise explain(report, f"`{shlex.join(line)}`")
    return done.stdout.decode(errors="replace"), report


def run(line: CommandLine) -> str:
    """Runs the command, and returns its standard output."""
    output, _ = _execute(line)
    return output


def run_if_found(line: CommandLine) -> str | None:
    """Runs the command and returns its output, or None if the resource it names does not exist."""
    try:
        return run(line)
    except NotFound:
        return None


def ask(line: CommandLine, *, missing_ok: bool = False) -> dict[str, Any]:
    """Returns the JSON object that the command prints, or {} if a missing resource is allowed."""
    text = run_if_found(line) if missing_ok else run(line)
    if text is None:
        return {}
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError):
        raise GcloudError(f"`{shlex.join(line)}` printed no JSON object: {text[:200]!r}") from None


def ask_list(line: CommandLine) -> list[dict[str, Any]]:
    """Returns the JSON objects that a `list` command prints. gcloud fetches all the pages."""
    text, report = _execute(line)
    try:
        items = [dict(item) for item in json.loads(text)]
    except (ValueError, TypeError):
        raise GcloudError(f"`{shlex.join(line)}` printed no JSON list: {text[:200]!r}") from None
    if failures := _FAILED_REQUESTS.search(report):
        if not items:
            raise explain(failures[0], f"`{shlex.join(line)}`")
        log.warning("This list may be incomplete. %s", failures[0].strip())
    return items
