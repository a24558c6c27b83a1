"""The pipelines of transformers' tokenizer classes.

From version 5 on, a named class takes only the pieces from tokenizer.json, and builds the rest
from tokenizer_config.json. Each function here returns what such a class would run.
"""

import base64
from collections.abc import Sequence
from typing import Any

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.vocabularies import sentencepiece_proto, wordpiece
from seqsmith.data.vocabularies.config import VocabConfig
from seqsmith.data.vocabularies.library import Pipeline, model_kind, pieces_of, steps_of
from seqsmith.data.vocabularies.listed import Template
from seqsmith.data.vocabularies.sentencepieces import SPACE, SentencePieces
from seqsmith.data.vocabularies.templates import (
    bert_template,
    post_processor_of,
    read_template,
    roberta_template,
)
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_folder import GENERIC, TokenizerFolder

_MODELS = {"Bert": "WordPiece", "Roberta": "BPE"}
XLM_ROBERTA_UNKNOWN = 3
CLEAN_UP_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
"""Without this option, transformers ignores `clean_up_tokenization_spaces` for BPE."""


def suits_its_class(folder: TokenizerFolder) -> bool:
    """Returns whether the class can be built on the kind of model in tokenizer.json, if any."""
    if folder.kind == GENERIC or not folder.pipeline:
        return folder.kind != GENERIC
    return model_kind(folder.pipeline["model"]) == _MODELS.get(folder.kind, "Unigram")


def pipeline_of(folder: TokenizerFolder) -> Pipeline | None:
    """Returns what transformers runs, but for added tokens; or None if the folder has no pieces."""
    if not suits_its_class(folder):
        return folder.pipeline or None
    built = {"Bert": _bert, "Roberta": _roberta, "XLMRoberta": _xlm_roberta}[folder.kind](folder)
    if built and folder.pipeline:
        stored, used = (_normalisation(x) for x in (folder.pipeline, built))
        if stored != used:
            folder.warn(
                f"{folder.find('tokenizer.json')} has another normalizer than its class builds "
                "from tokenizer_config.json. Seqsmith follows the class, as transformers 5 does. "
                f"To follow the file, set tokenizer_class to {GENERIC}."
            )
    return built


def _normalisation(pipeline: Pipeline) -> list[tuple[str, Any]]:
    """Summarises a normaliser, without the steps that only tidy spaces."""
    steps = steps_of(pipeline.get("normalizer"))
    return [(x["type"], x.get("lowercase")) for x in steps if x["type"] not in ("Replace", "Strip")]


def _bert(folder: TokenizerFolder) -> Pipeline | None:
    if folder.pipeline:
        pieces = pieces_of(folder.pipeline["model"])
    elif path := folder.find("vocab.txt"):
        pieces = wordpiece.read_lines(files.read_bytes(path), path)
    else:
        return None
    if "do_lower_case" not in folder.options and wordpiece.has_capitals(pieces):
        folder.warn(
            f"{folder.folder} does not set do_lower_case, so text is lower-cased as in "
            "transformers, though the vocabulary has capitals. To keep them, "
            "--set vocab.lowercase=false."
        )
    config = VocabConfig(
        lowercase=folder.flag("do_lower_case", True),
        strip_accents=folder.flag("strip_accents", None),
        split_chinese=bool(folder.flag("tokenize_chinese_chars", True)),
        conventions="transformers",
    )
    template = bert_template(folder.token("cls"), folder.token("sep"))
    pipeline = wordpiece.bert_pipeline(pieces, config, folder.token("unk"))
    return with_template(pipeline, template, folder.folder)


def _roberta(folder: TokenizerFolder) -> Pipeline | None:
    if folder.pipeline:
        vocab, merges = (folder.pipeline["model"][key] for key in ("vocab", "merges"))
    elif folder.find("vocab.json"):
        if not (path := folder.find("merges.txt")):
            raise InputError(f"{folder.folder} has vocab.json, but lacks its merges.txt.")
        lines = (line.removesuffix("\r") for line in files.read_bytes(path).decode().split("\n"))
        merges = [line for line in lines if line and not line.startswith("#version")]
        vocab = folder.read_json("vocab.json")
    else:
        return None
    prefix_space = bool(folder.flag("add_prefix_space", False))
    start, end = ([folder.token(role), vocab[folder.token(role)]] for role in ("cls", "sep"))
    offsets = {"trim_offsets": bool(folder.flag("trim_offsets", True))}
    offsets["add_prefix_space"] = prefix_space
    post_processor = {"type": "RobertaProcessing", "sep": end, "cls": start, **offsets}
    return byte_level_pipeline(vocab, merges, prefix_space) | {"post_processor": post_processor}


