"""Runs a pipeline of the `tokenizers` library, in the form that tokenizer.json describes it."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies.added import FLAGS, AddedToken

Pipeline = dict[str, Any]
"""The content of a tokenizer.json."""
_NOT_RUN: Pipeline = {
    "added_tokens": [],
    "post_processor": None,
    "truncation": None,
    "padding": None,
}


class LibraryTokenizer:
    """Encodes a text whole, with no special tokens around it and no padding.

    Args:
        tokens: The added tokens to look for. The pipeline's own list is not used.
        ids: Our number for every piece and every added token.
    """

    def __init__(
        self, pipeline: Pipeline, tokens: Iterable[AddedToken], ids: Mapping[str, int], name: str
    ) -> None:
        import tokenizers

        try:
            text = json.dumps({"version": "1.0", **pipeline, **_NOT_RUN})
            tokenizer: Any = tokenizers.Tokenizer.from_str(text)
            tokenizer.add_tokens(
                [
                    tokenizers.AddedToken(token.content, **{x: getattr(token, x) for x in FLAGS})
                    for token in tokens
                ]
            )
            # From tokenizers 1.0 on, a `Tokenizer` must be compiled before it can encode.
            self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # Before 1.0, the library raises no narrower class.
            raise InputError(f"The tokenizers library cannot run {name}: {error}") from None
        library_ids = self._tokenizer.get_vocab()
        self._ours = {library_ids[piece]: n for piece, n in ids.items() if piece in library_ids}

    @functools.cached_property
    def _theirs(self) -> dict[int, int]:
        return {ours: theirs for theirs, ours in self._ours.items()}

    def encode(self, text: str) -> list[int]:
        return [self._ours[number] for number in self._tokenizer.encode(text).ids]

    def decode(self, ids: Iterable[int]) -> str:
        known = [self._theirs[number] for number in ids if number in self._theirs]
        return self._tokenizer.decode(known, skip_special_tokens=False)


def as_library_token(token: AddedToken) -> AddedToken:
    """Returns a user's token as transformers adds one, so that `COVID` is found in lower case too.

    A token of spaces is the exception, since normalising might turn every space into it.
    """
    if not token.is_piece:
        return token
    return dataclasses.replace(token, normalized=not token.content.isspace(), is_piece=False)


def steps_of(component: Mapping[str, Any] | None) -> list[Mapping[str, Any]]:
    """Returns the steps of a normaliser, pre-tokenizer, post-processor or decoder."""
    if not component:
        return []
    if component["type"] != "Sequence":
        return [component]
    parts = next(value for value in component.values() if isinstance(value, list))
    return [step for part in parts for step in steps_of(part)]


def model_kind(model: Mapping[str, Any]) -> str:
    """Returns BPE, Unigram, WordPiece or WordLevel. Early files do not name their model's type."""
    if "type" in model:
        return model["type"]
    if "merges" in model:
        return "BPE"
    return "Unigram" if isinstance(model["vocab"], list) else "WordPiece"


def pieces_of(model: Mapping[str, Any]) -> list[str]:
    """Returns a model's pieces in the order of their ids. An id that none has gets ""."""
    vocab = model["vocab"]
    if isinstance(vocab, list):
        return [piece for piece, _ in vocab]
    if list(vocab.values()) == list(range(len(vocab))) and vocab:
        return list(vocab)
    by_id = {number: piece for piece, number in vocab.items()}
    if not 0 <= min(by_id) <= max(by_id) < 2 * len(by_id):
        raise ValueError("its ids do not count from 0")
    return [by_id.get(number, "") for number in range(max(by_id) + 1)]


def numbered_pieces(pieces: Iterable[str]) -> dict[str, int]:
    """Returns the `vocab` of a model. The library needs a piece for each id: gaps get fillers."""
    listed = list(pieces)
    ids = dict(zip(listed, itertools.count()))
    ids.pop("", None)
    if len(ids) == len(listed):
        return ids
    return {x if ids.get(x) == n else f" filler {n}": n for n, x in enumerate(listed)}
