"""Declares each setting once, with its default, its description and its allowed values."""

import dataclasses
import math
from typing import Any, ClassVar

from seqsmith.data.errors import InputError, nearest

Settings = dict[str, Any]
"""Values of settings, under keys of the form `section.key`."""


def setting(
    default: Any,
    doc: str,
    *,
    least: float | None = None,
    most: float | None = None,
    below: float | None = None,
    choices: tuple[str, ...] = (),
) -> Any:
    """Returns a field for a `Section`. The limits do not apply to the value None."""
    limits = {"least": least, "most": most, "below": below, "choices": choices}
    return dataclasses.field(default=default, metadata={"doc": doc, **limits})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Section:
    """A frozen group of settings that checks its limits when it is made."""

    section: ClassVar[str]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, limits = getattr(self, field.name), field.metadata
            if value is None:
                continue
            problem = f"{self.section}.{field.name} is {value!r}, but must be"
            if limits["choices"] and value not in limits["choices"]:
                choices = limits["choices"]
                raise InputError(f"{problem} one of {', '.join(choices)}.{nearest(value, choices)}")
            if isinstance(value, float) and not math.isfinite(value):
                raise InputError(f"{problem} a finite number.")
            if limits["least"] is not None and value < limits["least"]:
                raise InputError(f"{problem} at least {limits['least']}.")
            if limits["most"] is not None and value > limits["most"]:
                raise InputError(f"{problem} at most {limits['most']}.")
            if limits["below"] is not None and value >= limits["below"]:
                raise InputError(f"{problem} below {limits['below']}.")
