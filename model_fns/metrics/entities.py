"""Entities in a sequence of tags, and their precision, recall and F1 as CoNLL's scorer has them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

ENTITY_METRICS = ("precision", "recall", "f1")
OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLUM])[-_](.+)")
# BILOU and BMES are IOBES under other letters.
_AS_IOBES = {"L": "E", "U": "S", "M": "I"}
_UNTYPED = "entity"


class Entity(NamedTuple):
    """Covers the words from `start` up to, but not including, `end`."""

    label: str
    start: int
    end: int


def marks_entities(tags: Iterable[str]) -> bool:
    """Returns whether a set of tags marks spans of words, unlike parts of speech."""
    return any(tag == OUTSIDE or tag.startswith(("B-", "B_", "S-")) for tag in tags)


def split_tag(tag: str) -> tuple[str, str]:
    """Returns a tag's letter of IOBES, and its type. A bare type, such as `PER`, is inside."""
    if match := _PREFIXED.fullmatch(tag):
        return _AS_IOBES.get(match[1], match[1]), match[2]
    if tag == OUTSIDE:
        return OUTSIDE, ""
    return (tag, _UNTYPED) if tag in ("B", "I", "E", "S") else ("I", tag)


def find_entities(tags: Sequence[str]) -> list[Entity]:
    """Returns the entities that the tags mark. A tag that can continue none starts one."""
    entities: list[Entity] = []
    open_label = None
    for index, (letter, label) in enumerate(map(split_tag, tags)):
        if letter in "IE" and label == open_label:
            entities[-1] = entities[-1]._replace(end=index + 1)
        elif letter != OUTSIDE:
            entities.append(Entity(label, index, index + 1))
        open_label = label if letter in "BI" else None
    return entities


def tag_metrics(pairs: Iterable[tuple[Sequence[str], Sequence[str]]]) -> dict[str, float]:
    """Returns the words' `accuracy` and `ENTITY_METRICS`, given each text's tags and predictions.

    An entity is right if its type and both ends are. The counts are summed over all types.
    """
    words = right_words = expected = predicted = right = 0
    for tags, predictions in pairs:
        words += len(tags)
        right_words += sum(a == b for a, b in zip(tags, predictions, strict=True))
        wanted, found = set(find_entities(tags)), set(find_entities(predictions))
        expected += len(wanted)
        predicted += len(found)
        right += len(wanted & found)
    return {
        "accuracy": right_words / max(words, 1),
        "precision": right / max(predicted, 1),
        "recall": right / max(expected, 1),
        "f1": 2 * right / max(expected + predicted, 1),
    }
