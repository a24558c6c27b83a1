"""Reports a full disk plainly, whichever library was writing."""

import contextlib
import errno
import os
from collections.abc import Iterator

from seqsmith.data.errors import InputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_os_error(error: Exception, path: str | None = None) -> OSError | None:
    """Returns the `OSError` that a library's own error stands for, if a write found no room.

    TensorFlow reports a full disk as it does a lack of memory, and adds a hint about memory. It
    and `safetensors` keep only the system's wording, so that is what identifies the cause.
    """
    if isinstance(error, OSError | InputError):
        return None
    for number in _NO_ROOM:
        if os.strerror(number) in str(error):
            return OSError(number, os.strerror(number), path)
    return None


@contextlib.contextmanager
def plain_errors(path: str | None = None) -> Iterator[None]:
    """Raises an `OSError` that names `path`, if a write inside the context finds no room."""
    try:
        yield
    except OSError as error:
        # A failed `write` does not name its file.
        if path and error.errno in _NO_ROOM and error.strerror and not error.filename:
            error.filename = path
        raise
    except Exception as error:
        if failure := as_os_error(error, path):
            raise failure from error
        raise
