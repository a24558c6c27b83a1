"""Reports problems with the user's input or run, as opposed to bugs in Seqsmith."""

import difflib
import functools
import logging
from collections.abc import Iterable

# Under this similarity, names share a word such as "steps" but mean different things.
_CLOSE_ENOUGH = 0.75


class InputError(ValueError):
    """A file or setting that cannot be used. The message names the cause and the fix."""


class PassedOver(InputError):
    """A line inside a table that is no example. It is never raised, only reported."""


class NonFiniteError(FloatingPointError):
    """Raised when a loss, gradient or weight is NaN or infinite."""


def nearest(name: str, choices: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the closest choice, or "" if no choice is close."""
    matches = difflib.get_close_matches(name, list(choices), n=1, cutoff=_CLOSE_ENOUGH)
    return f" Did you mean {matches[0]!r}?" if matches else ""


@functools.lru_cache(1000)
def warn_once(message: str) -> None:
    """Logs a warning only the first time, because a run reads each file several times."""
    logging.getLogger(__name__).warning("%s", message)
