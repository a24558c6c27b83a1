"""Tokenizer folders as people save them, and the texts that they are tried on.

The texts and the small vocabularies are model-written. This module imports nothing of Seqsmith's,
so that `record.py` can run where transformers is installed.
"""

import json
import shutil

TEXTS = [
    "",
    " the  cat, the hat ",
    "Das ist schön. ÉTÉ e\u0301te\u0301 İt ΟΔΟΣ",
    "雪猫 the 😀 ca😀t кот ½",
    "the [SEP] cat[MASK] [UNK] [sep]",
    "the </s> cat<s>hat <mask> <unk> the <mask_1>",
    "{ cat }hat <hl> the<hl>COVID covid \uff5bx [E1]cat <ent> the <extra_id_0>",
    "the\tcat\nhat . it 's " + "a" * 120,
]
PAIRS = [(TEXTS[1], TEXTS[2], 12), (TEXTS[2], TEXTS[1], 11), (TEXTS[2], TEXTS[2], 12)]
PAIRS += [(TEXTS[2], "cat", 9), (TEXTS[1], "cat", 40)]

_LETTERS = "abcdehinostvxöéΣσοδ雪猫.,'[]<>/{}"
_WORDS = ["the", "cat", "hat", "Das", "das", "schon", "schön", "雪猫"]
WORDPIECES = ["[PAD]", "[unused0]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS, *_LETTERS]
WORDPIECES += [f"##{letter}" for letter in _LETTERS]
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_MERGES = ["Ġ t", "h e", "Ġt he", "a t", "c at", "Ġ cat", "h at", "Ġ hat", "Ã ©", "Ġ Ġ"]
_BPE = ["<s>", "<pad>", "</s>", "<unk>", *map(chr, [*_PRINTABLE, *range(256, 324)])]
BPE = [*_BPE, *(merge.replace(" ", "") for merge in _MERGES), "<mask>"]


def _ids(pieces):
    return {piece: number for number, piece in enumerate(pieces)}


def _token(content, **flags):
    usual = dict.fromkeys(("single_word", "lstrip", "rstrip", "special"), False)
    return {"content": content, **usual, "normalized": not flags.get("special"), **flags}


def _decoder(first_id, first="{"):
    tokens = [_token(first), _token("<hl>"), _token("COVID"), _token("[E1]", special=True)]
    tokens.append(_token("<ent>", lstrip=True, rstrip=True))
    return {str(number): token for number, token in enumerate(tokens, first_id)}


def _wordpiece_json(**parts):
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    normalizer = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return {
        "version": "1.0",
        "added_tokens": [_token(x, special=True, id=WORDPIECES.index(x)) for x in specials],
        "normalizer": normalizer | {"strip_accents": None, "lowercase": True},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", 4], "cls": ["[CLS]", 3]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": model | {"max_input_chars_per_word": 100, "vocab": _ids(WORDPIECES)},
        **parts,
    }


def cases(t5):
    """Returns each folder's model type, tokenizer_config.json and other files. `t5` is t5-small."""
    lines = {"vocab.txt": "\n".join(WORDPIECES) + "\n"}
    padding_second = {"vocab.txt": "\n".join(["[unused0]", "[PAD]", *WORDPIECES[2:]]) + "\n"}
    merges = {"vocab.json": _ids(BPE), "merges.txt": "\n".join(["#version: 0.2", *_MERGES, ""])}
    spiece = {"spiece.model": t5 / "spiece.model"}
    fixed = {"strategy": {"Fixed": 16}, "direction": "Right", "pad_to_multiple_of": None}
    fixed_lengths = _wordpiece_json(
        truncation={"max_length": 16, "strategy": "LongestFirst", "stride": 0},
        padding=fixed | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
    )
    own_steps = _wordpiece_json(normalizer={"type": "NFC"}, pre_tokenizer={"type": "Whitespace"})
    generic = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"}
    generic["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    t5_json = json.loads((t5 / "tokenizer.json").read_text())
    t5_json["added_tokens"] += [x | {"id": int(n)} for n, x in _decoder(32100).items()]
    mask = {"mask_token": _token("<mask>", lstrip=True)}
    del mask["mask_token"]["special"]
    older_files = {
        "added_tokens.json": {"COVID": len(WORDPIECES), "[E1]": len(WORDPIECES) + 1},
        "special_tokens_map.json": {"cls_token": "[CLS]", "bos_token": "[E1]"},
    }
    return {
        "bert": ("bert", {"do_lower_case": True}, lines),
        "bert-accents": ("bert", {"do_lower_case": True, "strip_accents": False}, lines),
        "bert-cased": ("bert", {"do_lower_case": False, "strip_accents": True}, lines),
        "bert-chinese": ("bert", {"do_lower_case": True, "tokenize_chinese_chars": False}, lines),
        "bert-split": ("bert", {"do_lower_case": True, "split_special_tokens": True}, lines),
        "bert-left": ("bert", {"do_lower_case": True, "truncation_side": "left"}, lines),
        "bert-added": ("bert", {"added_tokens_decoder": _decoder(len(WORDPIECES), "{ cat")}, lines),
        "bert-added-older": ("bert", {"do_lower_case": True}, lines | older_files),
        "bert-untyped": ("bert", {"tokenizer_class": "DistilBertTokenizer"}, lines),
        "bert-own-steps": ("bert", generic, {"tokenizer.json": own_steps}),
        "distilbert-fixed-lengths": ("distilbert", {}, {"tokenizer.json": fixed_lengths}),
        "roberta": ("roberta", {}, merges | {"special_tokens_map.json": mask}),
        "roberta-prefix": ("roberta", {"add_prefix_space": True}, merges),
        "roberta-wordpiece": ("roberta", {"tokenizer_class": "BertTokenizer"}, padding_second),
        "bart-added": (
            "bart",
            {
                "added_tokens_decoder": _decoder(len(BPE), "{ cat"),
                "clean_up_tokenization_spaces": True,
            },
            merges,
        ),
        "xlm-roberta": ("xlm-roberta", {}, {"sentencepiece.bpe.model": t5 / "spiece.model"}),
        "t5": ("t5", {"clean_up_tokenization_spaces": True}, spiece),
        "t5-added": ("t5", {"added_tokens_decoder": _decoder(32100)}, spiece),
        "mt5-added": ("mt5", {}, {"tokenizer.json": t5_json}),
        "pegasus-added": ("pegasus", {"added_tokens_decoder": _decoder(32103)}, spiece),
    }


def write(folder, model_type, options, contents):
    folder.mkdir(parents=True, exist_ok=True)
    common = {"config.json": {"model_type": model_type}, "tokenizer_config.json": options}
    for name, content in (common | contents).items():
        if isinstance(content, dict):
            (folder / name).write_text(json.dumps(content))
        elif isinstance(content, str | bytes):
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            shutil.copyfile(content, folder / name)
    return folder
