"""Names the characters of a text that a vocabulary cannot represent."""

import functools
import json
import shlex
import unicodedata
from collections import Counter

from seqsmith.data.vocabularies.symbols import Symbols
from seqsmith.data.vocabulary import Vocabulary

_SHOWN = 20
_LAYOUT = {"\n": "a line break", "\t": "a tab"}


class LackingCharacters:
    """Counts, for each character that the vocabulary lacks, the texts that hold it.

    Attributes:
        written: Whether the model is to write these texts. If so, line breaks and tabs count too,
            which most vocabularies read as spaces and so can never write.
    """

    def __init__(self, vocabulary: Vocabulary, *, written: bool) -> None:
        self._vocabulary = vocabulary
        self._texts: Counter[str] = Counter()
        self._is_lacking = functools.cache(self._lacks)
        self.written = written

    def add(self, text: str) -> None:
        # A combining accent may be unknown by itself, and known as a part of its letter.
        characters = dict.fromkeys(unicodedata.normalize("NFC", text.strip()))
        self._texts.update(filter(self._is_lacking, characters))

    def _lacks(self, character: str) -> bool:
        vocabulary = self._vocabulary
        # A vocabulary of words lacks whole words, and adding characters to it would not help.
        if isinstance(vocabulary.codec, Symbols) and vocabulary.codec.unit == "words":
            return False
        if character in _LAYOUT:
            text = f"a{character}a"
            return self.written and character not in vocabulary.decode(vocabulary.encode(text))
        return not character.isspace() and vocabulary.unknown_id in vocabulary.encode(character)

    def commonest(self) -> dict[str, int]:
        """Returns the most frequent of the characters, each with its number of texts."""
        return dict(self._texts.most_common(_SHOWN))

    def advice(self, texts: str) -> str:
        """Returns what to tell the user about `texts`, such as "targets", or "" if nothing."""
        if not (characters := list(self.commonest())):
            return ""
        named = ", ".join(_LAYOUT.get(x, repr(x)) for x in characters)
        if more := len(self._texts) - len(characters):
            named += f" and {more:,} more"
        effect = "can never write them" if self.written else "cannot tell them apart"
        is_printable = all(x.isprintable() or x in _LAYOUT for x in characters)
        listed = json.dumps(characters, ensure_ascii=not is_printable)
        return (
            f"The {texts} hold characters that the vocabulary lacks: {named}. The model {effect}. "
            f"To add them, train with --set {shlex.quote(f'vocab.add_tokens={listed}')}, which "
            "grows the embedding tables."
        )
