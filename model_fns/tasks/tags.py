"""Reads a row's words and their tags."""

import logging
import re
import string
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from seqsmith.data.errors import InputError
from seqsmith.data.row import Row, class_names, state_of
from seqsmith.model_fns.metrics.entities import OUTSIDE, split_tag
from seqsmith.model_fns.tasks.classes import (
    Classes,
    is_whole_number,
    name_in_file,
    normalized_label,
    numbered,
)
from seqsmith.model_fns.tasks.windows import as_texts, structured

log = logging.getLogger(__name__)

_IDEOGRAPHS = ("CJK UNIFIED IDEOGRAPH", "CJK COMPATIBILITY IDEOGRAPH")


class Words(NamedTuple):
    """Holds a text, and the (start, end) of each of its words in characters.

    Attributes:
        are_given: Whether the row says where its words are, so that each must get a tag.
    """

    text: str
    spans: list[tuple[int, int]]
    are_given: bool

    def spellings(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]


def read_words(row: Row, column: str, *, tagged: bool) -> Words:
    """Reads a list of words, or a text. Only spaces divide a text that is `tagged`."""
    cell = structured(row[column]) if state_of(row).has_header else row[column]
    # A text such as "[1]" is valid JSON too.
    is_spelled = isinstance(row[column], str)
    if isinstance(cell, list) and (not is_spelled or all(isinstance(x, str) for x in cell)):
        words, spans, start = as_texts(cell, row, column), [], 0
        for word in words:
            spans.append((start, start + len(word)))
            start += len(word) + 1
        return Words(" ".join(words), spans, are_given=True)
    text = row.text(column)
    spans = [match.span() for match in re.finditer(r"\S+", text)]
    if not tagged:
        spans = [part for span in spans for part in _split_at_marks(text, *span)]
    return Words(text, spans, are_given=tagged)


def _split_at_marks(text: str, start: int, end: int) -> Iterable[tuple[int, int]]:
    """Makes each punctuation mark and Chinese character a word, as BERT's tokenizer does."""
    for index in range(start, end):
        character = text[index]
        if (
            character in string.punctuation
            or unicodedata.category(character).startswith("P")
            or unicodedata.name(character, "").startswith(_IDEOGRAPHS)
        ):
            if start < index:
                yield start, index
            yield index, index + 1
            start = index + 1
    if start < end:
        yield start, end


def read_tags(row: Row, column: str, words: Words) -> list[str]:
    """Returns a row's tags, one for each of `words`, as the file spells them."""
    cell = structured(row[column])
    if isinstance(cell, str):
        if re.fullmatch(r"\[(['\"]|\d+\s).*\]", cell, re.DOTALL):
            raise row.error(f"column {column!r} holds a list that is not JSON. Write it as JSON.")
        cell = cell.split()
    items = cell if isinstance(cell, list) else [cell]
    tags = [normalized_label(tag) for tag in as_texts(items, row, column)]
    if len(tags) != len(words.spans):
        raise row.error(
            f"it has {len(words.spans)} word(s), and {len(tags)} tag(s) in {column!r}. "
            "Give one tag for each word."
        )
    for tag in tags:
        if not tag or re.fullmatch(r"-\d+", tag):
            raise row.error(
                f"column {column!r} holds {tag!r}, which is no tag. Tag every word, with "
                f"{OUTSIDE} if it is in no entity."
            )
    return tags


def tag_names(
    tags: Sequence[str], row: Row, column: str, classes: Classes, *, by_type: bool = False
) -> list[str]:
    """Returns the model's name for each tag of a row, and refuses a tag that it lacks.

    With `by_type`, a tag whose type the model has is returned as it is. An evaluation thus takes
    IOBES for a model of IOB2, and an `I-LOC` that training never met.
    """

    def name_of(tag: str) -> str:
        try:
            return classes.names[classes.index(tag, row, column)]
        except InputError:
            name = name_in_file(tag, row, column)
            if by_type and split_tag(name)[1] in (split_tag(x)[1] for x in classes.names):
                return name
            raise

    return list(map(name_of, tags))


def warn_of_numbers(tags: Sequence[str], row: Row, column: str, names: Sequence[str]) -> None:
    """Warns if a row's tags are numbers that its file does not name. `names` are the model's."""
    if not (names and tags and all(map(is_whole_number, tags))) or class_names(row, column):
        return
    if all(map(is_whole_number, names)):
        log.warning(
            "The tags are numbers, which mark no entities. To name them, list the names in order "
            'in heads.labels, as in ["O","B-PER","I-PER"].'
        )
    else:
        # Data sets and models often order the same tags differently.
        log.warning(
            "The tags are numbers, and are read in the model's order: %s. If the data has another "
            "order, write its tags as names.",
            numbered(names),
        )
