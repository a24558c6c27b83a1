"""Whether the account that a TPU runs as can use the buckets, and delete the TPU afterwards.

This reads the policies of the project and the buckets. It never changes one.
"""

import logging
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from seqsmith.launch import gcloud, gcloud_arguments
from seqsmith.launch.errors import Denied, LaunchError, NotFound
from seqsmith.launch.job import TpuJob, bucket_of

log = logging.getLogger(__name__)

Bindings = list[Mapping[str, Any]]

# The first of each is the one that we propose.
_WRITERS = tuple(
    f"roles/storage.{role}"
    for role in ("objectAdmin", "objectUser", "admin", "legacyBucketOwner", "legacyBucketWriter")
)
_READERS = ("roles/storage.objectViewer", "roles/storage.legacyBucketReader", *_WRITERS)
_DELETERS = ("roles/tpu.admin", "roles/editor", "roles/owner")
_EVERYONE = ("allUsers", "allAuthenticatedUsers")
_BASIC_ROLES = ("Owner", "Editor", "Viewer")


def _holds(bindings: Bindings, members: Collection[str], roles: Collection[str]) -> bool | None:
    """None where it depends on a group, a custom role or a condition, which we cannot see into."""
    answer: bool | None = False
    for binding in bindings:
        role, named = binding.get("role", ""), binding.get("members", ())
        is_named = any(member in members for member in named)
        if is_named and role in roles and "condition" not in binding:
            return True
        is_custom = not role.startswith("roles/")
        in_group = any(member.startswith(("group:", "principalSet:")) for member in named)
        if (is_named and is_custom) or (role in roles and (is_named or in_group)):
            answer = None
    return answer


def bucket_access(
    bucket: Bindings | None, project: Bindings | None, project_id: str, account: str, *, write: bool
) -> bool | None:
    """None if it cannot be told, as when a policy is None because the user may not read it."""
    members, roles = {f"serviceAccount:{account}", *_EVERYONE}, _WRITERS if write else _READERS
    # A bucket's policy names its own project's owners, editors and viewers as members.
    members |= {
        f"project{role}:{project_id}"
        for role in _BASIC_ROLES
        if _holds(project or [], members, [f"roles/{role.lower()}"])
    }
    named = (member for binding in bucket or [] for member in binding.get("members", ()))
    homes = {member.partition(":")[2] for member in named if member.startswith("project")}
    answers = [None if bucket is None else _holds(bucket, members, roles)]
    if not homes or project_id in homes:
        answers.append(None if project is None else _holds(project, members, roles))
    return True if True in answers else None if None in answers else False


def _bindings(line: gcloud_arguments.Line) -> Bindings | None:
    try:
        return gcloud.ask(line).get("bindings", [])
    except Denied:
        return None


def require_access(job: TpuJob) -> None:
    """Refuses a job whose account lacks a role, and warns where that cannot be told."""
    project_id = job.tpu.project
    try:
        account = job.service_account or _default_account(project_id)
    except Denied:
        log.warning("Cannot tell which account the TPU runs as, so its access is not checked.")
        return
    project = _bindings(gcloud_arguments.project_policy(project_id))
    own, needs = bucket_of(job.model_dir), []
    for bucket in dict.fromkeys([own, *job.buckets]):
        try:
            policy = _bindings(gcloud_arguments.bucket_policy(bucket))
        except NotFound:
            raise LaunchError(
                f"There is no bucket {bucket}. Check its name, or create it."
            ) from None
        answer = bucket_access(policy, project, project_id, account, write=bucket == own)
        verb, roles = ("write to", _WRITERS) if bucket == own else ("read", _READERS)
        needs.append(
            (answer, f"{verb} {bucket}", gcloud_arguments.grant(bucket, account, roles[0]))
        )
    if not job.keep:
        member = f"serviceAccount:{account}"
        answer = None if project is None else _holds(project, [member], _DELETERS)
        grant = gcloud_arguments.grant(project_id, account, _DELETERS[0])
        needs.append((answer, "delete the TPU when the job ends", grant))

    def listed(wanted: bool | None) -> str:
        return "".join(
            f"\nTo let it {what}, run:\n  {shlex.join(grant)}"
            for answer, what, grant in needs
            if answer is wanted
        )

    if listed(False):
        raise LaunchError(f"The TPU runs as {account}, which lacks access.{listed(False)}")
    if listed(None):
        log.warning(
            "The TPU runs as %s, whose access cannot be confirmed.%s", account, listed(None)
        )


def _default_account(project: str) -> str:
    number = gcloud.ask(gcloud_arguments.describe_project(project))["projectNumber"]
    return f"{number}-compute@developer.gserviceaccount.com"
