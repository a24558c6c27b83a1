"""Writes a vocabulary as the tokenizer files of a transformers folder."""

import json
import unicodedata
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies import sentencepiece_proto
from seqsmith.data.vocabularies.added import AddedToken
from seqsmith.data.vocabularies.library import (
    Pipeline,
    as_library_token,
    model_kind,
    numbered_pieces,
    steps_of,
)
from seqsmith.data.vocabularies.listed import Template
from seqsmith.data.vocabularies.sentencepieces import SentencePieces
from seqsmith.data.vocabularies.templates import bert_template, roberta_template
from seqsmith.data.vocabularies.tokenizer_file import TokenizerFile
from seqsmith.data.vocabularies.wordpiece import WordPieces
from seqsmith.data.vocabulary import EOS, PAD, PEGASUS_TOKENS, Vocabulary
from seqsmith.pipeline.checkpoints.huggingface import tokenizer_classes as classes
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_folder import GENERIC

Files = dict[str, Any]
"""By name, each file's bytes, or for tokenizer_config.json its keys."""
_OPTIONS = "tokenizer_config.json"
_PRIVATE_USE = 0xF0000
_WITH_TOKEN_TYPES = ("bert", "roberta", "xlm-roberta")


def export_files(vocabulary: Vocabulary, model_type: str, *, by_words: bool = False) -> Files:
    """Returns files from which `AutoTokenizer` tokenises as the vocabulary does.

    `by_words` is for a model that reads `encode_words`, which puts a space before every word.
    """
    codec, config = vocabulary.codec, vocabulary.config
    if isinstance(codec, WordPieces):
        exported = _wordpiece_files(vocabulary, codec, model_type)
    elif isinstance(codec, SentencePieces):
        exported = _sentencepiece_files(vocabulary, codec)
    elif isinstance(codec, TokenizerFile):
        exported = _pipeline_files(vocabulary, codec, model_type, by_words)
    else:
        raise InputError("transformers cannot read this vocabulary. Export a SavedModel instead.")
    options = exported[_OPTIONS]
    if config.clean_up_spaces:
        options["clean_up_tokenization_spaces"] = True
    if config.truncation_side != "right":
        options["truncation_side"] = config.truncation_side
    # Otherwise it is the original project's default, and would keep users from writing [MASK].
    if config.conventions == "transformers" and not config.read_special_tokens:
        options["split_special_tokens"] = True
    return exported


def serving_files(vocabulary: Vocabulary) -> dict[str, bytes]:
    """Returns the files from which a client's tokenizer gives the ids that an export takes."""
    codec = vocabulary.codec
    if isinstance(codec, WordPieces):
        return {"vocab.txt": vocabulary.model} | _wordpiece_pipeline(vocabulary, codec)
    if not isinstance(codec, TokenizerFile):
        return {}
    pipeline, pieces = codec.pipeline(), codec.id_to_piece(range(vocabulary.pieces))
    model = pipeline["model"] | {"vocab": numbered_pieces(pieces)}
    if model_kind(pipeline["model"]) == "Unigram":
        scores = dict(pipeline["model"]["vocab"])
        model["vocab"] = [(piece, scores.get(piece, 0.0)) for piece in pieces]
        model["unk_id"] = codec.unk_id() if codec.unk_id() >= 0 else None
    renumbered: Pipeline = pipeline | {"model": model, "added_tokens": []}
    renumbered = classes.with_template(renumbered, codec.template(), "the model")
    tokens = [*map(as_library_token, vocabulary.added.values()), *_sentinels(vocabulary)]
    return {"tokenizer.json": _serialise(renumbered, tokens)}


def _wordpiece_pipeline(vocabulary: Vocabulary, codec: WordPieces) -> dict[str, bytes]:
    """Returns a tokenizer.json, unless it would give an added token another id than the model's."""
    new = [name for name, x in vocabulary.added.items() if (x.id or 0) >= vocabulary.first_added]
    if not all(name in vocabulary.read for name in new):
        return {}  # The library numbers its added tokens without gaps.
    pipeline = classes.with_template(codec.pipeline(), bert_template(), "the model")
    tokens = [as_library_token(token) for token in vocabulary.read.values()]
    return {"tokenizer.json": _serialise(pipeline, tokens)}


