"""SentencePiece's vocabularies: reading one, and training one."""

import io
import random
import re
from collections.abc import Iterable, Mapping, Sequence

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies import sentencepiece_proto as proto
from seqsmith.data.vocabularies.added import AddedToken
from seqsmith.data.vocabularies.listed import Listed
from seqsmith.data.vocabularies.symbols import MARKERS

NEWLINE = "<n>"
SPACE = "\u2581"
"""What stands for a space in a piece."""
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_MAX_TRAINING_TEXTS = 200_000


class SentencePieces(Listed):
    """A SentencePiece model. `model` is its file, with any tokens that were added."""

    def __init__(self, model: bytes, name: str) -> None:
        try:
            self._load(model)
            pieces = self._processor.id_to_piece(list(range(len(self._processor))))
        except (RuntimeError, OSError, ValueError):
            raise InputError(
                f"{name} is not a SentencePiece model, nor any other vocabulary that Seqsmith "
                "knows. Give SentencePiece's .model file, not its .vocab; or a vocab.txt in UTF-8."
            ) from None
        # A model that is cut between two pieces still loads, but lacks its settings.
        if proto.has_only_pieces(model):
            raise InputError(f"{name} was cut short, after {len(pieces):,} pieces. Copy it again.")
        numbers = self._processor.pad_id(), self._processor.eos_id(), self._processor.unk_id()
        pad, end, unknown = (pieces[number] if number >= 0 else "" for number in numbers)
        super().__init__(pieces, pad=pad, end=end, unknown=unknown)
        self.own_tokens = [AddedToken(x, special=True) for x in (pad, end, unknown) if x]
        self._decoded_as: dict[int, int] = {}

    def _load(self, model: bytes) -> None:
        import sentencepiece  # Other kinds of vocabulary need not wait for it.

        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)

    def scored_pieces(self) -> list[tuple[str, float]]:
        """Returns each piece with its log-probability."""
        return [(piece, self._processor.get_score(n)) for n, piece in enumerate(self._pieces)]

    def add(self, new: Sequence[AddedToken], read: Mapping[str, AddedToken]) -> list[AddedToken]:
        fields = []
        for token in new:
            piece = token.content.replace(" ", SPACE)
            if piece != token.content and piece in self.ids:
                raise InputError(f"vocab.add_tokens: {token.content!r} is a piece already.")
            # An unused piece is decoded, but never encoded.
            kind = proto.USER_DEFINED if token.is_piece else proto.UNUSED
            fields.append(proto.piece(piece, 0.0, kind))
            if token.normalized and token.content.isspace() and SPACE in self.ids:
                # Normalising makes a space of a line break, so it is found at every space.
                self._decoded_as[len(self._pieces)] = self.ids[SPACE]
            self._pieces.append(piece)
        if fields:
            self._load(b"".join([self.model, *fields]))
        new_pieces = {token.content for token in new if token.is_piece}
        return [
            token
            for token in read.values()
            if token.content not in new_pieces
            and not (token.is_piece and token.content in self.ids)
        ]

    def spelling(self, number: int) -> bytes:
        piece = self._pieces[number]
        byte = _BYTE.fullmatch(piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace(SPACE, " ").encode()

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.decode([self._decoded_as.get(n, n) for n in ids])


def train_pieces(texts: Iterable[str], size: int, *, newline: bool, markers: bool = False) -> bytes:
    """Trains a unigram model of at most `size` pieces on a sample of the texts."""
    import sentencepiece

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
            pad_id=0,
            eos_id=1,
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
