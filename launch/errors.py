"""The errors of launching and watching a Cloud TPU job."""


class LaunchError(ValueError):
    """A job that cannot be launched as asked. The message names the cause and the fix."""


class GcloudError(LaunchError):
    """A gcloud command failed."""


class NotFound(GcloudError):
    """There is no such TPU, bucket or object."""


class AlreadyExists(GcloudError):
    """A TPU of this name was created after the check that the name was free."""


class Denied(GcloudError):
    """The user's own account lacks a permission."""


class ApiOff(Denied):
    """The API is not enabled in the project."""


class NoRoom(GcloudError):
    """There is no quota or no capacity. A retry may succeed once another TPU is deleted."""


class JobFailed(ChildProcessError):
    """A watched job was launched, and did not succeed."""
