"""Rewords an error for a Python caller, who has settings and arguments in place of flags."""

import contextlib
import re
from collections.abc import Iterator, Mapping

from seqsmith.data.errors import InputError
from seqsmith.pipeline.config.flags import INFERENCE_FLAGS, TRAIN_FLAGS, Flag

_FLAG = re.compile(r"(?<![\w-])--(?:set (?='?\w+\.)|(?P<name>\w+)(?P<number> \d+\b)?)")
# Flags in a row, as in `--a 1 --set b.c=true`, need commas once they have lost their dashes.
_BEFORE_NEXT_FLAG = re.compile(r"(--\w+ (?:\d+|[\w.]+=\w+))(?= --)")
# These are arguments of the functions. Every other flag stands for a setting.
_ARGUMENTS = {
    *("checkpoint", "data", "task"),
    *("model_dir", "train_data", "eval_data", "init_checkpoint"),
}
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
        name = match["name"]
        if name is None:
            return ""  # What follows --set is a setting already.
        key = flags[name].key if name in flags else None
        if name in _ARGUMENTS:
            key = f"`{name}`"
        if key is None:
            return match[0]
        return f"{key}={match['number'].strip()}" if match["number"] else key

    parts = _QUOTED_COMMAND.split(message)
    parts[::2] = [_FLAG.sub(replacement, _BEFORE_NEXT_FLAG.sub(r"\1,", x)) for x in parts[::2]]
    return "".join(parts)
