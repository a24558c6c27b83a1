"""The settings of a vocabulary."""

from dataclasses import dataclass

from seqsmith.data.settings import Section, setting
from seqsmith.data.vocabularies.symbols import UNITS

DEFAULT_PIECES, DEFAULT_SYMBOLS = 8000, 50_000


@dataclass(frozen=True, kw_only=True)
class VocabConfig(Section):
    """How a vocabulary's pieces become model ids. A Hugging Face folder gives its own values."""

    section = "vocab"

    file: str | None = setting(
        None,
        "SentencePiece, BERT's vocab.txt, tokenizer.json, tensor2tensor's subwords, or what "
        "`data vocab` wrote. Default: the checkpoint's own.",
    )
    layout: str = setting(
        "t5",
        "t5 adds sentinels at the end; pegasus adds 103 ids at 2; bigbird adds none, and ends no "
        "input with end-of-sequence; plain adds none.",
        choices=("t5", "pegasus", "bigbird", "plain"),
    )
    sentinels: int = setting(100, "Number of <extra_id_N> tokens in the t5 layout.", least=0)
    add_tokens: tuple[str, ...] = setting(
        (), "Tokens to add to the checkpoint's, such as characters that it lacks."
    )
    read_special_tokens: bool = setting(
        False, "Read [SEP], </s> and the like in a text as those tokens, and not as characters."
    )
    newline: bool | None = setting(None, "Write a line break as <n>. Default: if <n> is a piece.")
    lowercase: bool | None = setting(
        None, "Lower-case the text for a vocab.txt. Default: if it holds no capitals."
    )
    strip_accents: bool | None = setting(
        None, "Remove accents for a vocab.txt. Default: if the text is lower-cased."
    )
    split_chinese: bool = setting(True, "Make each Chinese character a word, for a vocab.txt.")
    clean_up_spaces: bool = setting(
        False, "In decoded text, remove the space before . , ? ! and English contractions."
    )
    truncation_side: str = setting(
        "right", "The end at which a long text loses tokens.", choices=("right", "left")
    )
    conventions: str = setting(
        "original",
        "Whose tokenizer to follow in the details where the original project's and transformers' "
        "differ, such as how a pair is truncated.",
        choices=("original", "transformers"),
    )
    unit: str = setting(
        "pieces", "Of a vocabulary that is built from the data.", choices=("pieces", *UNITS)
    )
    size: int | None = setting(
        None,
        f"Its most tokens. Default: {DEFAULT_PIECES:,} pieces, else {DEFAULT_SYMBOLS:,}.",
        least=4,
        most=1_000_000,
    )
