"""The signature `text` of a SavedModel, and the tokenizer that it holds."""

import json
import types

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.text_encoder import TextEncoder
from seqsmith.model_fns.tasks.columns import DataConfig
from seqsmith.pipeline.export.graph_vocabulary import GraphVocabulary
from tests.pipeline.checkpoints import tiny_models
from tests.pipeline.export.test_serving import EAGER, export, needs_text
from tests.pipeline.tokenizers import folders
from tests.pipeline.tokenizers.opening import vocabulary_of
from tests.support import hub_folder

TEXTS = [*folders.TEXTS, "{a<b}\n c\u200b\x00d\u00a0«e» ≠ \U0001f914 \U00020000\ue000 a\u0378"]


@needs_text
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("bert-added", {"truncation_side": "left"}),
        ("bert-accents", {"split_chinese": False, "conventions": "original"}),
        ("bert-split", {"add_tokens": ("\n", "Hat")}),
        ("t5-added", {"clean_up_spaces": True}),
        ("t5", {"add_tokens": ("{", "}", "<", "\n")}),
        ("pegasus-added", {}),
    ],
)
def test_the_graph_tokenises_as_the_host_does(name, changes, tmp_path):
    case = folders.cases(hub_folder("google-t5/t5-small"))[name]
    vocabulary = vocabulary_of(folders.write(tmp_path, *case), **changes)
    model = ModelConfig(vocab_size=vocabulary.size)
    task = types.SimpleNamespace(vocabulary=vocabulary, model=model, data=DataConfig())
    graph = GraphVocabulary(task)
    for length, pairs in ((512, None), (16, TEXTS[::-1])):
        task.data = DataConfig(max_input_len=length)
        found = graph.features(tf.constant(TEXTS), pairs and tf.constant(pairs))
        for n, text in enumerate(TEXTS):
            wanted = TextEncoder(vocabulary, model, length).tokenize(text, pairs and pairs[n])
            for feature, ids in wanted.items():
                row = found[feature][n].numpy().tolist()
                assert row == ids + [0] * (len(row) - len(ids)), (feature, text)
    if vocabulary.is_sentencepiece:
        rows = [[i for i in vocabulary.encode(text) if i != 1] for text in TEXTS]
        texts = graph.decode(tf.ragged.constant(rows).to_tensor()).numpy()
        assert [text.decode() for text in texts] == list(map(vocabulary.decode, rows))


@needs_text
def test_a_classifier_of_pairs_serves_text(tmp_path):
    folder = tiny_models.write_folder(tmp_path / "hub", "bert", "classifier")
    export(folder, tmp_path / "out", "--text", "--set=data.pair_column=second", "--prefix=a ")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    found = loaded.signatures["text"](inputs=tf.constant(TEXTS), pair=tf.constant(TEXTS[::-1]))
    rows = [{"inputs": a, "second": b} for a, b in zip(TEXTS, TEXTS[::-1], strict=True)]
    settings = EAGER | {"data.pair_column": "second", "data.prefix": "a "}
    wanted = list(pipeline.predict(folder, rows, settings=settings))
    assert [x.decode() for x in found["prediction"].numpy()] == [x["prediction"] for x in wanted]
    probabilities = [list(row["probabilities"].values()) for row in wanted]
    np.testing.assert_allclose(found["probabilities"], probabilities, atol=1e-5)
    extras = tmp_path / "out/assets.extra"
    for name in ("vocab.txt", "vocab.model"):
        assert (extras / name).read_bytes() == (folder / "vocab.txt").read_bytes()


@needs_text
@pytest.mark.parametrize(
    ("family", "head", "flag", "message"),
    [
        ("roberta", "classifier", "--seed=1", "only with SentencePiece or BERT's vocab.txt"),
        ("bert", "masked_lm", "--set=vocab.read_special_tokens=false", "for masked_lm it reads"),
    ],
)
def test_text_is_refused_where_the_graph_would_differ(family, head, flag, message, tmp_path):
    folder = tiny_models.write_folder(tmp_path / "hub", family, head)
    with pytest.raises(InputError, match=message):
        export(folder, tmp_path / "out", "--text", flag)
    assert not (tmp_path / "out").exists()


def test_a_saved_roberta_takes_the_documented_ids(tmp_path):
    folder = tiny_models.write_folder(tmp_path / "hub", "roberta", "classifier")
    export(folder, tmp_path / "out")
    the = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]["the"]
    ids = tf.constant([[2, the, 1, 0]])
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    found = loaded.signatures["serving_default"](
        input_ids=ids, input_mask=tf.sign(ids), segment_ids=0 * ids
    )
    (wanted,) = pipeline.predict(folder, [{"inputs": "the"}], settings=EAGER)
    np.testing.assert_allclose(
        found["probabilities"][0], list(wanted["probabilities"].values()), atol=1e-5
    )
    assert (tmp_path / "out/assets.extra/tokenizer.json").exists()
