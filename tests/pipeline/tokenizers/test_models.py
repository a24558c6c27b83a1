"""Tokenizer options and added tokens on their way through training, saving and export."""

import json
import shutil

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.pipeline.checkpoints.growing import grow_table
from tests.pipeline.checkpoints import tiny_models
from tests.support import hub_folder, results, shared, tensors

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
BRACES = [
    {"inputs": "red cat", "targets": "{red} cat"},
    {"inputs": "blue dog", "targets": "blue < dog"},
    {"inputs": "green bird", "targets": "green\nbird"},
]


def export(source, output):
    results("export", "--checkpoint", source, "--output", output, "--format=huggingface")
    return output


def test_the_options_and_added_tokens_of_a_bert_are_kept(tmp_path):
    folder = tiny_models.write_folder(tmp_path / "hub", "bert", "classifier")
    tokens = (folder / "vocab.txt").read_text().split()
    # The last two rows of the table go to an accented piece and to an added token.
    (folder / "vocab.txt").write_text("\n".join([*tokens[:-2], "##ö"]), encoding="utf-8")
    (folder / "added_tokens.json").write_text(json.dumps({"<hl>": len(tokens) - 1}))
    options = {"do_lower_case": True, "strip_accents": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(options))
    rows = [{"inputs": "the", "targets": label} for label in tiny_models.LABELS]
    settings = EAGER | {"train.steps": 1}
    pipeline.train(
        tmp_path / "run", rows, init_checkpoint=folder, task="classification", settings=settings
    )
    wanted = [tokens.index("a"), len(tokens) - 2, tokens.index("[SEP]"), len(tokens) - 1]
    for source in (folder, tmp_path / "run", export(tmp_path / "run", tmp_path / "out")):
        assert pipeline.load_network(source).vocabulary.encode("Aö [SEP]<HL>") == wanted


def test_the_added_tokens_of_a_t5_use_its_spare_rows(tmp_path):
    for path in hub_folder("google-t5/t5-small").iterdir():
        if path.name in ("config.json", "spiece.model", "model.safetensors"):
            (tmp_path / path.name).symlink_to(path)
    (tmp_path / "added_tokens.json").write_text(json.dumps({"{": 32100, "}": 32101}))
    vocabulary = pipeline.load_task(tmp_path)[0].vocabulary
    assert vocabulary.encode("{ book } <extra_id_0>") == [32100, 484, 32101, 32099]
    assert vocabulary.decode([32100, 484, 32101]) == "{ book}"


def test_a_document_may_hold_the_end_of_sequence_token():
    task = pipeline.load_task(hub_folder("google-t5/t5-small"), task="span_corruption")[0]
    encoded = task.encode(
        Row({"inputs": "It was <s>bad</s> good, they said."}, "row"), targets=True
    )
    assert [ids.count(1) for ids in encoded.values()] == [1, 1]


def test_pegasus_from_transformers_decodes_its_line_breaks(tmp_path):
    source = shared("reference/upstream/pegasus")
    two_lines = pipeline.load_task(source)[0].vocabulary.encode("the\nthe")
    vocabulary = pipeline.load_task(export(source, tmp_path))[0].vocabulary
    assert vocabulary.decode(two_lines) == "the\nthe"
    assert vocabulary.encode("the\nthe") == vocabulary.encode("the the")


def test_a_tokenizer_in_another_order_than_the_tables_is_refused(tmp_path):
    folder = tiny_models.write_folder(tmp_path / "bert", "bert", "masked_lm")
    (folder / "vocab.txt").unlink()
    other = tiny_models.write_folder(tmp_path / "other", "roberta", "base") / "tokenizer.json"
    with pytest.raises(InputError, match="numbers its special tokens otherwise"):
        pipeline.load_task(folder, settings={"vocab.file": other})


def test_training_names_the_characters_that_a_model_can_never_write(trained, tmp_path, caplog):
    pipeline.train(tmp_path, BRACES, init_checkpoint=trained, settings=EAGER | {"train.steps": 1})
    assert "lacks: '{', '}', '<', a line break. The model can never write them" in caplog.text
    assert """vocab.add_tokens=["{", "}", "<", "\\n"]""" in caplog.text


