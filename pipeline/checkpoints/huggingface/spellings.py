"""The several ways in which transformers' folders spell one tensor's name or one token's id."""

import re
from collections.abc import Iterable, Sequence

from seqsmith.data.settings import Settings
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.huggingface import tokenizer_json

FAIRSEQ_IDS = (1, 2, 0)
"""The file's ids of our first three tokens in RoBERTa and BART: <pad>, </s> and <s>."""
_OLD_NORM_NAMES = {"gamma": "weight", "beta": "bias"}


def stored_names(names: Iterable[str], prefix: str, body: str) -> dict[str, str]:
    """Returns a folder's name for each tensor, by its usual name.

    A model that was saved without a head lacks the `prefix` before the names that start with the
    regex `body`. Early files call a norm's weights gamma and beta.
    """
    found = {}
    for name in names:
        usual = re.sub(r"(?<=\.)(gamma|beta)$", lambda match: _OLD_NORM_NAMES[match[1]], name)
        found[f"{prefix}.{usual}" if re.match(body, usual) else usual] = name
    return found


def read_vocabulary(
    config: Companions, rows: int, usual_ids: Sequence[int] | None
) -> tuple[Settings, Sequence[int] | None]:
    """Returns a folder's `vocab` settings, and the row of its tables for each of our ids.

    A folder without a tokenizer, whose user gives --vocab, is taken to have the `usual_ids`.
    """
    settings = {"vocab.layout": "plain"}
    settings |= tokenizer_json.vocabulary_settings(config.folder, config.values, rows)
    has_tokenizer = bool(settings.get("vocab.file"))
    return settings, tokenizer_json.file_ids(settings, rows) if has_tokenizer else usual_ids


def file_id(file_ids: Sequence[int] | None, ours: int) -> int:
    """Returns the id that one of our special tokens has in the vocabulary's file."""
    return ours if file_ids is None else int(file_ids[ours])
