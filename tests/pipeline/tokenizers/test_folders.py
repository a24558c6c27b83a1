"""A transformers folder's tokenizer files, against what its `AutoTokenizer` gave."""

import json

import pytest

from seqsmith.data import InputError
from seqsmith.data.vocabularies.library import LibraryTokenizer, numbered_pieces, pieces_of
from seqsmith.data.vocabularies.symbols import build_symbols
from seqsmith.data.vocabulary import EOS, VocabConfig, Vocabulary
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.text_encoder import TextEncoder
from seqsmith.pipeline.checkpoints.huggingface import tokenizer_export, tokenizer_json
from tests.pipeline.tokenizers import folders
from tests.pipeline.tokenizers.folders import PAIRS, TEXTS
from tests.pipeline.tokenizers.opening import CASES, RECORDED, settings_of, vocabulary_of

LINES = {"vocab.txt": "\n".join(folders.WORDPIECES)}


def in_file(vocabulary, ids):
    return [vocabulary.file_ids[i] for i in ids] if vocabulary.file_ids else ids


def assert_as_recorded(vocabulary, name):
    wanted = RECORDED[name]
    # transformers' PEGASUS keeps a space at the end of a text, which its original does not.
    compared = [n for n, text in enumerate(TEXTS) if not (vocabulary.shift and text.endswith(" "))]
    for n in compared:
        assert in_file(vocabulary, vocabulary.encode(TEXTS[n])) == wanted["ids"][n], TEXTS[n]
    assert vocabulary.size == wanted["size"]
    if name.startswith(("pegasus", "t5", "mt5")):
        return
    for (first, second, length), ids, types in zip(
        PAIRS, wanted["pairs"], wanted["types"], strict=True
    ):
        features = TextEncoder(vocabulary, ModelConfig(), length).tokenize(first, second)
        assert in_file(vocabulary, features["input_ids"]) == ids
        if not name.endswith("wordpiece"):  # Its model has one type, and ignores the others.
            assert features["segment_ids"] == (types or [0] * len(ids))


@pytest.mark.parametrize("name", CASES)
def test_a_folder_and_its_export_give_the_ids_of_transformers(name, folder_of, tmp_path):
    vocabulary = vocabulary_of(folder_of(name))
    assert_as_recorded(vocabulary, name)
    model_type = json.loads((folder_of(name) / "config.json").read_text())["model_type"]
    exported = tokenizer_json.export_files(vocabulary, model_type)
    assert_as_recorded(vocabulary_of(folders.write(tmp_path, model_type, {}, exported)), name)


@pytest.mark.parametrize("last", ["Zed", "\n"])
def test_an_export_keeps_the_spaces_around_a_users_tokens(last, folder_of, tmp_path):
    own = settings_of(folder_of("t5-added"))["vocab.add_tokens"]
    vocabulary = vocabulary_of(folder_of("t5-added"), add_tokens=(*own, "<", last))
    exported = tokenizer_json.export_files(vocabulary, "t5")
    back = vocabulary_of(folders.write(tmp_path, "t5", {}, exported))
    text = f"x < y <b> one{last}two {last} three"
    assert back.decode(back.encode(text)) == vocabulary.decode(vocabulary.encode(text)) == text
    assert list(map(back.encode, [text, *TEXTS])) == list(map(vocabulary.encode, [text, *TEXTS]))


@pytest.mark.parametrize("name", ["bert", "bert-accents", "roberta", "roberta-wordpiece", "t5"])
def test_offsets_are_those_of_transformers(name, folder_of):
    vocabulary = vocabulary_of(folder_of(name))
    for text, wanted in zip(TEXTS[1:4], RECORDED[name]["offsets"], strict=True):
        if name == "t5" and "\u0301" in text:
            continue  # transformers leaves a combining accent out of its letter's span.
        ids, spans = vocabulary.encode_with_offsets(text)
        assert (ids, list(map(list, spans))) == (vocabulary.encode(text), wanted)


@pytest.mark.parametrize(
    ("unit", "wanted"),
    [
        ("words", ["né", "xyz", "b"]),
        ("characters", [*"néxxyzbb"]),
        ("bytes", [*"néé", "", *"xyz", "", "b"]),
    ],
)
def test_offsets_in_a_vocabulary_built_from_data(unit, wanted):
    vocabulary = Vocabulary(build_symbols(["né b"], unit, 9), VocabConfig(layout="plain"))
    _, spans = vocabulary.encode_with_offsets("né xyz b")
    found = ["né xyz b"[start:end] for start, end in spans]
    assert found == wanted