def _wordpiece_files(vocabulary: Vocabulary, codec: WordPieces, model_type: str) -> Files:
    config = vocabulary.config
    options: dict[str, Any] = {
        "tokenizer_class": "DistilBertTokenizer" if model_type == "distilbert" else "BertTokenizer",
        "do_lower_case": vocabulary.lowercase,
    }
    if config.strip_accents is not None:
        options["strip_accents"] = config.strip_accents
    if not config.split_chinese:
        options["tokenize_chinese_chars"] = False
    exported = {_OPTIONS: options, "vocab.txt": vocabulary.model}
    if config.add_tokens:
        pipeline = classes.with_template(codec.pipeline(), bert_template(), "the model")
        tokens = [as_library_token(token) for token in vocabulary.added.values()]
        exported["tokenizer.json"] = _serialise(pipeline, tokens)
    return exported


def _sentencepiece_files(vocabulary: Vocabulary, codec: SentencePieces) -> Files:
    options: dict[str, Any] = {"tokenizer_class": "T5Tokenizer", "extra_ids": vocabulary.sentinels}
    if vocabulary.shift:
        options = {"tokenizer_class": "PegasusTokenizer"}
    exported = {_OPTIONS: options, "spiece.model": vocabulary.model}
    if not vocabulary.config.add_tokens:
        return exported
    scored = codec.scored_pieces()
    reserved = {token.id: token.content for token in vocabulary.added.values()}
    vocab = [
        *scored[: EOS + 1],
        *((reserved.get(n, x), 0.0) for n, x in enumerate(PEGASUS_TOKENS[: vocabulary.shift], 2)),
        *scored[EOS + 1 : vocabulary.pieces],
        *((token.content, 0.0) for token in _sentinels(vocabulary)),
    ]
    # A user's token is a piece, which may lie inside a word. The list of pieces can have no gap,
    # so it takes in every token up to the last of those.
    pieces = [token for token in vocabulary.added.values() if token.is_piece]
    end = max([len(vocab), *((token.id or 0) + 1 for token in pieces)])
    vocab += [(vocabulary.token(number), 0.0) for number in range(len(vocab), end)]
    charsmap = sentencepiece_proto.charsmap_of(vocabulary.model)
    pipeline = classes.unigram_pipeline(vocab, vocabulary.unknown_id, charsmap)
    if altered := [token for token in pieces if _is_altered(token.content)]:
        pipeline = _with_stand_ins(pipeline, altered, keeps_spaces=bool(vocabulary.space_id))
        options |= {"tokenizer_class": GENERIC} | _roles(vocabulary)
    template = Template(None, (vocab[EOS][0],), vocab[EOS][0], (0, 0, 0))
    pipeline = classes.with_template(pipeline, template, "the model")
    tokens = [token for token in vocabulary.added.values() if not token.is_piece]
    tokens += _sentinels(vocabulary)
    return exported | {"tokenizer.json": _serialise(pipeline, tokens)}


def _is_altered(piece: str) -> bool:
    """Returns whether a piece would be split or normalised before transformers looks for it."""
    return piece.split() != [piece] or not unicodedata.is_normalized("NFKC", piece)


