"""The base class of every kind of vocabulary: a list of pieces, numbered from 0."""

import abc
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies.added import AddedToken


class Template(NamedTuple):
    """The special tokens of an encoder's input: `start a between b end`, or `start a end`.

    `types` holds the segment id of each token of `between`, then that of `b` and of `end`.
    """

    start: str | None
    between: tuple[str, ...]
    end: str
    types: tuple[int, ...]


class Listed(abc.ABC):
    """Cuts text into pieces, and joins them again.

    Attributes:
        ids: The number of each piece.
        own_tokens: The special and added tokens that the file defines, without ids.
        file_ids: The file's number for each piece, if the pieces were put in another order.
        is_byte_level: Whether its pieces are runs of bytes, and so may split a character.
        word_start: What to put before a word, so that it is encoded as it would be in a text.
    """

    file_ids: list[int] | None = None
    is_byte_level = False
    word_start = ""

    def __init__(self, pieces: list[str], *, pad: str, end: str, unknown: str | None) -> None:
        self._pieces = pieces
        self.ids = dict(zip(pieces, itertools.count()))
        self.ids.pop("", None)
        self._pad, self._end = self.ids.get(pad, -1), self.ids.get(end, -1)
        self._unknown = self.ids[unknown] if unknown else -1
        self.own_tokens: list[AddedToken] = []

    def __len__(self) -> int:
        return len(self._pieces)

    def pad_id(self) -> int:
        return self._pad

    def eos_id(self) -> int:
        return self._end

    def unk_id(self) -> int:
        return self._unknown

    def id_to_piece(self, ids: Iterable[int]) -> list[str]:
        return [self._pieces[number] for number in ids]

    def template(self) -> Template | None:
        """Returns how an encoder's input is laid out, if the file says."""
        return None

    def add(self, new: Sequence[AddedToken], read: Mapping[str, AddedToken]) -> list[AddedToken]:
        """Appends the `new` tokens to the pieces. It is called once, before anything is encoded.

        `read` holds, by content, all tokens that a text may give. The result lists those of them
        that `encode` does not find, and that the caller must therefore find itself.
        """
        if new:
            raise InputError("This vocabulary can spell any text. Leave out vocab.add_tokens.")
        return []

    def spelling(self, number: int) -> bytes:
        """Returns the text that a piece stands for, in UTF-8 and without its markers."""
        return self._pieces[number].encode()

    def common_name(self, number: int) -> str:
        """Returns the name under which a piece is compared with those of another vocabulary."""
        return self._pieces[number]

    @abc.abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abc.abstractmethod
    def decode(self, ids: Iterable[int]) -> str: ...
