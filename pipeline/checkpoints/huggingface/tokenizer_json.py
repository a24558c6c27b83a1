"""Turns a transformers folder's tokenizer files into `vocab.*` settings.

Where the folder has no file that Seqsmith can use as it is, one is written to the cache.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import struct
from collections.abc import Mapping
from typing import Any

from seqsmith.data import files, notes, storage
from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.settings import Settings
from seqsmith.data.vocabularies import wordpiece
from seqsmith.data.vocabularies.added import AddedToken
from seqsmith.data.vocabularies.library import Pipeline, model_kind, numbered_pieces, pieces_of
from seqsmith.data.vocabularies.templates import read_template
from seqsmith.data.vocabularies.tokenizer_file import DAMAGE, describe_damage
from seqsmith.data.vocabulary import read_pieces
from seqsmith.pipeline.checkpoints.huggingface import tokenizer_classes as classes
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_export import export_files
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_folder import TokenizerFolder
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_sentencepiece import sentencepiece_settings

__all__ = ["FILES", "export_files", "file_ids", "vocabulary_settings"]

FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model"),
)
# Raise it whenever the same files would give other settings, warnings or ids.
_READING_VERSION = 1
# These families number their ids as we do, and so never reorder their tables.
_LAYOUTS = {"t5": "t5", "mt5": "t5", "pegasus": "pegasus"}


def vocabulary_settings(folder: str, model_json: Mapping[str, Any], rows: int) -> Settings:
    """Returns the settings with which we tokenise as transformers' `AutoTokenizer` does.

    `vocab.file` is left out if the folder has no vocabulary.

    Args:
        model_json: The folder's config.json.
        rows: The number of rows in the embedding table. Added tokens beyond it are left out.
    """
    if not storage.is_local(folder):
        return _checked_settings(folder, model_json, rows)[0]
    # Comparing the files takes longer than loading the vocabulary, so the result is noted.
    digests = [_digest(os.path.join(folder, name)) for name in FILES]
    question = ["tokenizer", _READING_VERSION, folder, digests, dict(model_json), rows]
    with contextlib.suppress(KeyError):
        noted, warnings, digest = notes.recall(question)
        if digest == _digest(noted.get("vocab.file")):
            for warning in warnings:
                warn_once(warning)
            return {key: tuple(x) if isinstance(x, list) else x for key, x in noted.items()}
    settings, warnings = _checked_settings(folder, model_json, rows)
    notes.note(question, [settings, warnings, _digest(settings.get("vocab.file"))])
    return settings


def _digest(path: str | None) -> str | None:
    """Returns None if there is no such file."""
    if not (path and storage.exists(path)):
        return None
    return files.remembered_digest(path) if storage.is_local(path) else files.digest(path)


def _checked_settings(
    folder: str, model_json: Mapping[str, Any], rows: int
) -> tuple[Settings, list[str]]:
    """Returns the settings, and the warnings that reading them gave."""
    try:
        opened = TokenizerFolder(folder, model_json)
        settings = _read_settings(opened, model_json, rows)
    except InputError:
        raise
    except (*DAMAGE, struct.error) as error:
        raise InputError(
            f"The tokenizer files in {folder} cannot be used: {describe_damage(error)}. Fetch "
            "tokenizer.json and tokenizer_config.json again, or save them with transformers."
        ) from None
    model_type, path = model_json.get("model_type"), settings.get("vocab.file", "")
    if model_type in _LAYOUTS and path.endswith(".json") and read_pieces(path).file_ids:
        raise InputError(
            f"{folder}: {model_type} needs pad_token at id 0 and eos_token at id 1, but its "
            "tokenizer has them elsewhere."
        )
    return settings, opened.warnings


def file_ids(settings: Settings, rows: int) -> list[int] | None:
    """Returns the row of the folder's table for each of ours, or None if they are the same."""
    path = settings.get("vocab.file") or ""
    if not path.endswith(".json"):
        return None
    question = ["file ids", _READING_VERSION, _digest(path)]
    order = notes.remembered(question, lambda: read_pieces(path).file_ids)
    if order and len(order) > rows:
        raise InputError(f"The tokenizer has {len(order)} tokens, but the model only {rows}.")
    return order and [*order, *range(len(order), rows)]