def _with_stand_ins(
    pipeline: Pipeline, tokens: list[AddedToken], *, keeps_spaces: bool
) -> Pipeline:
    """Swaps each token for a private character before normalising, and back after decoding.

    `keeps_spaces` is for PEGASUS's class, which keeps a space before an added token.
    """

    def replace(old: str, new: str, kind: str = "String") -> dict[str, Any]:
        return {"type": "Replace", "pattern": {kind: old}, "content": new}

    vocab, before, after = list(pipeline["model"]["vocab"]), [], []
    for number, token in enumerate(sorted(tokens, key=lambda token: -len(token.content))):
        stand_in = chr(_PRIVATE_USE + number)
        vocab[token.id or 0] = (stand_in, 0.0)
        before.append(replace(token.content, stand_in))
        after.append(replace(stand_in, token.content))
    steps = [*before, *steps_of(pipeline["normalizer"]), replace(" {2,}", " ", "Regex")]
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": pipeline["decoder" if keeps_spaces else "pre_tokenizer"],
        "decoder": {"type": "Sequence", "decoders": [pipeline["decoder"], *after]},
        "model": pipeline["model"] | {"vocab": vocab},
    }


def _pipeline_files(
    vocabulary: Vocabulary, codec: TokenizerFile, model_type: str, by_words: bool
) -> Files:
    pipeline, template = codec.pipeline(), codec.template()
    for part in ("pre_tokenizer", "decoder") if by_words else ():
        if (pipeline.get(part) or {}).get("type") == "ByteLevel":
            pipeline = pipeline | {part: pipeline[part] | {"add_prefix_space": True}}
    options = _class_options(pipeline, template) | _roles(vocabulary)
    if any(template.types) and model_type in _WITH_TOKEN_TYPES:
        options["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    if vocabulary.config.clean_up_spaces and model_kind(pipeline["model"]) == "BPE":
        options[classes.CLEAN_UP_BPE] = True
    tokens = [*map(as_library_token, vocabulary.added.values()), *_sentinels(vocabulary)]
    if not pipeline.get("post_processor"):
        pipeline = classes.with_template(pipeline, template, "the model")
    return {_OPTIONS: options, "tokenizer.json": _serialise(pipeline, tokens, vocabulary.file_ids)}


def _class_options(pipeline: Pipeline, template: Template) -> dict[str, Any]:
    """Names the class that builds this very pipeline, or else the one that runs any."""
    model = pipeline["model"]
    for prefix_space in (False, True) if template == roberta_template() else ():
        scheme, charsmap = "always" if prefix_space else "never", classes.charsmap_of(pipeline)
        candidates = {
            "Roberta": classes.byte_level_pipeline(
                model["vocab"], model.get("merges"), prefix_space
            ),
            "XLMRoberta": classes.unigram_pipeline(
                model["vocab"], classes.XLM_ROBERTA_UNKNOWN, charsmap, scheme
            ),
        }
        for kind, built in candidates.items():
            if all(pipeline.get(part) == value for part, value in built.items()):
                return {"tokenizer_class": f"{kind}Tokenizer", "add_prefix_space": prefix_space}
    return {"tokenizer_class": GENERIC}


def _roles(vocabulary: Vocabulary) -> dict[str, str]:
    """Returns the keys that name the special tokens."""
    ids = {"pad": PAD, "eos": EOS, "unk": vocabulary.unknown_id}
    if vocabulary.bos_id is not None:
        ids |= {"bos": vocabulary.bos_id, "cls": vocabulary.bos_id, "sep": EOS}
    if vocabulary.mask_id and vocabulary.is_piece(vocabulary.mask_id):
        ids["mask"] = vocabulary.mask_id
    names = {token.id: content for content, token in vocabulary.added.items()}
    return {f"{role}_token": names[number] for role, number in ids.items() if number in names}


def _sentinels(vocabulary: Vocabulary) -> list[AddedToken]:
    ids = range(vocabulary.first_added - vocabulary.sentinels, vocabulary.first_added)
    return [AddedToken(vocabulary.special(number), number, special=True) for number in ids]


def _serialise(
    pipeline: Pipeline, tokens: list[AddedToken], file_ids: list[int] | None = None
) -> bytes:
    added = [token.to_json() for token in tokens]
    if file_ids:
        added = [fields | {"id": file_ids[fields["id"]]} for fields in added]
    added.sort(key=lambda fields: fields["id"])
    whole = {"version": "1.0", **pipeline, "truncation": None, "padding": None}
    return json.dumps(whole | {"added_tokens": added}, ensure_ascii=False).encode()
