"""Finds the characters of a text that each of its tokens stands for.

The `tokenizers` library gives no offsets from version 1.0 on, so tokens are aligned with the text
here, in the same way for every kind of vocabulary.
"""

import bisect
import functools
import unicodedata
from collections.abc import Callable, Sequence

Span = tuple[int, int]
# Normalisation may drop accents, control characters and the replacement character.
_DROPPED_CATEGORIES = ("Mn", "Cc", "Cf", "Co", "Cn")
_SEARCHED_CHARACTERS = 40
_LONGEST_UNKNOWN = 2000


def align(
    text: str,
    spellings: Sequence[bytes | None],
    is_unknown: Callable[[str], bool],
    unknown_name: str | None,
    *,
    exact: bool,
) -> list[Span]:
    """Returns each token's (start, end) in characters, without the space before it.

    Args:
        spellings: What each token stands for, in UTF-8. None is the unknown token.
        is_unknown: Tells whether a part of the text is encoded as one unknown token.
        unknown_name: What gives the unknown token if it is written in the text, such as [UNK].
        exact: Whether the tokens may spell the text byte for byte, spaces included.
    """
    spans = _align_bytes(text, spellings) if exact else None
    return spans or _FoldedText(text, is_unknown).align(spellings, unknown_name)


def _align_bytes(text: str, spellings: Sequence[bytes | None]) -> list[Span] | None:
    """Returns None unless the tokens spell the text, but for spaces that are added or swallowed."""
    data = text.encode()
    # The character that each byte belongs to, and then the end.
    places = [place for place, x in enumerate(text) for _ in x.encode()] + [len(text)]
    spans, start = [], 0
    for spelling in spellings:
        if spelling is None:
            return None
        if not data.startswith(spelling, start):
            spelling = spelling.removeprefix(b" ")
        while not data.startswith(spelling, start):
            if not text[places[start] : places[start] + 1].isspace():
                return None
            start += 1
        end = start + len(spelling)
        if word := spelling.strip(b" "):
            first = start + spelling.index(word)
            spans.append((places[first], places[first + len(word) - 1] + 1))
        else:
            spans.append((places[end], places[end]))
        start = end
    return spans


@functools.lru_cache(100_000)
def _fold(text: str) -> str:
    """Returns a form that a text shares with its normalised versions, but for what they drop."""
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    return "".join(decomposed.split())


def _may_be_dropped(character: str) -> bool:
    return unicodedata.category(character) in _DROPPED_CATEGORIES or character in "\ufffd\u2581"


class _FoldedText:
    """Walks through a text in folded form, matching one token after another."""

    def __init__(self, text: str, is_unknown: Callable[[str], bool]) -> None:
        self._text, self._is_unknown = text, is_unknown
        self._folded = "".join(map(_fold, text))
        # The place in the text of each folded character.
        self._places = [place for place, character in enumerate(text) for _ in _fold(character)]
        self._next = 0

    def align(self, spellings: Sequence[bytes | None], unknown_name: str | None) -> list[Span]:
        spans = []
        for spelling in spellings:
            if spelling is not None:
                spans.append(self._take(_fold(spelling.decode(errors="ignore"))))
            elif unknown_name and self._text.startswith(unknown_name, self._place(self._next)):
                spans.append(self._take(_fold(unknown_name)))
            else:
                spans.append(self._take_unknown())
        return spans

    def _take(self, token: str) -> Span:
        """Passes a token. One that spells nothing here is given the next character, to share."""
        last_start = min(self._next + _SEARCHED_CHARACTERS, len(self._folded) - 1)
        starts = range(self._next, max(last_start, self._skip_dropped(self._next)) + 1)
        for start in starts if token else ():
            if end := self._match(token, start):
                self._next = end
                return self._places[start], self._places[end - 1] + 1
        place = self._place(self._next)
        return place, min(place + 1, len(self._text))

    def _match(self, token: str, start: int) -> int | None:
        """Returns where the token ends, if it starts exactly at `start`."""
        if self._folded.startswith(token, start):
            return start + len(token)
        if not self._folded.startswith(token[0], start):
            return None
        end = start
        for character in token:
            found = self._folded.find(character, end, self._skip_dropped(end) + 1)
            if found >= 0:
                end = found + 1
            elif not unicodedata.combining(character):  # Normalisation may reorder those.
                return None
        return end

    def _skip_dropped(self, index: int) -> int:
        while index < len(self._folded) and _may_be_dropped(self._folded[index]):
            index += 1
        return index

    def _place(self, index: int) -> int:
        return self._places[index] if index < len(self._places) else len(self._text)

    def _take_unknown(self) -> Span:
        """Passes the longest run of characters, up to a space, that gives one unknown token."""
        text, index, last = self._text, self._next, self._skip_dropped(self._next)
        while index < last and not self._is_unknown(text[self._places[index]]):
            index += 1
        start = self._place(index)
        end = None
        for stop in range(start + 1, len(text) + 1):
            if text[stop - 1].isspace():
                break
            if stop - start > _LONGEST_UNKNOWN or self._is_unknown(text[start:stop]):
                end = stop
            elif end:
                break
        if end is None:  # It is a part of what one character expands to, as the slash in ½.
            self._next = index + 1
            return start, min(start + 1, len(text))
        self._next = bisect.bisect_left(self._places, end)
        return start, end
