"""BERT's vocabulary: one token on each line, where `##` continues a word."""

import functools
import re
from collections.abc import Iterable
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies.listed import Listed

_LONGEST_WORD = 200
_NEEDED = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")
_CAPITALISED = re.compile(r"(##)?[A-Z][a-z]*")


def is_wordpiece_file(content: bytes) -> bool:
    return bool(re.search(rb"(^|[\r\n])\[UNK\] *($|[\r\n])", content))


class WordPieces(Listed):
    """A WordPiece vocabulary. By default it lower-cases text if its tokens have no capitals."""

    def __init__(self, content: bytes, name: str, lowercase: bool | None) -> None:
        try:
            # Not `splitlines`: some tokens are characters that it would break at.
            lines = re.split("\r*\n|\r", content.decode("utf-8-sig").rstrip("\r\n"))
        except UnicodeDecodeError:
            raise InputError(f"{name} is not UTF-8 text. Copy the vocabulary again.") from None
        pieces = [line.strip(" \t\r") for line in lines]
        if missing := [token for token in _NEEDED if token not in pieces]:
            raise InputError(f"{name} lacks {missing[0]}, so it is not a whole BERT vocabulary.")
        super().__init__(pieces, pad="[PAD]", end="[SEP]", unknown="[UNK]")
        has_capitals = any(map(_CAPITALISED.fullmatch, pieces))
        self.lowercase = not has_capitals if lowercase is None else lowercase

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import tokenizers

        model = tokenizers.models.WordPiece(self._ids, max_input_chars_per_word=_LONGEST_WORD)
        tokenizer: Any = tokenizers.Tokenizer(model)
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(lowercase=self.lowercase)
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        # From tokenizers 1.0 on, a `Tokenizer` must be compiled before it can encode.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.id_to_piece(ids)).replace(" ##", "")
