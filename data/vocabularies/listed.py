"""The base class of vocabularies that are stored as a list of tokens."""

import abc
from collections.abc import Iterable


class Listed(abc.ABC):
    """Provides the methods of `SentencePieceProcessor` that `Vocabulary` calls."""

    def __init__(self, pieces: list[str], *, pad: str, end: str, unknown: str | None) -> None:
        self._pieces = pieces
        self._ids = {piece: number for number, piece in enumerate(pieces) if piece}
        self._pad, self._end = self._ids.get(pad, -1), self._ids.get(end, -1)
        self._unknown = self._ids[unknown] if unknown else -1

    def __len__(self) -> int:
        return len(self._pieces)

    def pad_id(self) -> int:
        return self._pad

    def eos_id(self) -> int:
        return self._end

    def unk_id(self) -> int:
        return self._unknown

    def piece_to_id(self, piece: str) -> int:
        return self._ids.get(piece, self._unknown)

    def id_to_piece(self, ids: Iterable[int]) -> list[str]:
        return [self._pieces[number] for number in ids]

    @abc.abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abc.abstractmethod
    def decode(self, ids: Iterable[int]) -> str: ...
