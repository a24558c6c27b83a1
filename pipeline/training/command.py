"""Holds what only the `seqsmith` command may do to its process. It imports no TensorFlow."""

import contextvars
import os
from collections.abc import Sequence

WORDS: contextvars.ContextVar[Sequence[str] | None] = contextvars.ContextVar("words", default=None)
"""The arguments of the running command, or None if a user's own program is the caller."""
_SKIPS_LOOKUP = contextvars.ContextVar("skips_lookup", default=False)


def skip_cloud_lookup(settings: str) -> None:
    """Stops TensorFlow looking for Google's metadata server, unless `settings` may need it."""
    if "NO_GCE_CHECK" not in os.environ and not _may_need_cloud(settings):
        os.environ["NO_GCE_CHECK"] = "true"
        _SKIPS_LOOKUP.set(True)


def allow_cloud_lookup(settings: str) -> None:
    """Undoes `skip_cloud_lookup` if settings that were found later, in a saved run, need that.

    TensorFlow reads the variable whenever it needs a token. A value that the user set is kept.
    """
    if _SKIPS_LOOKUP.get() and _may_need_cloud(settings):
        del os.environ["NO_GCE_CHECK"]
        _SKIPS_LOOKUP.set(False)


def _may_need_cloud(settings: str) -> bool:
    return "gs://" in settings + os.environ.get("TFDS_DATA_DIR", "")
