"""Finds or builds a job's vocabulary, and checks it against the checkpoint's embeddings."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from typing import Any

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data
from seqsmith.data.vocabularies.added import AddedToken
from seqsmith.data.vocabulary import Vocabulary, build_vocabulary
from seqsmith.pipeline.checkpoints.growing import grown_source
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.sections import Config
from seqsmith.pipeline.jobs.task_settings import texts_of

log = logging.getLogger(__name__)


def choose_vocabulary(
    task: str,
    config: Config,
    inherited: Mapping[str, Any],
    given: Mapping[str, Any],
    source: Source | None,
    data: Data | None,
) -> tuple[Config, Vocabulary, Source | None]:
    """Returns the vocabulary, with a config and a source whose tables have a row for each id."""
    keeps_embeddings = not _embeddings_are_new(config)
    if keeps_embeddings:
        # The user's tokens come after those of the checkpoint, which must keep their ids.
        tokens = dict.fromkeys([*inherited.get("vocab.add_tokens", ()), *config.vocab.add_tokens])
        vocab = dataclasses.replace(config.vocab, add_tokens=tuple(tokens))
        config = config.with_sections(vocab=vocab)
    vocabulary = vocabulary_of(task, config, None if source else data)
    rows = embedding_rows(config, vocabulary, source, given)
    if source and keeps_embeddings and (new_ids := _untrained_ids(vocabulary, source)):
        source = grown_source(source, new_ids, rows)
    model = dataclasses.replace(config.model, vocab_size=rows)
    return config.with_sections(model=model), vocabulary, source


def _untrained_ids(vocabulary: Vocabulary, source: Source) -> range:
    """Returns the ids of the added tokens that the source does not have."""
    entries = source.settings.get("vocab.add_tokens", ())
    own = (vocabulary.added.get(AddedToken.from_entry(entry).content) for entry in entries)
    ends = [(token.id or 0) + 1 for token in own if token]
    return range(max([vocabulary.first_added, *ends]), vocabulary.size)


def vocabulary_of(task: str, config: Config, data: Data | None) -> Vocabulary:
    """Reads `vocab.file`, or builds a vocabulary from the `data` of a model from scratch."""
    if config.vocab.file:
        return Vocabulary(files.read_bytes(config.vocab.file), config.vocab)
    if data is None:
        raise InputError("No vocabulary was found. Name the checkpoint's with --vocab FILE.")
    if config.vocab.unit not in ("bytes", "amino_acids"):
        log.info("No --vocab was given, so one is trained on the training data.")
    return Vocabulary(build_vocabulary(texts_of(task, data, config), config.vocab), config.vocab)


def embedding_rows(
    config: Config, vocabulary: Vocabulary, source: Source | None, given: Mapping[str, Any]
) -> int:
    """Returns the number of embedding rows. Refuses a vocabulary that the source did not learn."""
    rows = config.model.vocab_size or vocabulary.size
    if source and _embeddings_are_new(config):
        rows = given.get("model.vocab_size") or vocabulary.size
    elif source:
        own, size = source.settings.get("vocab.file"), _untrained_ids(vocabulary, source).start
        fix = (
            "Use the checkpoint's own, run `seqsmith checkpoint remap`, or "
            "--set warm_start.new=embeddings to train new ones."
        )
        fingerprint = source.fingerprint
        if not fingerprint and own not in (None, config.vocab.file):
            if source.owns_vocabulary:
                fingerprint = Vocabulary(files.read_bytes(own), config.vocab).fingerprint
            elif files.digest(own) != files.digest(str(config.vocab.file)):
                log.warning(
                    "%s is not %s, which lies beside the checkpoint. Only its size can be "
                    "checked, so make sure that the model was trained with it.",
                    *(config.vocab.file, own),
                )
        if fingerprint not in (None, vocabulary.fingerprint):
            raise InputError(
                f"{config.vocab.file} has other pieces than {source.location} learned. {fix}"
            )
        if not source.task and not (source.owns_vocabulary and own):
            _require_assumed_order(vocabulary, source)
        # A WordPiece file has no checksum, but embedding tables are only padded a little.
        if vocabulary.is_wordpiece and not source.task and size < 0.9 * rows:
            raise InputError(
                f"{config.vocab.file} has {size} tokens, but the model has {rows}. "
                "If the file was cut short, copy it again."
            )
        # T5 rounds its embedding table up, at most to a multiple of 128.
        slack = 127 if config.vocab.layout == "t5" and config.vocab.sentinels else 0
        if not (source.owns_vocabulary and own) and not 0 <= rows - size <= slack:
            raise InputError(
                f"{config.vocab.file} gives {size} ids, but the model has {rows}. {fix}"
            )
        if size <= rows < vocabulary.size:
            rows = vocabulary.size
    if rows < vocabulary.size:
        raise InputError(
            f"model.vocab_size is {rows}, but the vocabulary has {vocabulary.size} ids: "
            f"{vocabulary.pieces} in its file, and the rest by vocab.layout={config.vocab.layout}."
        )
    return rows


def _require_assumed_order(vocabulary: Vocabulary, source: Source) -> None:
    """Refuses a vocabulary whose ids are not ordered as the source's tables were without it."""
    # The families whose positions have an offset are fairseq's, which start <s> <pad> </s>.
    assumed = [1, 2, 0] if source.settings.get("model.position_offset") else []
    moved = [theirs for ours, theirs in enumerate(vocabulary.file_ids or ()) if ours != theirs]
    if moved != assumed:
        raise InputError(
            f"{vocabulary.config.file} numbers its special tokens otherwise than is usual for "
            f"{source.location}. Put the model's tokenizer files there, or give a vocab.txt."
        )


def _embeddings_are_new(config: Config) -> bool:
    try:
        return any(re.search(pattern, "embeddings/weights") for pattern in config.warm_start.new)
    except re.error:
        return False  # The warm start reports the pattern.
