"""tensor2tensor's and Mesh TensorFlow's real files."""

import gzip
import json
import re
import shutil
import subprocess
import sys

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.data.vocabulary import VocabConfig, Vocabulary
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from tests.support import ROOT, hub_folder, results, shared, tensors

ROWS = [
    {"inputs": "The cat  sat_on the \\ mat, 雪 3.14.", "targets": "Die Katze saß\nauf der Matte."},
    {"inputs": " Good morning!", "targets": "Guten Morgen "},
]
EAGER = {"runtime.eager": True}


@pytest.fixture(scope="module")
def t2t(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t2t")
    for path in shared("data/t2t/transformer_test_ckpt").iterdir():
        unpack = gzip.decompress if path.suffix == ".gz" else bytes
        (folder / path.name.removesuffix(".gz")).write_bytes(unpack(path.read_bytes()))
    shutil.copy(shared("data/t2t/vocab.translate_ende_wmt8k.8192.subwords"), folder)
    return folder


@pytest.mark.tensor2tensor
def test_ids_and_scores_equal_those_of_tensor2tensors_own_code(t2t):
    oracle = [sys.executable, ROOT / "tests/tensor2tensor_oracle.py", t2t / "model.ckpt-1"]
    printed = subprocess.check_output([*oracle, next(t2t.glob("vocab.*")), json.dumps(ROWS)])
    wanted = [json.loads(line) for line in printed.splitlines() if line.startswith(b"{")]
    task = pipeline.load_task(t2t)[0]
    assert [task.encode(Row(row, "row"), targets=True) for row in ROWS] == [
        w["ids"] for w in wanted
    ]
    scores = [row["log_prob"] for row in pipeline.score(t2t, ROWS, settings=EAGER)]
    assert scores == pytest.approx([row["log_prob"] for row in wanted], abs=1e-3)


def test_id_records_score_like_their_text_and_train(t2t, tmp_path):
    task, path = pipeline.load_task(t2t)[0], tmp_path / "train-00000-of-00001"

    def write(*rows):
        with tf.io.TFRecordWriter(str(path)) as writer:
            for row in rows:
                example = tf.train.Example()
                for name, ids in row.items():
                    example.features.feature[name].int64_list.value.extend(ids)
                writer.write(example.SerializeToString())
        return f"tfrecord:{tmp_path}/train-*"

    data = write(*(task.encode(Row(row, "row"), targets=True) for row in ROWS))
    assert [*pipeline.score(t2t, data, settings=EAGER)] == [
        *pipeline.score(t2t, ROWS, settings=EAGER)
    ]
    settings = EAGER | {"train.steps": 1, "decode.max_decode_len": 2}
    run = pipeline.train(
        tmp_path / "run", data, eval_data=data, init_checkpoint=t2t, settings=settings
    )
    assert run["best"]["examples"] == 2
    for ids, message in (([5, 99999, 1], "the id 99999"), ([5, 1, 6, 1], "without packing")):
        with pytest.raises(InputError, match=f"record 1.*{message}"):
            next(pipeline.score(t2t, write({"inputs": ids, "targets": [5, 1]})))


def test_subwords_give_any_text_back():
    content = shared("data/t2t/vocab.translate_ende_wmt32k.32768.subwords").read_bytes()
    vocabulary = Vocabulary(content, VocabConfig(sentinels=0))

    @hypothesis.given(strategies.text() | strategies.text("ab _\\u;1\n"))
    def round_trip(text):
        assert vocabulary.decode(vocabulary.encode(text)) == text

    round_trip()


def test_a_network_that_would_be_computed_wrongly_is_refused(t2t, tmp_path):
    (tmp_path / "hparams.json").write_text('{"layer_postprocess_sequence": "dan"}')
    with pytest.raises(InputError, match="layer_postprocess_sequence is 'dan'"):
        pipeline.load_task(t2t, settings={"warm_start.model_config": tmp_path / "hparams.json"})


def test_the_hparams_that_change_the_outputs_are_honoured_or_refused(t2t, tmp_path, caplog):
    real, path = json.loads((t2t / "hparams.json").read_text()), tmp_path / "hparams.json"
    path.write_text(json.dumps(real | {"sampling_method": "random", "max_input_seq_length": 9}))
    task = pipeline.load_task(t2t, settings={"warm_start.model_config": path})[0]
    assert (task.data.max_input_len, task.decoding.temperature) == (9, 1.0)
    assert "ignored" not in caplog.text
    for key, value in (("hard_attention_k", 2), ("causal_decoder_self_attention", False)):
        path.write_text(json.dumps(real | {key: value}))
        with pytest.raises(InputError, match=f"{key} is {value}"):
            pipeline.load_task(t2t, settings={"warm_start.model_config": path})


def test_stripping_keeps_a_foreign_format(t2t, tmp_path, caplog):
    (stripped,) = results("checkpoint", "strip", "--checkpoint", t2t, "--output", tmp_path)
    assert stripped["dropped"] > stripped["kept"]
    (found,) = results("checkpoint", "inspect", "--checkpoint", tmp_path)
    assert (found["format"], found["warm_start"]["unused"]) == ("tensor2tensor", [])
    before, after = ([*pipeline.score(folder, ROWS, settings=EAGER)] for folder in (t2t, tmp_path))
    assert before == after and "target_space" not in caplog.text


def test_the_real_mesh_index_maps_completely():
    (found,) = results("checkpoint", "inspect", "--checkpoint", shared("data/t5"))
    assert (found["format"], found["architecture"]["gated"]) == ("mesh-tensorflow", True)
    # The vocabulary beside this index is not the model's own.
    (refusal,) = found["warm_start"].pop("refused")
    assert "gives 126 ids, but the model has 32128" in refusal
    assert found["warm_start"] == {
        "loaded": found["tensors"],
        "new": [],
        "unused": [],
        "share_of_parameters_loaded": 1,
    }
    listed = shared("data/t5/model-info.txt").read_text()
    assert found["parameters"] == int(re.search(r"Trainable Variables.*?size: (\d+)", listed)[1])


def test_bfloat16_weights_under_the_real_mesh_names_load_exactly(tmp_path):
    index, random = (
        tf.train.list_variables(str(shared("data/t5") / "model.ckpt-0")),
        np.random.RandomState(0),
    )
    stored = {
        name: random.standard_normal(shape).astype(tf.bfloat16.as_numpy_dtype)
        for name, shape in index
        if shape and "_slot_" not in name
    }
    write_tensors(str(tmp_path / "model.ckpt-0"), stored)
    vocab = {"vocab.file": hub_folder("google-t5/t5-small") / "spiece.model"}
    ours = tensors(pipeline.load_task(tmp_path, settings=vocab)[1])
    block = "decoder/block_000"
    for name, theirs in {
        "decoder/layer_0/memory_attention/k_proj/kernel": stored[
            f"{block}/layer_001/EncDecAttention/k"
        ],
        "decoder/layer_0/ffn/dense/kernel": stored[f"{block}/layer_002/DenseReluDense/wi_0/kernel"],
        "decoder/layer_0/ffn/LayerNorm/gamma": stored[f"{block}/layer_002/rms_norm/scale"],
        "logits/weights": stored["decoder/logits/kernel"].T,
    }.items():
        np.testing.assert_array_equal(ours[name], theirs.astype(np.float32))
    (score,) = pipeline.score(tmp_path, ROWS[:1], settings=vocab | EAGER)
    assert np.isfinite(score["log_prob"])