def _read_settings(folder: TokenizerFolder, model_json: Mapping[str, Any], rows: int) -> Settings:
    layout = _LAYOUTS.get(str(model_json.get("model_type")), "plain")
    truncation = folder.pipeline.get("truncation") or {}
    side = folder.options.get("truncation_side") or truncation.get("direction", "right").lower()
    if side not in ("right", "left"):
        raise folder.refusal("truncation_side", "must be right or left")
    settings: Settings = {
        "vocab.layout": layout,
        "vocab.conventions": "transformers",
        "vocab.read_special_tokens": not folder.flag("split_special_tokens", False),
        "vocab.truncation_side": side,
        "vocab.newline": False,
    }
    cleans_up = bool(folder.flag("clean_up_tokenization_spaces", False))
    if folder.kind in ("T5", "Pegasus") and classes.suits_its_class(folder):
        model, own = sentencepiece_settings(folder, rows)
        found = {"vocab.file": _as_file(folder, "spiece.model", model)} if model else {}
        return settings | own | found | {"vocab.clean_up_spaces": cleans_up}
    pipeline = classes.pipeline_of(folder)
    if pipeline is None:
        return settings
    pipeline = _with_added_tokens(pipeline, folder, rows)
    model_type = model_json.get("model_type")
    has_types = model_json.get("type_vocab_size", 2 if model_type == "bert" else 0) > 1
    uses_types = has_types and folder.passes_token_types()
    # A vocab.txt cannot end a text, and always gives a pair's second text the type 1.
    may_be_lines = layout == "plain" and model_type != "bart" and uses_types == has_types
    if may_be_lines and (as_lines := _wordpiece_settings(pipeline, folder)):
        return settings | as_lines
    pipeline = _with_checked_template(pipeline, folder, uses_types=uses_types)
    if model_kind(pipeline["model"]) == "BPE":
        cleans_up &= bool(folder.flag(classes.CLEAN_UP_BPE, False))
    content = json.dumps(pipeline, ensure_ascii=False).encode()
    return settings | {
        "vocab.file": _as_file(folder, "tokenizer.json", content),
        "vocab.clean_up_spaces": cleans_up,
        **(
            {"vocab.layout": "t5", "vocab.sentinels": 0}
            if layout == "t5"
            else {"vocab.layout": "plain"}
        ),
    }


def _with_added_tokens(pipeline: Pipeline, folder: TokenizerFolder, rows: int) -> Pipeline:
    """Returns the pipeline with the added tokens of all the files, and with its padding token."""
    model, tokens = pipeline["model"], folder.added_tokens()
    pieces = pieces_of(model)
    known = {piece: number for number, piece in enumerate(pieces)}
    added = folder.number_tokens(tokens, known, len(pieces), rows)
    if pieces[rows:] and set(pieces[rows:]) <= {token.content for token in tokens}:
        # As in bart-large-cnn, whose table ends just before <mask>.
        vocab = model["vocab"]
        kept = vocab[:rows] if isinstance(vocab, list) else {x: known[x] for x in pieces[:rows]}
        model = model | {"vocab": kept}
    padding = pipeline.get("padding")
    if pad := folder.token("pad"):
        number = next((token.id for token in added if token.content == pad), None)
        padding = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
        padding |= {"pad_id": number, "pad_type_id": 0, "pad_token": pad}
    parts = {"truncation": None, "padding": padding, "model": model}
    return {"version": "1.0", **pipeline, **parts, "added_tokens": [x.to_json() for x in added]}


def _with_checked_template(
    pipeline: Pipeline, folder: TokenizerFolder, *, uses_types: bool
) -> Pipeline:
    """Returns the pipeline, with all segment ids at 0 unless the model `uses_types`."""
    template = read_template(pipeline.get("post_processor"))
    if template is None:
        raise InputError(
            f"{folder.find('tokenizer.json')}: its post_processor adds no token at the end of a "
            "text, and Seqsmith always does."
        )
    if uses_types or not any(template.types):
        return pipeline
    untyped = template._replace(types=(0,) * len(template.types))
    return classes.with_template(pipeline, untyped, folder.folder)


def _wordpiece_settings(pipeline: Pipeline, folder: TokenizerFolder) -> Settings | None:
    """Returns the settings of a vocab.txt that is the same as the pipeline, if one can be."""
    config = classes.wordpiece_config(pipeline)
    if config is None:
        return None
    pieces = pieces_of(pipeline["model"])
    content = "".join(f"{piece}\n" for piece in pieces).encode()
    if path := folder.find("vocab.txt"):
        stored = files.read_bytes(path)
        is_same = numbered_pieces(wordpiece.read_lines(stored, path)) == pipeline["model"]["vocab"]
        content = stored if is_same else content
    tokens = [AddedToken.from_json(fields) for fields in pipeline["added_tokens"]]
    built_in = set(wordpiece.SPECIAL_TOKENS) & set(pieces)
    entries = [
        dataclasses.replace(token, id=None).to_entry()
        for token in tokens
        if token.content not in built_in or token.normalized or token.single_word
    ]
    return {
        "vocab.file": _as_file(folder, "vocab.txt", content),
        "vocab.lowercase": config.lowercase,
        "vocab.strip_accents": config.strip_accents,
        "vocab.split_chinese": config.split_chinese,
        "vocab.add_tokens": tuple(entries),
    }


def _as_file(folder: TokenizerFolder, name: str, content: bytes) -> str:
    """Returns the path of the folder's file `name` if it has this content, or else of a copy."""
    path = folder.find(name)
    if path and files.read_bytes(path) == content:
        return path
    key = hashlib.sha256(content).hexdigest()[:32]
    path = os.path.join(files.cache_root(), "converted", f"{key}-{name}")
    if not (storage.exists(path) and files.read_bytes(path) == content):
        storage.make_folder(os.path.dirname(path))
        files.write_atomically(path, content)
    return path
