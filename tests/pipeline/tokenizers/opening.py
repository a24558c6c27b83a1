"""Opens a folder's tokenizer without a model."""

import json
import pathlib

from seqsmith.data.vocabulary import VocabConfig, Vocabulary
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_json import vocabulary_settings
from seqsmith.pipeline.config.parsing import section_of

RECORDED = json.loads(pathlib.Path(__file__).with_name("recorded.json").read_text())
CASES = [name for name in RECORDED if name != "transformers"]


def settings_of(folder, rows=40_000):
    return vocabulary_settings(str(folder), json.loads((folder / "config.json").read_text()), rows)


def vocabulary_of(folder, rows=40_000, **changes):
    settings = settings_of(folder, rows) | {f"vocab.{key}": x for key, x in changes.items()}
    content = pathlib.Path(settings["vocab.file"]).read_bytes()
    return Vocabulary(content, section_of(VocabConfig, settings))