@pytest.mark.parametrize("name", ["bart-added", "roberta", "xlm-roberta", "t5", "t5-added"])
def test_decoded_text_is_that_of_transformers(name, folder_of):
    vocabulary, compared = vocabulary_of(folder_of(name)), 0
    for text, wanted in zip(TEXTS, RECORDED[name]["decoded"], strict=True):
        ids = [i for i in vocabulary.encode(text) if i != EOS]
        if vocabulary.is_sentencepiece:  # Seqsmith shows these, which transformers drops.
            ids = [i for i in ids if i not in (vocabulary.unknown_id, *vocabulary.sentinel_ids)]
        assert vocabulary.decode(ids).strip() == wanted.strip()
        compared += bool(wanted)
    assert compared >= 6


def test_the_special_ids_of_roberta_are_reordered(folder_of):
    vocabulary = vocabulary_of(folder_of("roberta"))
    assert vocabulary.file_ids[:5] == [1, 2, 0, 3, 4]
    assert (vocabulary.bos_id, vocabulary.mask_id) == (2, len(folders.BPE) - 1)
    assert not {0, 1, 2, 3, vocabulary.mask_id} & set(vocabulary.ordinary_ids)
    assert TextEncoder(vocabulary, ModelConfig(), 9).layout(True) == (1, 2, 1)
    words = vocabulary.encode_words(["cat", "hat", "<mask>"])
    assert [[vocabulary.token(i) for i in ids] for ids in words] == [["Ġcat"], ["Ġhat"], ["<mask>"]]


@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-roberta", "t5"])
def test_a_service_can_keep_texts_from_giving_special_tokens(name, folder_of):
    text = "a [SEP] b </s> <s> <pad> <mask>"
    reading = vocabulary_of(folder_of(name))
    assert reading.sep_id in reading.encode(text)
    refusing = vocabulary_of(folder_of(name), read_special_tokens=False)
    assert not {0, reading.sep_id, reading.cls_id, reading.mask_id} & set(refusing.encode(text))


def test_tokens_without_an_embedding_are_left_out(folder_of, caplog):
    short = vocabulary_of(folder_of("roberta"), rows=len(folders.BPE) - 1)
    assert (short.size, short.mask_id) == (len(folders.BPE) - 1, None)
    assert vocabulary_of(folder_of("t5-added"), rows=32101).size == 32101
    assert "no embeddings for 4 added tokens, such as '<hl>'" in caplog.text


@pytest.mark.parametrize(
    ("options", "contents", "message"),
    [
        ({"tokenizer_class": "BertJapaneseTokenizer"}, {}, "tokenizer_class is 'BertJapanese"),
        ({"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}, {}, "auto_map changes"),
        ({"do_lower_case": "no"}, {}, "do_lower_case is 'no'"),
        ({"truncation_side": "middle"}, {}, "truncation_side is 'middle'"),
        ({"cls_token": "<start>"}, {}, "lacks <start>"),
        ({}, {"added_tokens.json": {"new": 999}}, "'new' has the id 999"),
        ({"added_tokens_decoder": {"7": {}}}, {}, "lacks 'content'"),
        ({}, {"tokenizer.json": {"version": "1.0"}}, "lacks 'model'"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(options, contents, message, tmp_path):
    with pytest.raises(InputError, match=message):
        settings_of(folders.write(tmp_path, "bert", options, LINES | contents))


def test_a_stray_key_is_named_and_usual_ones_are_not(tmp_path, caplog):
    options = {"do_lower_case": True, "max_len": 512, "init_inputs": [], "name_or_path": "x"}
    settings_of(folders.write(tmp_path / "usual", "bert", options, LINES))
    assert not caplog.text
    settings_of(folders.write(tmp_path / "stray", "bert", options | {"colour": "red"}, LINES))
    assert "nor does Seqsmith: colour." in caplog.text


@pytest.mark.parametrize("name", ["roberta", "xlm-roberta"])
def test_the_tokenizer_beside_a_saved_model_gives_our_ids(name, folder_of):
    vocabulary = vocabulary_of(folder_of(name))
    served = json.loads(tokenizer_export.serving_files(vocabulary)["tokenizer.json"])
    ids = numbered_pieces(pieces_of(served["model"]))
    assert LibraryTokenizer(served, [], ids, name).encode(TEXTS[3]) == vocabulary.encode(TEXTS[3])
    assert [token["content"] for token in served["added_tokens"][:3]] == ["<pad>", "</s>", "<s>"]
    assert served["post_processor"]["special_tokens"]["<s>"]["ids"] == [2]


def test_the_sentinels_of_mt5_are_found_among_its_pieces(tmp_path):
    pieces = ["<pad>", "</s>", "<unk>", "▁", "a", "▁<extra_id_1>", "▁<extra_id_0>"]
    model = {"type": "Unigram", "unk_id": 2, "vocab": [[piece, -1.0] for piece in pieces]}
    folder = folders.write(tmp_path, "mt5", {}, {"tokenizer.json": {"model": model}})
    vocabulary = vocabulary_of(folder, rows=12)
    assert (vocabulary.size, vocabulary.sentinel_ids) == (7, [6, 5])
    assert vocabulary.encode("a <extra_id_0>") == [3, 4, 6]