def byte_level_pipeline(vocab: dict[str, int], merges: Any, prefix_space: bool) -> Pipeline:
    step = {"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": True}
    model = {"type": "BPE", "dropout": None, "unk_token": None, "fuse_unk": False}
    model |= {"continuing_subword_prefix": "", "end_of_word_suffix": ""}
    return {
        "normalizer": None,
        "pre_tokenizer": step,
        "decoder": step,
        "model": {**model, "vocab": vocab, "merges": merges},
    }


def _xlm_roberta(folder: TokenizerFolder) -> Pipeline | None:
    if folder.pipeline:
        vocab, charsmap = folder.pipeline["model"]["vocab"], charsmap_of(folder.pipeline)
    elif path := folder.find("sentencepiece.bpe.model"):
        model = SentencePieces(files.read_bytes(path), path)
        # fairseq's four special tokens replace SentencePiece's three, and the mask comes last.
        first = [(folder.token(role), 0.0) for role in ("bos", "pad", "eos", "unk")]
        vocab = [*first, *model.scored_pieces()[3:], (folder.token("mask"), 0.0)]
        charsmap = sentencepiece_proto.charsmap_of(model.model)
    else:
        return None
    scheme = "always" if folder.flag("add_prefix_space", True) else "never"
    pipeline = unigram_pipeline(vocab, XLM_ROBERTA_UNKNOWN, charsmap, scheme)
    template = roberta_template(folder.token("bos"), folder.token("eos"))
    return with_template(pipeline, template, folder.folder)


def unigram_pipeline(
    vocab: Sequence[tuple[str, float]], unknown_id: int, charsmap: bytes, scheme: str = "always"
) -> Pipeline:
    """Returns T5's and XLM-RoBERTa's pipeline. `scheme` says where a word's space is added."""
    table = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap).decode()}
    spaces = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": True}
    return {
        "normalizer": table if charsmap else None,
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, spaces],
        },
        "decoder": spaces,
        "model": {"type": "Unigram", "unk_id": unknown_id, "vocab": vocab},
    }


def charsmap_of(pipeline: Pipeline) -> bytes:
    """Returns SentencePiece's table of replacements from a normaliser, or b"" if it has none."""
    tables = (step.get("precompiled_charsmap") for step in steps_of(pipeline.get("normalizer")))
    return base64.b64decode(next(filter(None, tables), ""))


def with_template(pipeline: Pipeline, template: Template, name: str) -> Pipeline:
    ids = {piece: number for number, piece in enumerate(pieces_of(pipeline["model"]))}
    ids |= {token["content"]: token["id"] for token in pipeline.get("added_tokens") or []}
    for token in filter(None, [template.start, *template.between, template.end]):
        if token not in ids:
            raise InputError(f"The vocabulary in {name} lacks {token}, so it is not whole.")
    return pipeline | {"post_processor": post_processor_of(template, ids)}


def wordpiece_config(pipeline: Pipeline) -> VocabConfig | None:
    """Returns the settings with which a vocab.txt is the same as this pipeline, if any are."""
    normalizer, model = pipeline.get("normalizer") or {}, pipeline["model"]
    if normalizer.get("type") != "BertNormalizer" or model_kind(model) != "WordPiece":
        return None
    config = VocabConfig(
        lowercase=normalizer["lowercase"],
        strip_accents=normalizer["strip_accents"],
        split_chinese=normalizer["handle_chinese_chars"],
        conventions="transformers",
    )
    ours = wordpiece.bert_pipeline([], config)
    is_same = all(pipeline.get(part) == ours[part] for part in ("normalizer", "pre_tokenizer"))
    options = ours["model"].keys() - {"type", "vocab"}
    is_same &= all(model.get(key) == ours["model"][key] for key in options)
    is_same &= read_template(pipeline.get("post_processor")) == bert_template()
    return config if is_same and model["vocab"].get("[PAD]") == 0 else None
