"""tensor2tensor's subword vocabulary: one subtoken on each line, matched greedily."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies.listed import Listed

_START = re.compile(rb"(\xef\xbb\xbf)?['\"]?<pad>")
_ESCAPE = re.compile(r"\\(u|\\|[0-9]+;)")
_NO_CHARACTER = "\u3013"


def is_subword_file(content: bytes) -> bool:
    # SentencePiece's own .vocab listing starts the same way, but has a score after a tab.
    return bool(_START.match(content)) and b"\t" not in content.partition(b"\n")[0]


class Subwords(Listed):
    """A subword vocabulary. It needs no unknown token: it can spell any character's code point."""

    def __init__(self, content: bytes, name: str) -> None:
        try:
            lines = content.decode("utf-8-sig").removesuffix("\n").split("\n")
        except UnicodeDecodeError:
            raise InputError(f"{name} is not UTF-8 text. Copy the vocabulary again.") from None
        stripped = (line.rstrip() for line in lines)
        self._name = name
        pieces = [s[1:-1] if s[:1] + s[-1:] in ("''", '""') else s for s in stripped]
        if len(pieces) < 2:
            raise InputError(f"{name} has only one subtoken. Copy the vocabulary again.")
        super().__init__(pieces, pad=pieces[0], end=pieces[1], unknown=None)
        self._longest = max(map(len, self._pieces))
        self._alphabet = set("".join(self._pieces)) - {"\n"}

    def encode(self, text: str) -> list[int]:
        words = ["".join(run) for _, run in itertools.groupby(text, _is_alphanumeric)]
        # A lone space between two words is implied.
        kept = (w for n, w in enumerate(words) if w != " " or n in (0, len(words) - 1))
        return [number for word in kept for number in self._match(self._escape(word))]

    def _escape(self, word: str) -> str:
        word = word.replace("\\", "\\\\").replace("_", "\\u")
        return "".join(c if c in self._alphabet else f"\\{ord(c)};" for c in word) + "_"

    def _match(self, word: str) -> Iterator[int]:
        start = 0
        while start < len(word):
            ends = range(min(start + self._longest, len(word)), start, -1)
            end = next((end for end in ends if word[start:end] in self.ids), None)
            if end is None:
                raise InputError(f"{self._name} has no subtoken for {word[start]!r}: is it whole?")
            yield self.ids[word[start:end]]
            start = end

    def spelling(self, number: int) -> bytes:
        return self._pieces[number].removesuffix("_").replace("\\u", "_").encode()

    def decode(self, ids: Iterable[int]) -> str:
        escaped = filter(None, "".join(self.id_to_piece(ids)).split("_"))
        parts, follows_word = [], False
        for word in (_ESCAPE.sub(_unescape, word) for word in escaped):
            is_word = _is_alphanumeric(word[0])
            parts.append(" " + word if is_word and follows_word else word)
            follows_word = is_word
        return "".join(parts)


def _is_alphanumeric(character: str) -> bool:
    return unicodedata.category(character)[0] in "LN"


def _unescape(match: re.Match[str]) -> str:
    if not match[1].endswith(";"):
        return "_" if match[1] == "u" else "\\"
    # A model may write any number, and a surrogate could not be printed.
    code = int(match[1][:-1][:9])
    return chr(code) if code < 0x110000 and not 0xD800 <= code < 0xE000 else _NO_CHARACTER