def test_a_model_learns_to_write_added_tokens(trained, tmp_path, caplog):
    settings = {"runtime.name": "distribute", "optimizer.learning_rate": 0.05, "train.steps": 100}
    settings |= {"vocab.add_tokens": ["{", "}", "<", "\n"], "decode.max_decode_len": 12}
    pipeline.train(tmp_path / "run", BRACES, init_checkpoint=trained, settings=settings)
    assert "can never write" not in caplog.text
    wanted = [row["targets"] for row in BRACES]
    for source in (tmp_path / "run", export(tmp_path / "run", tmp_path / "out")):
        found = pipeline.predict(source, BRACES, settings=EAGER | {"data.prefix": "here "})
        assert [row["prediction"] for row in found] == wanted
    resumed = settings | EAGER | {"train.steps": 101}
    assert pipeline.train(tmp_path / "run", BRACES, settings=resumed)["updates"] == 1

    before, old_prefix = pipeline.load_task(tmp_path / "run")
    after, prefix = pipeline.load_task(tmp_path / "run", settings={"vocab.add_tokens": ["|"]})
    size = before.vocabulary.size
    assert after.vocabulary.tokens() == [*before.vocabulary.tokens(), "|"]
    old, new = (tensors(x)["embeddings/weights"] for x in (old_prefix, prefix))
    assert len(new) == size + 1 and np.array_equal(new[:size], old)


def test_new_rows_resemble_the_trained_ones_and_differ_from_each_other():
    table = np.random.RandomState(0).normal(5, 2, [400, 500]).astype(np.float32)
    grown = grow_table(table, range(399, 401), 401)
    assert np.array_equal(grown[:399], table[:399])
    np.testing.assert_allclose([grown[399:].mean(), grown[399:].std()], [5, 2], atol=0.2)
    assert abs(np.corrcoef(grown[399:])[0, 1]) < 0.2
    assert grow_table(np.float32([1, 3]), range(2, 3), 3).tolist() == [1, 3, 2]


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_an_encoder_grows_and_keeps_its_added_token_in_an_export(family, tmp_path):
    folder = tiny_models.write_folder(tmp_path / "hub", family, "masked_lm")
    size = pipeline.load_network(folder).vocabulary.size
    settings = EAGER | {"train.steps": 1, "vocab.add_tokens": ["<hl>"]}
    rows = [{"inputs": "the<hl> cat sat"}]
    pipeline.train(
        tmp_path / "run", rows, init_checkpoint=folder, task="masked_lm", settings=settings
    )
    shutil.rmtree(folder)
    for source in (tmp_path / "run", export(tmp_path / "run", tmp_path / "out")):
        assert pipeline.load_network(source).vocabulary.encode("the<hl>")[1:] == [size]


def test_roberta_takes_either_name_of_its_mask(tmp_path):
    folder = tiny_models.write_folder(tmp_path, "roberta", "masked_lm")
    task = pipeline.load_task(folder, settings={"vocab.read_special_tokens": False})[0]
    (the,), mask = task.vocabulary.encode("the"), task.vocabulary.mask_id
    for text in ("the <mask>", "the [MASK]"):
        encoded = task.encode(Row({"inputs": text}, "row"), targets=False)
        assert encoded["input_ids"] == [2, the, mask, 1]
    spaced = np.array(task.vocabulary.encode(" the"))
    assert task.decode({"ids": spaced, "probabilities": np.ones(1)})["prediction"] == [" the"]


def test_bart_is_adapted_with_gap_sentences_and_not_with_spans(tmp_path):
    folder = tiny_models.write_folder(tmp_path, "bart", "generator")
    with pytest.raises(InputError, match=r"needs T5's sentinels\. Try `task` gap_sentences"):
        pipeline.load_task(folder, task="span_corruption")
    settings = {"pretrain.strategy": "lead", "pretrain.keep_rate": 0}
    task = pipeline.load_task(folder, task="gap_sentences", settings=settings)[0]
    encoded = task.encode(Row({"inputs": "the cat!\nthe dog!"}, "row"), targets=True)
    encode, mask = task.vocabulary.encode, task.vocabulary.mask_id
    assert encoded["inputs"] == [2, mask, *encode(" the dog!"), 1]
    assert encoded["targets"] == [2, *encode("the cat!"), 1]


def test_remap_finds_the_same_word_in_a_byte_level_and_a_unigram_vocabulary(tmp_path):
    old = tiny_models.write_folder(tmp_path / "old", "roberta", "masked_lm")
    new = tiny_models.write_folder(tmp_path / "new", "xlm-roberta", "masked_lm") / "tokenizer.json"
    flags = ("--checkpoint", old, "--new_vocab", new, "--output", tmp_path / "out")
    results("checkpoint", "remap", *flags)
    rows = []
    for source in (old, tmp_path / "out"):
        task, prefix = pipeline.load_task(source)
        ids = [*task.vocabulary.encode(" the"), task.vocabulary.bos_id, task.vocabulary.mask_id]
        rows.append(tensors(prefix)["embeddings/weights"][ids])
    np.testing.assert_array_equal(*rows)
