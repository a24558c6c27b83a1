"""Finds or builds a job's vocabulary, and checks it against the checkpoint's embeddings."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data
from seqsmith.data.vocabulary import Vocabulary, build_vocabulary
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.sections import Config
from seqsmith.pipeline.jobs.task_settings import texts_of

log = logging.getLogger(__name__)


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
        own = source.settings.get("vocab.file")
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
        # A WordPiece file has no checksum, but embedding tables are only padded a little.
        if vocabulary.is_wordpiece and not source.task and vocabulary.size < 0.9 * rows:
            raise InputError(
                f"{config.vocab.file} has {vocabulary.size} tokens, but the model has {rows}. "
                "If the file was cut short, copy it again."
            )
        # T5 rounds its embedding table up, at most to a multiple of 128.
        slack = 127 if config.vocab.layout == "t5" and config.vocab.sentinels else 0
        if not (source.owns_vocabulary and own) and not 0 <= rows - vocabulary.size <= slack:
            raise InputError(
                f"{config.vocab.file} gives {vocabulary.size} ids, but the model has {rows}. {fix}"
            )
    if rows < vocabulary.size:
        raise InputError(
            f"model.vocab_size is {rows}, but the vocabulary has {vocabulary.size} ids: "
            f"{vocabulary.pieces} in its file, and the rest by vocab.layout={config.vocab.layout}."
        )
    return rows


def _embeddings_are_new(config: Config) -> bool:
    try:
        return any(re.search(pattern, "embeddings/weights") for pattern in config.warm_start.new)
    except re.error:
        return False  # The warm start reports the pattern.
