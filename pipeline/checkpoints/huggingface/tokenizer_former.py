"""A folder's vocabulary. transformers 5 saves only `tokenizer.json`, so it may be rebuilt."""

import base64
import functools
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


def read_options(folder: str) -> dict[str, Any]:
    """Returns the content of tokenizer_config.json, or {} if there is none."""
    path = os.path.join(folder, "tokenizer_config.json")
    return files.read_json_object(path) if tf.io.gfile.exists(path) else {}


def find_sentencepiece(folder: str, reserved: int = 0) -> str | None:
    """Returns the path of a SentencePiece model. A rebuilt one omits `reserved` ids from 2 on."""
    build = functools.partial(_unigram_model, reserved=reserved)
    return _find_or_rebuild(folder, "spiece.model", "unigram", f"-{reserved}.model", build)


def find_wordpiece(folder: str) -> str | None:
    """Returns the path of a `vocab.txt`."""
    return _find_or_rebuild(folder, "vocab.txt", "WordPiece", ".txt", _wordpiece_lines)


def _find_or_rebuild(
    folder: str, name: str, kind: str, suffix: str, build: Callable[[Any], bytes]
) -> str | None:
    """Returns the folder's file `name`, or else one that `build` makes from tokenizer.json."""
    if tf.io.gfile.exists(os.path.join(folder, name)):
        return os.path.join(folder, name)
    path = os.path.join(folder, "tokenizer.json")
    if not tf.io.gfile.exists(path):
        return None
    rebuilt = os.path.join(files.cache_root(), "converted", files.digest(path)[:32] + suffix)
    if not tf.io.gfile.exists(rebuilt):
        try:
            content = build(files.read_json_object(path))
        except (KeyError, TypeError, ValueError, AttributeError, struct.error):
            raise InputError(
                f"{path} is not a {kind} tokenizer. Put the model's {name} beside it."
            ) from None
        tf.io.gfile.makedirs(os.path.dirname(rebuilt))
        files.write_atomically(rebuilt, content)
    return rebuilt


def _wordpiece_lines(tokenizer: dict[str, Any]) -> bytes:
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    return "".join(tokens[number] + "\n" for number in range(len(tokens))).encode()


def _unigram_model(tokenizer: dict[str, Any], reserved: int) -> bytes:
    """Returns a serialized `ModelProto`: pieces (field 1), then the normaliser's table (field 3).

    It is encoded here, since SentencePiece's generated classes need a protobuf that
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
    steps = normalizer.get("normalizers", [normalizer])
    tables = [step.get("precompiled_charsmap") for step in steps]
    spec = b"".join(_field(2, base64.b64decode(table)) for table in tables if table)
    return b"".join([*fields, _field(3, spec)])


def _field(number: int, content: bytes) -> bytes:
    """Returns `content` encoded as a length-delimited protobuf field."""
    head = [number << 3 | 2]
    size = len(content)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + content
