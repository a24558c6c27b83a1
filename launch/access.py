"""Checks, without changing a policy, that a TPU's account can use the buckets and delete TPUs."""

import logging
import shlex
from collections.abc import Collection, Mapping
from typing import Any

from seqsmith.launch import gcloud
from seqsmith.launch.apis.select import APIS
from seqsmith.launch.errors import Denied, LaunchError, NotFound
from seqsmith.launch.gcloud_arguments import describe_project, get_iam_policy, grant_role
from seqsmith.launch.job import TpuJob, bucket_of

log = logging.getLogger(__name__)

Bindings = list[Mapping[str, Any]]

# Any role of a group suffices. Messages propose the group's first.
_WRITERS = ("roles/storage.objectAdmin", "roles/storage.objectUser", "roles/storage.admin")
_READERS = ("roles/storage.objectViewer", *_WRITERS)
# A legacy role for a bucket lists objects, and may create and delete them, but does not read them.
_LEGACY_WRITERS = ("roles/storage.legacyBucketOwner", "roles/storage.legacyBucketWriter")
_LEGACY_LISTERS = ("roles/storage.legacyBucketReader", *_LEGACY_WRITERS)
_OBJECT_READERS = ("roles/storage.legacyObjectReader", "roles/storage.legacyObjectOwner", *_READERS)
_EDITORS = ("roles/editor", "roles/owner")
_EVERYONE = ("allUsers", "allAuthenticatedUsers")
_BASIC_ROLES = ("Owner", "Editor", "Viewer")


def _has_role(bindings: Bindings | None, members: set[str], roles: Collection[str]) -> bool | None:
    """Returns None if the answer depends on an unread policy, group, custom role or condition."""
    if bindings is None:
        return None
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
    """Returns whether the account may use a bucket, or None if the policies do not tell."""
    members = {f"serviceAccount:{account}", *_EVERYONE}
    # A bucket's policy names its own project's owners, editors and viewers as members.
    members |= {
        f"project{role}:{project_id}"
        for role in _BASIC_ROLES
        if _has_role(project, members, [f"roles/{role.lower()}"])
    }
    named = (member for binding in bucket or [] for member in binding.get("members", ()))
    owners = {member.partition(":")[2] for member in named if member.startswith("project")}
    policies = [bucket, project] if not owners or project_id in owners else [bucket]

    def granted(roles: Collection[str]) -> bool | None:
        answers = [_has_role(policy, members, roles) for policy in policies]
        if True in answers:
            return True
        return None if None in answers else False

    modern = granted(_WRITERS if write else _READERS)
    legacy = granted(_LEGACY_WRITERS if write else _LEGACY_LISTERS)
    if modern or (legacy and granted(_OBJECT_READERS)):
        return True
    # With a legacy role for the bucket alone, each object's own ACL decides.
    return False if modern is False and legacy is False else None


def _read_policy(bucket_or_project: str) -> Bindings | None:
    try:
        return gcloud.ask(get_iam_policy(bucket_or_project)).get("bindings", [])
    except Denied:
        return None


def require_access(job: TpuJob) -> None:
    """Refuses a job whose account lacks a role, and warns if the policies do not tell."""
    project_id = job.tpu.project
    account = job.service_account
    try:
        if account is None:
            number = gcloud.ask(describe_project(project_id))["projectNumber"]
            account = f"{number}-compute@developer.gserviceaccount.com"
    except Denied:
        log.warning("Cannot tell which account the TPU runs as, so its access is not checked.")
        return
    project = _read_policy(project_id)
    own = bucket_of(job.model_dir)
    fixes: dict[bool | None, str] = {True: "", False: "", None: ""}  # Keyed by the check's answer.
    for bucket in dict.fromkeys([own, *job.buckets]):
        try:
            policy = _read_policy(bucket)
        except NotFound:
            raise LaunchError(
                f"There is no bucket {bucket}. Check its name, or create it."
            ) from None
        answer = bucket_access(policy, project, project_id, account, write=bucket == own)
        verb, roles = ("write to", _WRITERS) if bucket == own else ("read", _READERS)
        fixes[answer] += _advice(f"{verb} {bucket}", bucket, account, roles[0])
    if not job.keep:
        deleters = (*APIS[job.api].deleter_roles, *_EDITORS)
        answer = _has_role(project, {f"serviceAccount:{account}"}, deleters)
        action = "delete the TPU when the job ends"
        fixes[answer] += _advice(action, project_id, account, deleters[0])
    if fixes[False]:
        raise LaunchError(f"The TPU runs as {account}, which lacks access.{fixes[False]}")
    if fixes[None]:
        log.warning("The TPU runs as %s, whose access cannot be confirmed.%s", account, fixes[None])


def _advice(action: str, resource: str, account: str, role: str) -> str:
    return f"\nTo let it {action}, run:\n  {shlex.join(grant_role(resource, account, role))}"
