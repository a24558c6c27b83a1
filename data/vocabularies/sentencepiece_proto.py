"""Reads and writes the few fields of SentencePiece's model file that its library does not offer.

SentencePiece's generated classes need a protobuf that TensorFlow 2.15 refuses. Since protobuf
merges concatenated messages, `model + piece(...)` is a model with one more piece.
"""

import struct

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = 1, 2, 3, 4, 5
_PIECE, _NORMALIZER = 1, 3  # Fields of the model.
_CHARSMAP = 2  # A field of the normaliser.


def piece(text: str, score: float, kind: int) -> bytes:
    # The text is in field 1, a float in field 2, and an enum in field 3.
    rest = struct.pack("<BfBB", 2 << 3 | 5, score, 3 << 3, kind)
    return _field(_PIECE, _field(1, text.encode()) + rest)


def normalizer(charsmap: bytes) -> bytes:
    """Returns the normaliser's settings, with this table of replacements if it is not empty."""
    return _field(_NORMALIZER, _field(_CHARSMAP, charsmap) if charsmap else b"")


def charsmap_of(model: bytes) -> bytes:
    """Returns the normaliser's table of replacements, which is empty if it replaces nothing."""
    return _read_field(_read_field(model, _NORMALIZER), _CHARSMAP)


def has_only_pieces(model: bytes) -> bool:
    # A `BytesValue` takes the pieces for its own field 1, and keeps the other fields as unknown.
    return not len(UnknownFieldSet(BytesValue.FromString(model)))


def _read_field(message: bytes, number: int) -> bytes:
    fields = UnknownFieldSet(Empty.FromString(message))
    return b"".join(field.data for field in fields if field.field_number == number)


def _field(number: int, content: bytes) -> bytes:
    """Returns `content` encoded as a length-delimited protobuf field."""
    head = [number << 3 | 2]
    size = len(content)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + content
