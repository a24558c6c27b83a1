"""Writes settings.md from the dataclasses that declare the settings."""

import dataclasses
import json
import pathlib
from typing import Any

from seqsmith.pipeline.cli.pegasus_flags import PEGASUS_TRAIN_FLAGS
from seqsmith.pipeline.config.flags import TRAIN_FLAGS, without
from seqsmith.pipeline.config.sections import SECTIONS

PAGE = pathlib.Path(__file__).with_name("settings.md")
# PEGASUS's flags are left out, because they also choose its schedule.
_FLAGS = {
    flag.key: f"`--{name}`" for name, flag in without(TRAIN_FLAGS, *PEGASUS_TRAIN_FLAGS).items()
}
_LIMITS = {"least": "at least", "most": "at most", "below": "below"}


def _row(section: str, field: dataclasses.Field[Any]) -> str:
    meaning = [field.metadata["doc"].replace("<", "\\<")]
    if choices := field.metadata.get("choices"):
        meaning.append(f"One of {', '.join(f'`{choice}`' for choice in choices)}.")
    limits = [(words, field.metadata.get(key)) for key, words in _LIMITS.items()]
    if stated := [f"{words} {limit:,}" for words, limit in limits if limit is not None]:
        meaning.append(", ".join(stated).capitalize() + ".")
    default = "" if field.default in (None, ()) else f"`{json.dumps(field.default)}`"
    flag = _FLAGS.get(f"{section}.{field.name}", "")
    return f"| `{field.name}` | {default} | {flag} | {' '.join(meaning)} |"


def page() -> str:
    """Returns the text of settings.md."""
    lines = [
        "# Settings",
        "",
        "Give any of these in `--config FILE`, or as `--set section.key=value`.",
    ]
    lines += ["`make docs` writes this page."]
    for name, section in SECTIONS.items():
        lines += ["", f"## {name}", "", section.__doc__, ""]
        lines += ["| Key | Default | Flag of `train` | Meaning |", "|---|---|---|---|"]
        lines += [_row(name, field) for field in dataclasses.fields(section)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
