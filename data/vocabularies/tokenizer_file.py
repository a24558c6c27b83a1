"""A `tokenizer.json`, such as RoBERTa's byte-level BPE or XLM-RoBERTa's Unigram model."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies.added import AddedToken, assign_ids
from seqsmith.data.vocabularies.library import (
    LibraryTokenizer,
    Pipeline,
    as_library_token,
    model_kind,
    numbered_pieces,
    pieces_of,
    steps_of,
)
from seqsmith.data.vocabularies.listed import Listed, Template
from seqsmith.data.vocabularies.sentencepieces import SPACE
from seqsmith.data.vocabularies.templates import read_template

DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, StopIteration)
"""What reading a JSON document raises if it does not have the expected form."""
# Byte-level BPE writes a printable Latin-1 byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTES = {chr(x): x for x in _PRINTABLE} | {chr(256 + n): x for n, x in enumerate(_UNPRINTABLE)}


def is_tokenizer_file(content: bytes) -> bool:
    is_object = re.match(rb"(\xef\xbb\xbf)?\s*\{\s*\"", content)
    return bool(is_object and re.search(rb"[{,]\s*\"(model|added_tokens)\"\s*:\s*[{\[]", content))


def describe_damage(error: Exception) -> str:
    """Returns what one of the errors in `DAMAGE` says of the document."""
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)


class TokenizerFile(Listed):
    """Holds the file's tokens with padding first and end-of-sequence second, then in its order."""

    def __init__(self, content: bytes, name: str) -> None:
        self._name = name
        try:
            self._pipeline: Pipeline = json.loads(content)
            self._read_pipeline()
        except (*DAMAGE, RecursionError) as error:
            raise InputError(
                f"{name} is not a tokenizer.json that Seqsmith can use: {describe_damage(error)}."
            ) from None
        self._read: list[AddedToken] = []

    def _read_pipeline(self) -> None:
        pipeline, model = self._pipeline, self._pipeline["model"]
        if model.get("dropout"):
            raise ValueError("its model has dropout, which makes the ids random")
        listed = pieces_of(model)
        ids = numbered_pieces(listed)
        stored = sorted(pipeline.get("added_tokens") or [], key=lambda fields: fields["id"])
        tokens = [dataclasses.replace(AddedToken.from_json(x), id=None) for x in stored]
        added = assign_ids(tokens, ids, len(listed))
        self._added = {content for content in added if content not in ids}
        ids.update(zip((x for x in added if x in self._added), itertools.count(len(ids))))
        listed = list(ids)
        if moved := [x for x in stored if ids[x["content"]] != x["id"]]:
            raise ValueError(f"the added token {moved[0]['content']!r} leaves a gap in the ids")

        padding = (pipeline.get("padding") or {}).get("pad_token")
        pad = _first_known([padding, "<pad>", "[PAD]"], ids, "padding")
        template = read_template(pipeline.get("post_processor"))
        end = _first_known([template.end] if template else ["</s>", "[SEP]"], ids, "ending a text")
        if pad == end:
            raise ValueError(f"it pads with {end}, which also ends a text")
        self._template = template or Template(None, (end,), end, (0, 1, 1))
        for token in filter(None, [self._template.start, *self._template.between]):
            _first_known([token], ids, "its post_processor")
        unknown = model.get("unk_token") if model.get("unk_id") is None else listed[model["unk_id"]]

        order = list(dict.fromkeys([ids[pad], ids[end], *range(len(listed))]))
        pieces = [listed[number] for number in order]
        super().__init__(pieces, pad=pad, end=end, unknown=unknown if unknown in ids else None)
        self.file_ids = None if order[:2] == [0, 1] else order
        framing = filter(None, [pad, end, self._template.start])
        self.own_tokens = [*(AddedToken(token, special=True) for token in framing), *tokens]
        steps = steps_of(pipeline.get("pre_tokenizer")) + steps_of(pipeline.get("normalizer"))
        self.is_byte_level = any(step["type"] == "ByteLevel" for step in steps)
        self.word_start = " " if self.is_byte_level else ""

    def pipeline(self) -> Pipeline:
        return self._pipeline

    def template(self) -> Template:
        return self._template

    def add(self, new: Sequence[AddedToken], read: Mapping[str, AddedToken]) -> list[AddedToken]:
        self._pieces += [token.content for token in new]
        self._added |= {token.content for token in new}
        self._read = [as_library_token(token) for token in read.values()]
        return []

    @functools.cached_property
    def _tokenizer(self) -> LibraryTokenizer:
        pipeline, ids = self._pipeline, numbered_pieces(self._pieces)
        if model_kind(pipeline["model"]) == "Unigram":
            # Its special tokens are pieces too, and would be found in a text whether they are to
            # be read or not. The model never sees a space, so a space puts them out of reach.
            unread = {x.content for x in self.own_tokens} - {x.content for x in self._read}
            hidden = {piece: f" {piece}" for piece in unread & ids.keys()}
            vocab = [(hidden.get(x, x), score) for x, score in pipeline["model"]["vocab"]]
            pipeline = pipeline | {"model": pipeline["model"] | {"vocab": vocab}}
            ids |= {name: ids[piece] for piece, name in hidden.items()}
        return LibraryTokenizer(pipeline, self._read, ids, self._name)

    def spelling(self, number: int) -> bytes:
        piece = self._pieces[number]
        if piece in self._added:
            return piece.encode()
        if self.is_byte_level and all(character in _BYTES for character in piece):
            return bytes(_BYTES[character] for character in piece)
        prefix = self._pipeline["model"].get("continuing_subword_prefix") or ""
        suffix = self._pipeline["model"].get("end_of_word_suffix") or ""
        return piece.removeprefix(prefix).removesuffix(suffix).replace(SPACE, " ").encode()

    def common_name(self, number: int) -> str:
        if not self.is_byte_level:
            return self._pieces[number]
        try:
            return self.spelling(number).decode().replace(" ", SPACE)
        except UnicodeDecodeError:
            return "".join(f"<0x{byte:02X}>" for byte in self.spelling(number))

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        if self.is_byte_level:
            # The library would take the letters of an added token, such as é, for bytes.
            return b"".join(map(self.spelling, ids)).decode(errors="replace")
        return self._tokenizer.decode(ids)


def _first_known(names: Iterable[str | None], ids: Mapping[str, int], purpose: str) -> str:
    for name in names:
        if name is not None and name in ids:
            return name
    raise ValueError(f"it has no token for {purpose}")
