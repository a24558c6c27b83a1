"""Maps text to token ids, in the layout of T5, PEGASUS or BigBird, or in a plain one.

Id 0 is padding in every vocabulary. Id 1 is end-of-sequence in all but BERT's.
"""

import functools
import hashlib
import io
import itertools
import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import sentencepiece
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from seqsmith.data.errors import InputError
from seqsmith.data.files import read_bytes
from seqsmith.data.settings import Section, setting
from seqsmith.data.vocabularies.listed import Listed
from seqsmith.data.vocabularies.subwords import Subwords, is_subword_file
from seqsmith.data.vocabularies.symbols import (
    MARKERS,
    UNITS,
    Symbols,
    build_symbols,
    is_symbol_file,
)
from seqsmith.data.vocabularies.wordpiece import WordPieces, is_wordpiece_file

PAD, EOS = 0, 1
NEWLINE = "<n>"
PEGASUS_RESERVED = 103
_PEGASUS_WORD_MASK = 3
_PIECE_FIELD = 1  # The protobuf field of a SentencePiece model's pieces. Settings follow them.
BRACKETED = r"[<\[]\S+[>\]]"
"""BigBird drops the space before such a token, as in `<n>` or `[1]`, and restores it afterwards."""
_SENTINEL = re.compile(r"<extra_id_(0|[1-9]\d{0,5})>")
_MAX_TRAINING_TEXTS = 200_000
_DEFAULT_PIECES, _DEFAULT_SYMBOLS = 8000, 50_000
_SPECIAL_TOKEN = re.compile(r"\[(PAD|UNK|CLS|SEP|MASK|unused\d+)\]|<pad>|</?s>|<unk>")

Pieces: TypeAlias = sentencepiece.SentencePieceProcessor | Listed


@dataclass(frozen=True, kw_only=True)
class VocabConfig(Section):
    """How a vocabulary's pieces become model ids."""

    section = "vocab"

    file: str | None = setting(
        None,
        "SentencePiece, BERT's vocab.txt, tensor2tensor's subwords, or what `data vocab` wrote. "
        "Default: the checkpoint's own.",
    )
    layout: str = setting(
        "t5",
        "t5 adds sentinels at the end; pegasus adds 103 ids at 2; bigbird adds none, and ends no "
        "input with end-of-sequence; plain adds none.",
        choices=("t5", "pegasus", "bigbird", "plain"),
    )
    sentinels: int = setting(100, "Number of <extra_id_N> tokens in the t5 layout.", least=0)
    newline: bool | None = setting(None, "Write a line break as <n>. Default: if <n> is a piece.")
    lowercase: bool | None = setting(
        None, "For BERT's vocabulary; also strips accents. Default: if it holds no capitals."
    )
    unit: str = setting(
        "pieces", "Of a vocabulary that is built from the data.", choices=("pieces", *UNITS)
    )
    size: int | None = setting(
        None,
        f"Its most tokens. Default: {_DEFAULT_PIECES:,} pieces, else {_DEFAULT_SYMBOLS:,}.",
        least=4,
        most=1_000_000,
    )


