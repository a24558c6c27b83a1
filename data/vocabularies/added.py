"""Tokens that are found in a text before it is cut into pieces, and how they are written down."""

import dataclasses
import functools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from seqsmith.data.errors import InputError

FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_ENTRY_START = '{"content": '
WHITESPACE = "[\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"
"""A pattern for one space of any kind, which Python and RE2 read alike."""


@dataclass(frozen=True)
class AddedToken:
    """A token, with the options that the `tokenizers` library gives to added ones.

    Attributes:
        id: The model's id. None takes that of the piece that it spells, or else the next one.
        single_word: Whether it is only found outside other words.
        lstrip: Whether it swallows the spaces before it. `rstrip` is for those after it.
        normalized: Whether it is looked for in the normalised text, such as the lower-cased one.
        special: Whether it is read only with `vocab.read_special_tokens`, and is not decoded.
        is_piece: Whether SentencePiece takes it for a piece, which may lie inside a word. After
            any other token a new word starts, so decoding adds a space.
    """

    content: str
    id: int | None = None
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = False
    is_piece: bool = False

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "AddedToken":
        """Reads an object of the kind that tokenizer.json lists under `added_tokens`."""
        content, number = fields["content"], fields.get("id")
        if not (isinstance(content, str) and isinstance(number, int | None)):
            raise TypeError(f"{fields!r:.80} is not a token")
        defaults = {"normalized": not fields.get("special")}
        flags = {flag: bool(fields.get(flag, defaults.get(flag))) for flag in FLAGS}
        return cls(content, number, **flags)

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, "content": self.content} | {x: getattr(self, x) for x in FLAGS}

    @classmethod
    def from_entry(cls, entry: str) -> "AddedToken":
        """Reads an entry of `vocab.add_tokens`: a user's bare token, or what `to_entry` wrote."""
        if not entry:
            raise InputError("vocab.add_tokens holds an empty token. Leave it out.")
        if not entry.startswith(_ENTRY_START):
            return cls(entry, is_piece=True)
        try:
            return cls.from_json(json.loads(entry))
        except (ValueError, TypeError):
            raise InputError(f"vocab.add_tokens: {entry} is not a token's JSON object.") from None

    def to_entry(self) -> str:
        if self.is_piece:
            return self.content
        fields: dict[str, Any] = {"content": self.content, "normalized": self.normalized}
        fields |= {key: value for key, value in self.to_json().items() if value}
        return json.dumps(fields, ensure_ascii=False)

    def pattern(self) -> str:
        """Returns a regular expression that finds it. RE2 reads it too, unless `single_word`."""
        if self.normalized:
            body = "".join(map(_equivalents, unicodedata.normalize("NFKC", self.content)))
        else:
            body = "".join(map(_escape, self.content))
        if self.single_word:
            body = rf"(?<!\w){body}(?!\w)"
        return f"{WHITESPACE}*" * self.lstrip + body + f"{WHITESPACE}*" * self.rstrip


def _escape(character: str) -> str:
    is_symbol = character.isascii() and not character.isalnum()
    return f"\\x{ord(character):02x}" if is_symbol else character


def _equivalents(character: str) -> str:
    """Returns a pattern for all that SentencePiece's normalisation turns into this character."""
    if character.isspace():
        return f"(?:{WHITESPACE}|[\u200b-\u200f\u2581\ufeff\ufffd])"
    forms = [unicodedata.normalize("NFD", character), character]
    forms += _compatibility_forms().get(character, [])
    return f"(?:{'|'.join(''.join(map(_escape, form)) for form in dict.fromkeys(forms))})"


@functools.cache
def _compatibility_forms() -> dict[str, list[str]]:
    """Maps a character to those that NFKC turns into it, such as its full-width form."""
    forms: dict[str, list[str]] = {}
    for character in filter(unicodedata.decomposition, map(chr, range(0x20000))):
        forms.setdefault(unicodedata.normalize("NFKC", character), []).append(character)
    return forms


def assign_ids(
    tokens: Iterable[AddedToken], known: Mapping[str, int], next_id: int
) -> dict[str, AddedToken]:
    """Returns the tokens by content, each with its id. Those that `known` lacks get new ids."""
    numbered: dict[str, AddedToken] = {}
    for token in tokens:
        earlier = numbered.get(token.content)
        if earlier and token.is_piece:
            # Naming a special token in `vocab.add_tokens` makes it an ordinary one.
            token = dataclasses.replace(earlier, special=False)
        candidates = (token.id, earlier.id if earlier else known.get(token.content), next_id)
        number = next(candidate for candidate in candidates if candidate is not None)
        if not 0 <= number <= next_id:
            raise InputError(f"vocab.add_tokens: {token.content!r} cannot have the id {number}.")
        next_id += number == next_id
        numbered[token.content] = dataclasses.replace(token, id=number)
    return numbered


class TokenFinder:
    """Splits a text at some tokens. Of two that start at one place, it takes the longer."""

    def __init__(self, tokens: Iterable[AddedToken]) -> None:
        self.tokens = sorted(tokens, key=lambda token: -len(token.content))
        # Compiling the patterns is slow, and most texts hold none of these characters.
        self._marks = {"" if token.normalized else token.content[:1] for token in self.tokens}

    @functools.cached_property
    def pattern(self) -> str:
        return "|".join(token.pattern() for token in self.tokens)

    @functools.cached_property
    def _any(self) -> re.Pattern[str]:
        return re.compile(self.pattern)

    @functools.cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return [re.compile(token.pattern()) for token in self.tokens]

    def split(self, text: str) -> Iterator[tuple[str, int | None]]:
        """Yields the text before each token with that token's id, and then the rest with None."""
        start = 0
        may_match = any(mark in text for mark in self._marks)
        for match in self._any.finditer(text) if may_match else ():
            pairs = zip(self.tokens, self._patterns, strict=True)
            found = next(token for token, pattern in pairs if pattern.match(text, match.start()))
            yield text[start : match.start()], found.id
            start = match.end()
        yield text[start:], None
