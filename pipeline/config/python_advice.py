"""Rewords an error for a Python caller, who has settings and arguments in place of flags."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from seqsmith.data.errors import InputError
from seqsmith.pipeline.config.flags import INFERENCE_FLAGS, TRAIN_FLAGS, Flag

_FLAG = re.compile(r"(?<![\w-])--(?:set (?=\w+\.)|(\w+))")
# A command that a message quotes in backticks is to be run in a shell, so it keeps its flags.
_QUOTED_COMMAND = re.compile(r"(`seqsmith [^`]*`)")


@contextlib.contextmanager
def advice_for_python(*, training: bool = False) -> Iterator[None]:
    """Replaces each flag in the message of an `InputError` by its setting or argument."""
    try:
        yield
    except InputError as error:
        flags = TRAIN_FLAGS | INFERENCE_FLAGS
        error.args = (_reword(str(error), flags | TRAIN_FLAGS if training else flags),)
        raise


def _reword(message: str, flags: Mapping[str, Flag]) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match[1] is None:
            return "the setting "
        if match[1] not in flags:
            return match[0]
        key = flags[match[1]].key
        return f"the setting {key}" if key else f"the argument {match[1]}"

    parts = _QUOTED_COMMAND.split(message)
    parts[::2] = [_FLAG.sub(replacement, part) for part in parts[::2]]
    return "".join(parts)
