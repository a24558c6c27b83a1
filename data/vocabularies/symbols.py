"""Vocabularies of words, characters, bytes or amino acids, stored as JSON: `unit` and `tokens`."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies.added import AddedToken
from seqsmith.data.vocabularies.listed import Listed

UNITS = ("words", "characters", "bytes", "amino_acids")
MARKERS = ("[CLS]", "[SEP]", "[MASK]")
_RESERVED = ("<pad>", "</s>", "<unk>", *MARKERS)
_UNKNOWN = 2
# The standard twenty, two rare ones, four ambiguous ones, and an alignment's gap.
_RESIDUES = "ACDEFGHIKLMNPQRSTVWYUOXBZJ-"


def is_symbol_file(content: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\{\s*\"", content))


def _split(text: str, unit: str) -> list[str]:
    if unit == "words":
        return text.split()
    if unit == "bytes":
        return [f"{byte:02x}" for byte in text.encode()]
    if unit == "amino_acids":
        return list("".join(text.split()).upper().removesuffix("*"))
    return list(text)


def build_symbols(texts: Iterable[str], unit: str, size: int) -> bytes:
    """Returns a vocabulary file with the `size` commonest tokens, or all bytes or amino acids."""
    if unit == "bytes":
        tokens = [f"{byte:02x}" for byte in range(256)]
    elif unit == "amino_acids":
        tokens = list(_RESIDUES)
    else:
        counts = Counter(token for text in texts for token in _split(text, unit))
        # Corpora such as the Penn Treebank come with their rare words already replaced.
        counts.pop("<unk>", None)
        if not counts:
            raise InputError("There is no text to build a vocabulary from.")
        tokens = sorted(counts, key=lambda token: (-counts[token], token))[:size]
    return json.dumps({"unit": unit, "tokens": tokens}, ensure_ascii=False).encode()


class Symbols(Listed):
    """Six reserved tokens, then the file's. `<unk>` is the only reserved one that text can give."""

    def __init__(self, content: bytes, name: str) -> None:
        try:
            stored = json.loads(content)
            self.unit, tokens = stored["unit"], stored["tokens"]
            is_valid = self.unit in UNITS and isinstance(tokens, list) and "".join(tokens).encode()
            if self.unit == "bytes":
                bytes.fromhex("".join(tokens))
        except (ValueError, KeyError, TypeError, RecursionError):
            is_valid = False
        if not is_valid:
            raise InputError(
                f'{name} is not a whole vocabulary: it needs "tokens", and as "unit" one of '
                f"{', '.join(UNITS)}. Make one with `seqsmith data vocab`."
            )
        super().__init__(list(_RESERVED), pad="<pad>", end="</s>", unknown="<unk>")
        self._pieces += tokens
        self._in_text = {token: number for number, token in enumerate(tokens, len(_RESERVED))}
        self.ids = self._in_text | self.ids
        self.is_byte_level = self.unit == "bytes"

    def add(self, new: Sequence[AddedToken], read: Mapping[str, AddedToken]) -> list[AddedToken]:
        if self.unit == "bytes":
            return super().add(new, read)
        for token in new:
            if _split(token.content, self.unit) != [token.content]:
                raise InputError(
                    f"vocab.add_tokens: a vocabulary of {self.unit} cannot hold {token.content!r}."
                )
            self._in_text[token.content] = len(self._pieces)
            self._pieces.append(token.content)
        return []

    def spelling(self, number: int) -> bytes:
        piece = self._pieces[number]
        is_byte = self.is_byte_level and number >= len(_RESERVED)
        return bytes.fromhex(piece) if is_byte else piece.encode()

    def encode(self, text: str) -> list[int]:
        return [self._in_text.get(token, _UNKNOWN) for token in _split(text, self.unit)]

    def decode(self, ids: Iterable[int]) -> str:
        if self.unit == "bytes":
            digits = self.id_to_piece(number for number in ids if number >= len(_RESERVED))
            return bytes.fromhex("".join(digits)).decode(errors="replace")
        return (" " if self.unit == "words" else "").join(self.id_to_piece(ids))
