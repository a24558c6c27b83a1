"""Maps text to token ids, in the layout of T5, PEGASUS or BigBird, or in a plain one.

Id 0 is padding in every vocabulary. Id 1 is end-of-sequence in all but BERT's. Added tokens come
last, after the file's pieces and the layout's own ids.
"""

import dataclasses
import functools
import hashlib
import itertools
import re
from collections.abc import Iterable, Sequence

from seqsmith.data.errors import InputError
from seqsmith.data.files import read_bytes
from seqsmith.data.vocabularies import offsets
from seqsmith.data.vocabularies.added import WHITESPACE, AddedToken, TokenFinder, assign_ids
from seqsmith.data.vocabularies.config import DEFAULT_PIECES, DEFAULT_SYMBOLS, VocabConfig
from seqsmith.data.vocabularies.listed import Listed, Template
from seqsmith.data.vocabularies.sentencepieces import NEWLINE, SPACE, SentencePieces, train_pieces
from seqsmith.data.vocabularies.subwords import Subwords, is_subword_file
from seqsmith.data.vocabularies.symbols import Symbols, build_symbols, is_symbol_file
from seqsmith.data.vocabularies.tokenizer_file import TokenizerFile, is_tokenizer_file
from seqsmith.data.vocabularies.wordpiece import WordPieces, is_wordpiece_file

PAD, EOS = 0, 1
PEGASUS_RESERVED = 103
PEGASUS_TOKENS = ("<mask_1>", "<mask_2>", *(f"<unk_{n}>" for n in range(2, PEGASUS_RESERVED)))
"""transformers' names for the reserved ids, from 2 on."""
_PEGASUS_WORD_MASK = 3
BRACKETED = r"[<\[]\S+[>\]]"
"""BigBird drops the space before such a token, as in `<n>` or `[1]`, and restores it afterwards."""
CLEANED_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
"""With `vocab.clean_up_spaces`, each of these loses its spaces, in this order."""
_SPECIAL_TOKEN = re.compile(r"\[(PAD|UNK|CLS|SEP|MASK|unused\d+)\]|<pad>|</?s>|<unk>")


