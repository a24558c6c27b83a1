"""Finds the tensors that a foreign network computes with, and that ours would leave out."""

import re
from collections.abc import Collection, Iterable

_LAYER = re.compile(r".*?(layers?|block)[._]\d+[./]")
_ADAPTER_OR_SCALE = re.compile(
    r"lora_|adapter|ia3_|prefix_(tuning|encoder)|prompt_(encoder|embeddings|tuning)"
    r"|(weight|input)_scale"
)


def find_additions(unused: Iterable[str], used: Collection[str]) -> list[str]:
    """Returns those unused tensors that lie inside a layer that is used, or adapt or scale one.

    The others are heads, which a task may do without; whole layers that the config leaves out;
    and an optimizer's slots, which are named after their variables.
    """
    layers = tuple({match[0] for name in used if (match := _LAYER.match(name))})
    slots = tuple(name + suffix for name in used for suffix in ("/", "_slot_"))
    return [
        name
        for name in unused
        if (name.startswith(layers) or _ADAPTER_OR_SCALE.search(name))
        and not name.startswith(slots)
    ]
