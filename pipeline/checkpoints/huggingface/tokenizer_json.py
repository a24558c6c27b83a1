"""A vocabulary file from `tokenizer.json`, which is all that transformers 5 saves."""

import base64
import os
import re
import struct
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError

_SENTINEL = re.compile(r"<extra_id_\d+>")
_NORMAL, _UNKNOWN, _CONTROL = 1, 2, 3


def rebuild_sentencepiece(path: str, reserved: int) -> str:
    """The path of the equivalent `.model` file, in the cache, less `reserved` ids from 2 on."""
    problem = "is not a unigram tokenizer. Put the model's spiece.model beside it."
    return _rebuilt(path, f"-{reserved}.model", lambda t: _unigram_model(t, reserved), problem)


def rebuild_wordpiece(path: str) -> str:
    """The path of the equivalent `vocab.txt`, in the cache."""
    problem = "is not a WordPiece tokenizer. Put the model's vocab.txt beside it."
    return _rebuilt(path, ".txt", _wordpiece_lines, problem)


def _rebuilt(path: str, ending: str, build: Callable[[Any], bytes], problem: str) -> str:
    rebuilt = os.path.join(files.cache_root(), "converted", files.digest(path)[:32] + ending)
    if not tf.io.gfile.exists(rebuilt):
        try:
            model = build(files.read_json_object(path))
        except (KeyError, TypeError, ValueError, AttributeError, struct.error):
            raise InputError(f"{path} {problem}") from None
        tf.io.gfile.makedirs(os.path.dirname(rebuilt))
        files.write_atomically(rebuilt, model)
    return rebuilt


def _wordpiece_lines(tokenizer: dict[str, Any]) -> bytes:
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    return "".join(tokens[number] + "\n" for number in range(len(tokens))).encode()


def _unigram_model(tokenizer: dict[str, Any], reserved: int) -> bytes:
    """A serialized `ModelProto`: pieces (field 1), then the normaliser's table (field 3).

    Written out directly, since SentencePiece's generated classes need a protobuf that
    TensorFlow 2.15 refuses.
    """
    kinds = {0: _CONTROL, 1: _CONTROL, tokenizer["model"]["unk_id"]: _UNKNOWN}
    fields = []
    for number, (piece, score) in enumerate(tokenizer["model"]["vocab"]):
        if not (_SENTINEL.fullmatch(piece) or 2 <= number < 2 + reserved):
            # A float in field 2, and an enum in field 3.
            rest = struct.pack("<BfBB", 2 << 3 | 5, score, 3 << 3, kinds.get(number, _NORMAL))
            fields.append(_field(1, _field(1, piece.encode()) + rest))
    normalizer = tokenizer["normalizer"] or {}
    tables = (
        step.get("precompiled_charsmap") for step in normalizer.get("normalizers", [normalizer])
    )
    spec = b"".join(_field(2, base64.b64decode(table)) for table in tables if table)
    return b"".join([*fields, _field(3, spec)])


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field."""
    head, size = [number << 3 | 2], len(content)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + content