class Vocabulary:
    """Maps text to model ids and back. `cls_id` and `mask_id` are None without such a token."""

    def __init__(self, model: bytes, config: VocabConfig) -> None:
        self.model = model
        self.is_bigbird = config.layout == "bigbird"
        self._pieces = load_pieces(model, config.file or "The vocabulary", config.lowercase)
        self.is_sentencepiece = not isinstance(self._pieces, Listed)
        self.is_wordpiece = isinstance(self._pieces, WordPieces)
        self.lowercase = getattr(self._pieces, "lowercase", False)
        has_newline = self._pieces.piece_to_id(NEWLINE) != self._pieces.unk_id()
        self.newline = has_newline if config.newline is None else config.newline
        self.shift = PEGASUS_RESERVED if config.layout == "pegasus" else 0
        self.sentinels = config.sentinels if config.layout == "t5" else 0
        self.pieces = len(self._pieces)
        self._text_end = self.pieces + self.shift
        self.size = self._text_end + self.sentinels
        self.unknown_id = self._pieces.unk_id() + self.shift
        pieces = "\n".join(self._pieces.id_to_piece(list(range(len(self._pieces)))))
        self.fingerprint = hashlib.sha256(pieces.encode()).hexdigest()[:16]
        layout = (config.layout, config.sentinels, config.newline, self.lowercase)
        self.encoding_key = f"{hashlib.sha256(model).hexdigest()} {layout}"
        self.cls_id, sep_id, self.mask_id = map(self._marker_id, MARKERS)
        self.sep_id = sep_id or EOS
        if self.mask_id is None and (self.shift or self.sentinels):
            # The last sentinel is the one that T5's own pre-training is least likely to use.
            self.mask_id = _PEGASUS_WORD_MASK if self.shift else self._text_end
        if self.is_wordpiece:
            if self._pieces.pad_id() != PAD:
                raise InputError(f"{config.file} must have [PAD] on its first line.")
            if config.layout != "plain":
                raise InputError(
                    f"{config.file} is BERT's kind of vocabulary: --set vocab.layout=plain."
                )
        elif (self._pieces.pad_id(), self._pieces.eos_id()) != (PAD, EOS):
            raise InputError(
                f"{config.file} has padding at id {self._pieces.pad_id()} and end-of-sequence at "
                f"{self._pieces.eos_id()}, not at 0 and 1. Make one with `seqsmith data vocab`."
            )

    def _marker_id(self, piece: str) -> int | None:
        number = self._pieces.piece_to_id(piece)
        return None if number == self._pieces.unk_id() else number + self.shift

    @functools.cached_property
    def ordinary_ids(self) -> list[int]:
        """Returns the ids of all tokens that are not special."""
        tokens = enumerate(self.tokens())
        return [
            i for i, token in tokens if self.is_piece(i) and not _SPECIAL_TOKEN.fullmatch(token)
        ]

    def encode(self, text: str) -> list[int]:
        """Returns the ids of a text, without end-of-sequence."""
        if self.newline:
            text = text.replace("\r\n", "\n").replace("\n", NEWLINE)
        if self.is_bigbird:
            text = re.sub(f" ({BRACKETED})", r"\1", text)
        ids, start = [], 0
        for match in _SENTINEL.finditer(text):
            if int(match[1]) < self.sentinels:
                ids += [*self._encode(text[start : match.start()]), self.size - 1 - int(match[1])]
                start = match.end()
        return ids + self._encode(text[start:])

    def _encode(self, text: str) -> list[int]:
        ids = self._pieces.encode(text)
        return [i + self.shift for i in ids] if self.shift else ids

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text up to the first end-of-sequence. A reserved id is written as `<id>`."""
        kept = (int(i) for i in itertools.takewhile(lambda i: i != EOS, ids) if i != PAD)
        parts = []
        for is_text, run in itertools.groupby(kept, self.is_piece):
            if is_text:
                parts.append(self._pieces.decode([i - self.shift for i in run]))
            else:
                parts += map(self.special, run)
        text = " ".join(parts)
        if self.is_bigbird:
            text = re.sub(f"({BRACKETED})", r" \1", text)
        return text.replace(NEWLINE, "\n") if self.newline else text

    def tokens(self) -> list[str]:
        """Returns the token of every id, so that two vocabularies can be compared."""
        return ["<pad>", "</s>", *map(self.token, range(EOS + 1, self.size))]

    def token(self, number: int) -> str:
        """Returns the token of one id, as the vocabulary spells it."""
        if self.is_piece(number):
            return self._pieces.id_to_piece([number - self.shift])[0]
        return self.special(number)

    def is_piece(self, token: int) -> bool:
        return self.shift + EOS < token < self._text_end

    def special(self, token: int) -> str:
        """Returns the spelling of a sentinel or a reserved id."""
        is_sentinel = self._text_end <= token < self.size
        return f"<extra_id_{self.size - 1 - token}>" if is_sentinel else f"<{token}>"


def load_pieces(model: bytes, name: str, lowercase: bool | None = None) -> Pieces:
    if is_subword_file(model):
        return Subwords(model, name)
    if is_symbol_file(model):
        return Symbols(model, name)
    if is_wordpiece_file(model):
        return WordPieces(model, name, lowercase)
    try:
        pieces = sentencepiece.SentencePieceProcessor()
        pieces.LoadFromSerializedProto(model)
        pieces.id_to_piece(list(range(len(pieces))))
    except (RuntimeError, OSError, ValueError):
        raise InputError(
            f"{name} is not a SentencePiece model, nor any other vocabulary that Seqsmith knows. "
            "Give SentencePiece's .model file, not its .vocab; or a vocab.txt in UTF-8."
        ) from None
    # A model that is cut between two pieces still loads, but lacks its settings.
    if all(x.field_number == _PIECE_FIELD for x in UnknownFieldSet(Empty.FromString(model))):
        raise InputError(f"{name} was cut short, after {len(pieces):,} pieces. Copy it again.")
    return pieces


def read_pieces(path: str) -> Pieces:
    return load_pieces(read_bytes(path), path)


def build_vocabulary(texts: Iterable[str], config: VocabConfig) -> bytes:
    if config.unit != "pieces":
        return build_symbols(texts, config.unit, config.size or _DEFAULT_SYMBOLS)
    size, layout = config.size or _DEFAULT_PIECES, config.layout
    markers = layout in ("plain", "bigbird")
    return train_pieces(texts, size, newline=layout == "pegasus", markers=markers)


def train_pieces(texts: Iterable[str], size: int, *, newline: bool, markers: bool = False) -> bytes:
    """Trains a unigram model of at most `size` pieces on a sample of the texts."""
    sample: list[str] = []
    generator = random.Random(0)  # For reservoir sampling.
    for seen, text in enumerate(filter(str.strip, texts)):
        if seen < _MAX_TRAINING_TEXTS:
            sample.append(text)
        elif (place := generator.randint(0, seen)) < _MAX_TRAINING_TEXTS:
            sample[place] = text
    if not sample:
        raise InputError("There is no text to train a vocabulary on.")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            # The trainer silently skips long lines, so they are cut up.
            sentence_iterator=(t[i : i + 1000] for t in sample for i in range(0, len(t), 1000)),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            pad_id=PAD,
            eos_id=EOS,
            unk_id=2,
            bos_id=-1,
            user_defined_symbols=[NEWLINE] if newline else [],
            control_symbols=list(MARKERS) if markers else [],
            num_threads=1,  # The result depends on the number of threads.
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        reason = str(error).rpartition("] ")[2].split(" Increase")[0]
        raise InputError(f"Cannot train {size} pieces: {reason} Ask for more.") from None
    return model.getvalue()
