"""Reads labels, and finds the class of a head that each one stands for.

A label finds its class by the first of these that applies:

1. the name that the file's own metadata gives to the number;
2. the same spelling, or else the same letters in another case;
3. its position, if it is a whole number and no class is named by a number.
"""

import collections
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence

from seqsmith.data.row import Row, class_names

log = logging.getLogger(__name__)

_NO_LABEL = "-1"  # What Hugging Face datasets and TFDS store for a row without a label.
# pandas writes the whole number 1 as 1.0. A comma is never a decimal mark: 3,0 may be two labels.
_WITH_ZERO_FRACTION = re.compile(r"(-?\d+)\.0+")
_WITH_DECIMAL_COMMA = re.compile(r"(-?\d+),00?")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def normalized_label(label: str) -> str:
    """Returns the one spelling in which labels are compared."""
    label = " ".join(label.split())
    if label.lower() in ("true", "false"):
        return label.lower()
    whole = _WITH_ZERO_FRACTION.fullmatch(label)
    return whole[1] if whole else label


def without_decimal_comma(label: str) -> str:
    """Returns 1 for 1,0 and for 1,00. Only a model with `heads.decimal_commas` reads them so."""
    whole = _WITH_DECIMAL_COMMA.fullmatch(label)
    return whole[1] if whole else label


def is_whole_number(label: str) -> bool:
    return bool(_WHOLE_NUMBER.fullmatch(label))


def label_of(row: Row, column: str) -> str:
    """Returns the row's label, which may be a name, a number or a boolean, as normalised text."""
    value = row[column]
    label, *others = [str(value)] if isinstance(value, bool) else row.texts(column)
    if others:
        raise row.error(
            f"column {column!r} must hold one label. For several, use --task multi_label."
        )
    if not label.strip():
        raise row.error(f"column {column!r} must hold one label. Fix or remove the row.")
    return normalized_label(label)


def name_in_file(label: str, row: Row, column: str) -> str:
    """Returns the name that the file's metadata gives to a label, or else the label itself."""
    names = class_names(row, column)
    if not (names and is_whole_number(label)):
        return label
    if not 0 <= int(label) < len(names):
        raise row.error(
            f"it has no label: column {column!r} holds {label}, and the file numbers its classes "
            f"from 0 to {len(names) - 1}. Remove such rows, or pass over them with --skip_bad_rows."
        )
    return names[int(label)]


def are_placeholders(names: Sequence[str]) -> bool:
    """Returns whether the names only count the classes, as 0, 1 or LABEL_0, LABEL_1 do."""
    return all(name in (str(index), f"LABEL_{index}") for index, name in enumerate(names))


def numbered(names: Iterable[str]) -> str:
    """Returns the classes with their numbers, shortened for a message."""
    text = ", ".join(f"{index} is {name!r}" for index, name in enumerate(names))
    return text if len(text) <= 300 else f"{text[:300]}..."


class Classes:
    """The classes of a head, in the order of its outputs."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self._by_spelling = {normalized_label(name): index for index, name in enumerate(names)}
        uses = collections.Counter(map(_caseless, names))
        self._by_letters = {
            _caseless(name): index for index, name in enumerate(names) if uses[_caseless(name)] == 1
        }
        self._has_numbers = any(map(is_whole_number, self._by_spelling))
        self._shares: dict[tuple[str, ...], bool] = {}
        self._has_logged = False

    def named(self, name: str) -> int | None:
        """Returns the index of the class with this name, in any spelling, or None."""
        index = self._by_spelling.get(normalized_label(name))
        return self._by_letters.get(_caseless(name)) if index is None else index

    def at_position(self, label: str) -> int | None:
        """Returns a whole number as an index, or None if it cannot be one."""
        is_index = is_whole_number(label) and 0 <= int(label) < len(self.names)
        return int(label) if is_index and not self._has_numbers else None

    def index(self, label: str, row: Row, column: str) -> int:
        """Returns the index of a label that was read from the row's column, or refuses the row."""
        label, file_names = normalized_label(label), class_names(row, column)
        if file_names and self._shares_names(file_names):
            index = self.named(name_in_file(label, row, column))
        elif len(file_names) in (0, len(self.names)) and self.at_position(label) is not None:
            self._log_positions(column, file_names)
            index = int(label)
        else:
            index = self.named(label)
        if index is not None:
            return index
        fix = "Fix the row, or train with every class named in heads.labels."
        if label == _NO_LABEL:
            fix = "-1 often means no label: remove such rows, or give --skip_bad_rows."
        shown = f"{name_in_file(label, row, column)!r:.60}"
        raise row.error(f"the label {shown} is none of the model's, {self.names!r:.200}. {fix}")

    def _shares_names(self, file_names: tuple[str, ...]) -> bool:
        """Returns whether a file's numbers should find their classes by its names for them."""
        if file_names not in self._shares:
            known = [self.named(name) is not None for name in file_names]
            # A model that was trained on the bare numbers must go on reading them as numbers.
            self._shares[file_names] = all(known) if self._has_numbers else any(known)
        return self._shares[file_names]

    def _log_positions(self, column: str, file_names: tuple[str, ...]) -> None:
        if self._has_logged:
            return
        self._has_logged = True
        log.info("The numbers in %r index the model's classes: %s.", column, numbered(self.names))
        if not (are_placeholders(file_names) or are_placeholders(self.names)):
            log.warning(
                "The file has other names for these classes: %s. Check that they mean the same.",
                numbered(file_names),
            )


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFC", normalized_label(name)).casefold()
