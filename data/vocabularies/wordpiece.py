"""BERT's vocabulary: one token on each line, where `##` continues a word."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies.added import AddedToken
from seqsmith.data.vocabularies.config import VocabConfig
from seqsmith.data.vocabularies.library import (
    LibraryTokenizer,
    Pipeline,
    as_library_token,
    numbered_pieces,
)
from seqsmith.data.vocabularies.listed import Listed

LONGEST_WORD = {"original": 200, "transformers": 100}
"""A word of more characters than this is unknown."""
_NEEDED = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")
SPECIAL_TOKENS = (*_NEEDED, "[MASK]")
_CAPITALISED = re.compile(r"(##)?[A-Z][a-z]*")


def is_wordpiece_file(content: bytes) -> bool:
    return b"[UNK]" in content and bool(re.search(rb"(^|[\r\n])\[UNK\] *($|[\r\n])", content))


def read_lines(content: bytes, name: str) -> list[str]:
    """Returns the tokens of a vocab.txt."""
    try:
        text = content.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Copy the vocabulary again.") from None
    # Not `splitlines`: some tokens are characters that it would break at.
    lines = re.split("\r*\n|\r", text) if "\r" in text else text.split("\n")
    return [line.strip(" \t") for line in lines]


def has_capitals(pieces: Iterable[str]) -> bool:
    return any(map(_CAPITALISED.fullmatch, pieces))


def bert_pipeline(pieces: Iterable[str], config: VocabConfig, unknown: str = "[UNK]") -> Pipeline:
    """Returns BERT's tokenizer, as tokenizer.json describes it."""
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": config.split_chinese,
            "strip_accents": config.strip_accents,
            "lowercase": bool(config.lowercase),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": LONGEST_WORD[config.conventions],
            "vocab": numbered_pieces(pieces),
        },
    }


class WordPieces(Listed):
    """A WordPiece vocabulary. By default it lower-cases text if its tokens have no capitals."""

    def __init__(self, content: bytes, name: str, config: VocabConfig) -> None:
        pieces = read_lines(content, name)
        if missing := [token for token in _NEEDED if token not in pieces]:
            raise InputError(f"{name} lacks {missing[0]}, so it is not a whole BERT vocabulary.")
        super().__init__(list(pieces), pad="[PAD]", end="[SEP]", unknown="[UNK]")
        self.own_tokens = [AddedToken(x, special=True) for x in SPECIAL_TOKENS if x in self.ids]
        self.lowercase = not has_capitals(pieces) if config.lowercase is None else config.lowercase
        self._config = dataclasses.replace(config, lowercase=self.lowercase)
        self._name, self._lines = name, pieces
        self._read: list[AddedToken] = []

    def add(self, new: Sequence[AddedToken], read: Mapping[str, AddedToken]) -> list[AddedToken]:
        self._pieces += [token.content for token in new]
        self._read = [as_library_token(token) for token in read.values()]
        return []

    def pipeline(self) -> Pipeline:
        return bert_pipeline(self._lines, self._config)

    @functools.cached_property
    def _tokenizer(self) -> LibraryTokenizer:
        ids = numbered_pieces(self._pieces)
        return LibraryTokenizer(self.pipeline(), self._read, ids, self._name)

    def spelling(self, number: int) -> bytes:
        return self._pieces[number].removeprefix("##").encode()

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.id_to_piece(ids)).replace(" ##", "")