class Vocabulary:
    """Maps text to model ids and back. An id is None if the vocabulary has no such token.

    Attributes:
        model: The content of `vocab.file`.
        codec: What cuts text into the file's pieces. It knows nothing of the layout.
        pieces: The number of pieces in the file.
        first_added: The id of the first token that `vocab.add_tokens` appends.
        added: All special and added tokens but the sentinels, by content.
        read: Those of them that a text may give.
        finder: Finds the tokens that the codec does not.
        file_ids: The file's id for each of ours, or None if they are the same.
        bos_id: The token that starts every text, whether an input or a target.
        cls_id: The token that starts an encoder's input. `sep_id` ends it.
        between_ids: The tokens between the two texts of a pair.
        pair_types: The segment ids of those tokens, then of the second text and of `sep_id`.
    """

    def __init__(self, model: bytes, config: VocabConfig) -> None:
        self.model, self.config = model, config
        self.codec = codec = load_pieces(model, config.file or "The vocabulary", config)
        self._require_layout()
        self.is_bigbird = config.layout == "bigbird"
        self.is_sentencepiece = isinstance(codec, SentencePieces)
        self.is_wordpiece = isinstance(codec, WordPieces)
        self.is_tokenizer_json = isinstance(codec, TokenizerFile)
        self.lowercase = getattr(codec, "lowercase", False)
        has_newline = NEWLINE in codec.ids and not isinstance(codec, Symbols)
        self.newline = has_newline if config.newline is None else config.newline
        self.shift = PEGASUS_RESERVED if config.layout == "pegasus" else 0
        is_converted_pegasus = bool(self.shift) and config.conventions == "transformers"
        # transformers' PEGASUS reads a line break as a space, but its models still write <n>.
        self.decodes_newline = self.newline or is_converted_pegasus
        self.space_id = self._id_of(SPACE) if is_converted_pegasus else None
        """If there is one, it stands for a space before a token that `finder` finds."""
        self.sentinels = config.sentinels if config.layout == "t5" else 0
        self.pieces = len(codec)
        self._text_end = self.pieces + self.shift
        self.first_added = self._text_end + self.sentinels
        self.unknown_id = codec.unk_id() + self.shift
        pieces = "\n".join(codec.id_to_piece(range(self.pieces)))
        self.fingerprint = hashlib.sha256(pieces.encode()).hexdigest()[:16]
        rules = dataclasses.replace(config, file=None)
        self.encoding_key = f"{hashlib.sha256(model).hexdigest()} {rules}"
        self._add_tokens()
        self._find_special_ids()

    def _require_layout(self) -> None:
        codec, file = self.codec, self.config.file
        if isinstance(codec, WordPieces):
            if codec.pad_id() != PAD:
                raise InputError(f"{file} must have [PAD] on its first line.")
            if self.config.layout != "plain":
                raise InputError(f"{file} is BERT's kind of vocabulary: --set vocab.layout=plain.")
        elif (codec.pad_id(), codec.eos_id()) != (PAD, EOS):
            raise InputError(
                f"{file} has padding at id {codec.pad_id()} and end-of-sequence at "
                f"{codec.eos_id()}, not at 0 and 1. Make one with `seqsmith data vocab`."
            )
        elif isinstance(codec, TokenizerFile) and self.config.layout == "pegasus":
            raise InputError(f"{file} lists all its ids itself: --set vocab.layout=plain.")

    def _add_tokens(self) -> None:
        codec = self.codec
        known = codec.ids
        if self.shift:
            known = {piece: n + self.shift if n > EOS else n for piece, n in known.items()}
        last = self.first_added - 1
        sentinels = {f"<extra_id_{n}>": last - n for n in range(self.sentinels)}
        reserved = enumerate(PEGASUS_TOKENS[: self.shift], EOS + 1)
        built_in = [*codec.own_tokens, *(AddedToken(x, n, special=True) for n, x in reserved)]
        given = [AddedToken.from_entry(entry) for entry in self.config.add_tokens]
        given = [token for token in given if token.content not in sentinels]
        self.added = assign_ids([*built_in, *given], known, self.first_added)
        new = [token for token in self.added.values() if (token.id or 0) >= self.first_added]
        self.size = self.first_added + len(new)
        self.file_ids = codec.file_ids and [*codec.file_ids, *range(self.pieces, self.size)]
        self.read = {
            content: token
            for content, token in self.added.items()
            # Only an encoder has a mask apart from its ids, so no other model could read padding.
            if (token.id != PAD or self.is_wordpiece)
            and (self.config.read_special_tokens or not token.special)
        }
        unfound = codec.add(new, self.read)
        self.finder = TokenFinder([*unfound, *(AddedToken(x, n) for x, n in sentinels.items())])
        hidden = self.added if self.is_tokenizer_json else [token.content for token in given]
        self.undecoded_ids = {
            self.added[content].id
            for content in hidden
            if self.added[content].special and not content.startswith("<extra_id_")
        }

    def _find_special_ids(self) -> None:
        stored = self.codec.template()
        separator = "[SEP]" if self._id_of("[SEP]") else self.codec.id_to_piece([EOS])[0]
        template = stored or Template("[CLS]", (separator,), separator, (0, 1, 1))
        self.cls_id = self._id_of(template.start)
        self.bos_id = self.cls_id if stored else None
        self.sep_id = self._id_of(template.end) or EOS
        self.between_ids = [self._id_of(token) or EOS for token in template.between]
        self.pair_types = template.types
        self.mask_id = self._id_of("<mask>") if stored else None
        self.mask_id = self.mask_id or self._id_of("[MASK]")
        if self.mask_id is None and (self.shift or self.sentinel_ids):
            # The last sentinel is the one that T5's own pre-training is least likely to use.
            self.mask_id = _PEGASUS_WORD_MASK if self.shift else self.sentinel_ids[-1]

    def _id_of(self, piece: str | None) -> int | None:
        number = self.codec.ids.get(piece or "")
        return number + self.shift if number is not None and number > EOS else number

    @functools.cached_property
    def sentinel_ids(self) -> list[int]:
        """Returns the ids of `<extra_id_0>` and so on: the layout's, or as in mT5 the file's."""
        if self.sentinels:
            return list(range(self.first_added - 1, self._text_end - 1, -1))
        names = (f"<extra_id_{n}>" for n in itertools.count())
        found = (self._id_of(SPACE + name) or self._id_of(name) or PAD for name in names)
        return list(itertools.takewhile(bool, found))

    @functools.cached_property
    def ordinary_ids(self) -> list[int]:
        """Returns the ids of all tokens that are not special."""
        return [
            i
            for i, token in enumerate(self.tokens())
            if self.is_piece(i) and not (_SPECIAL_TOKEN.fullmatch(token) or i in self.undecoded_ids)
        ]

    def encode(self, text: str) -> list[int]:
        """Returns the ids of a text, without a token to start or end it."""
        if self.newline:
            text = text.replace("\r\n", "\n").replace("\n", NEWLINE)
        if self.is_bigbird:
            text = re.sub(f" ({BRACKETED})", r"\1", text)
        ids = []
        for part, token in self.finder.split(text):
            numbers = self.codec.encode(part)
            if self.shift or (self.sentinels and self.size > self.first_added):
                numbers = [n + self.shift + self.sentinels * (n >= self.pieces) for n in numbers]
            ids += numbers
            if token is not None:
                if self.space_id and re.fullmatch(WHITESPACE, part[-1:]):
                    ids.append(self.space_id)
                ids.append(token)
        return ids

    def encode_with_offsets(self, text: str) -> tuple[list[int], list[offsets.Span]]:
        """Returns the ids, and the (start, end) in `text` of each, without the space before it."""
        ids = self.encode(text)

        def is_unknown(part: str) -> bool:
            return [i for i in self.encode(part) if self._spelling(i) != b" "] == [self.unknown_id]

        written = self.read.get(self.token(self.unknown_id)) if self.unknown_id > 0 else None
        spellings = [None if i == self.unknown_id else self._spelling(i) for i in ids]
        literal = written.content if written else None
        return ids, offsets.align(
            text, spellings, is_unknown, literal, exact=self.codec.is_byte_level
        )

    def _spelling(self, number: int) -> bytes:
        if not self.is_piece(number):
            names = (token.content for token in self.finder.tokens if token.id == number)
            return next(names, self.token(number)).encode()
        spelling = self.codec.spelling(self._piece_of(number))
        return b"\n" if self.newline and spelling == NEWLINE.encode() else spelling

    def encode_words(self, words: Iterable[str]) -> list[list[int]]:
        """Returns the ids that each word has after a space. A word may have none."""
        start = self.codec.word_start
        return [self.encode(word if word in self.read else start + word) for word in words]

    def truncate(self, ids: Sequence[int], length: int) -> list[int]:
        """Returns at most `length` ids, cut at the end that `vocab.truncation_side` names."""
        kept = max(min(length, len(ids)), 0)
        return list(ids[len(ids) - kept :] if self.config.truncation_side == "left" else ids[:kept])

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text up to the first end-of-sequence. A reserved id is written as `<id>`."""
        numbers = map(int, itertools.takewhile(lambda i: i != EOS, ids))
        kept = (i for i in numbers if i != PAD and i not in self.undecoded_ids)
        parts = []
        for is_text, run in itertools.groupby(kept, self.is_piece):
            if is_text:
                parts.append(self.codec.decode([self._piece_of(i) for i in run]))
            else:
                parts += map(self.special, run)
        text = " ".join(parts)
        if self.is_bigbird:
            text = re.sub(f"({BRACKETED})", r" \1", text)
        for spaced in CLEANED_UP if self.config.clean_up_spaces else ():
            text = text.replace(spaced, spaced.strip())
        return text.replace(NEWLINE, "\n") if self.decodes_newline else text

    def tokens(self) -> list[str]:
        """Returns the token of every id, spelt so that two vocabularies can be compared."""
        names = (
            self.codec.common_name(self._piece_of(i)) if self.is_piece(i) else self.special(i)
            for i in range(EOS + 1, self.size)
        )
        return ["<pad>", "</s>", *names]

    def token(self, number: int) -> str:
        """Returns the token of one id, as the vocabulary spells it."""
        if self.is_piece(number):
            return self.codec.id_to_piece([self._piece_of(number)])[0]
        return self.special(number)

    def is_piece(self, token: int) -> bool:
        return self.shift + EOS < token < self._text_end or self.first_added <= token < self.size

    def _piece_of(self, token: int) -> int:
        return token - self.shift - self.sentinels * (token >= self.first_added)

    def special(self, token: int) -> str:
        """Returns the spelling of a sentinel or a reserved id."""
        if self._text_end <= token < self.first_added:
            return f"<extra_id_{self.first_added - 1 - token}>"
        if self.is_tokenizer_json and token <= EOS:
            return self.codec.id_to_piece([token])[0]
        return f"<{token}>"


def load_pieces(model: bytes, name: str, config: VocabConfig | None = None) -> Listed:
    """Returns the kind of vocabulary that a file's content is."""
    if is_subword_file(model):
        return Subwords(model, name)
    if is_tokenizer_file(model):
        return TokenizerFile(model, name)
    if is_symbol_file(model):
        return Symbols(model, name)
    if is_wordpiece_file(model):
        return WordPieces(model, name, config or VocabConfig())
    return SentencePieces(model, name)


def read_pieces(path: str) -> Listed:
    return load_pieces(read_bytes(path), path)


def build_vocabulary(texts: Iterable[str], config: VocabConfig) -> bytes:
    if config.unit != "pieces":
        return build_symbols(texts, config.unit, config.size or DEFAULT_SYMBOLS)
    size, layout = config.size or DEFAULT_PIECES, config.layout
    markers = layout in ("plain", "bigbird")
    return train_pieces(texts, size, newline=layout == "pegasus", markers=markers)
