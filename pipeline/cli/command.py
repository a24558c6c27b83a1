"""Defines how a command is declared."""

from collections.abc import Mapping
from dataclasses import dataclass

from seqsmith.pipeline.config.flags import Flag


@dataclass(frozen=True)
class Command:
    """Describes a command. `function` is `module:name` in commands/, imported only to run it.

    The function takes `Arguments`, or the flags as a dict if `tensorflow` is false. It yields dicts
    to print as JSON, or strings. Positional arguments are added to the flag `takes_rest`.
    """

    summary: str
    function: str
    flags: Mapping[str, Flag]
    required: tuple[str, ...] = ()
    tensorflow: bool = True
    takes_rest: str | None = None
