"""Outputs of the original PEGASUS code and of transformers, reproduced from their checkpoints."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.networks.transformer import Tokens, Transformer
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from tests.support import hub_folder, read_jsonl, shared, tensors


@pytest.fixture(scope="module")
def pegasus():
    return shared("reference/upstream/pegasus")


@pytest.fixture(scope="module")
def expected(pegasus):
    return json.loads((pegasus / "expected.json").read_text())


def test_pegasus_ids_and_logits(pegasus, expected):
    task, prefix = pipeline.load_task(pegasus)
    for row, wanted in zip(read_jsonl(pegasus / "examples.jsonl"), expected["rows"], strict=True):
        ids = task.encode(Row(row, "row"), targets=True)
        assert ids == {"inputs": wanted["input_ids"], "targets": wanted["target_ids"]}
    stored = np.load(pegasus / "logits.npz")
    network = Transformer(Context(tensors(prefix), PassOptions()), task.model)
    inputs, targets = (
        Tokens.padded(tf.cast(stored[f"{k}_ids"], tf.int32)) for k in ("input", "target")
    )
    logits, real = network.decode(targets, network.encode(inputs)), stored["target_ids"] > 0
    np.testing.assert_allclose(logits.by_row().numpy()[real], stored["logits"][real], atol=1e-4)


def test_pegasus_scores_loss_and_decodes(pegasus, expected, runtime):
    data, settings = pegasus / "examples.jsonl", {"runtime.name": runtime, "eval.batch_size": 8}
    scores = list(pipeline.score(pegasus / "model.ckpt-700", data, settings=settings))
    assert scores == [
        {
            "log_prob": pytest.approx(row["target_log_prob"], abs=1e-4),
            "target_tokens": len(row["target_ids"]),
        }
        for row in expected["rows"]
    ]
    for kind, beams in (("greedy", 1), ("beam", 4)):
        ours = pipeline.predict(pegasus, data, settings=settings | {"decode.beam_size": beams})
        assert [row["prediction"] for row in ours] == [r[f"{kind}_text"] for r in expected["rows"]]


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_pegasus_loss(pegasus, expected, smoothing):
    settings = {
        "loss.label_smoothing": smoothing,
        "runtime.eager": True,
        "decode.max_decode_len": 1,
    }
    result = pipeline.evaluate(pegasus, pegasus / "examples.jsonl", settings=settings)
    assert result["loss"] == pytest.approx(expected[f"loss_label_smoothing_{smoothing}"], abs=1e-5)
    assert (result["step"], result["examples"]) == (700, 13)


def test_sinusoidal_positions_reach_any_length(pegasus):
    settings = {"data.max_input_len": 1024, "runtime.eager": True}
    task, _ = pipeline.load_task(pegasus, settings=settings)
    row = {"inputs": "cat " * 1024, "targets": "cat"}
    assert task.model.positions == "sinusoidal"
    assert len(task.encode(Row(row, "row"), targets=False)["inputs"]) == 1024
    (result,) = pipeline.score(pegasus, [row], settings=settings)
    assert np.isfinite(result["log_prob"])


def test_a_foreign_checkpoint_with_another_vocabulary_of_its_size(pegasus, tmp_path, caplog):
    original, other = (pegasus / "vocab.model").read_bytes(), tmp_path / "other.model"
    other.write_bytes(original.replace(b"\n\x01g\x15", b"\n\x01~\x15"))
    with pytest.raises(InputError, match="other pieces"):
        pipeline.load_task(pegasus, settings={"vocab.file": other})

    # With no config to name it, the file beside the weights is only likely to be theirs.
    bare = shutil.copytree(pegasus, tmp_path / "bare", ignore=shutil.ignore_patterns("*.json"))
    for path, warns in ((pegasus / "vocab.model", False), (other, True)):
        pipeline.load_task(bare, settings={"model.num_heads": 4, "vocab.file": path})
        assert ("Only its size can be checked" in caplog.text) == warns


def test_a_bare_pegasus_checkpoint_asks_for_what_it_lacks(pegasus, tmp_path):
    (tmp_path / "task").mkdir()
    for path in pegasus.glob("model.ckpt-700.*"):
        shutil.copy(path, tmp_path / "task")
    with pytest.raises(InputError, match="how many attention heads"):
        pipeline.load_task(tmp_path / "task")
    with pytest.raises(InputError, match=r"vocab\.file FILE"):
        pipeline.load_task(tmp_path / "task", settings={"model.num_heads": 4})
    other = {"model.num_heads": 4, "vocab.file": shared("data/pegasus/sp_test.model")}
    with pytest.raises(InputError, match="gives 8103 ids, but the model has 1103"):
        pipeline.load_task(tmp_path / "task", settings=other)
    shutil.copy(pegasus / "vocab.model", tmp_path)
    task, _ = pipeline.load_task(tmp_path / "task", settings={"model.num_heads": 4})
    assert (task.model.filter_size, task.model.num_decoder_layers) == (64, 2)


def test_an_outer_scope_is_refused_with_the_rule_that_mends_it(
    pegasus, expected, tmp_path, runtime
):
    scoped = {f"model/{name}": x for name, x in tensors(pegasus / "model.ckpt-700").items()}
    write_tensors(str(tmp_path / "scoped"), scoped)
    data = read_jsonl(pegasus / "examples.jsonl")[:1]
    settings = {"warm_start.model_config": pegasus / "config.json", "runtime.name": runtime}
    with pytest.raises(InputError, match=r"finds 65 of them: 'warm_start.rename=\^model/=>'"):
        next(pipeline.score(tmp_path, data, settings=settings))
    (row,) = pipeline.score(tmp_path, data, settings=settings | {"warm_start.rename": "^model/=>"})
    assert row["log_prob"] == pytest.approx(expected["rows"][0]["target_log_prob"], abs=1e-4)


@pytest.mark.parametrize("model", ["google-t5/t5-small", "google/flan-t5-small"])
def test_hub_models_give_the_outputs_of_transformers(model):
    hub_folder(model)
    data = shared(f"reference/hub/{model.partition('/')[2]}.jsonl")
    wanted = read_jsonl(data)
    ours = pipeline.predict(f"hf:{model}", data, settings={"decode.max_decode_len": 48})
    assert [row["prediction"] for row in ours] == [row["greedy"] for row in wanted]
    assert list(pipeline.score(f"hf:{model}", data)) == [
        {
            "log_prob": pytest.approx(row["log_prob"], abs=1e-2),
            "target_tokens": row["target_tokens"],
        }
        for row in wanted
    ]


def test_a_folder_with_sharded_bfloat16_weights_and_only_tokenizer_json(tmp_path):
    source = hub_folder("google-t5/t5-small")
    for name in ("config.json", "tokenizer.json"):
        shutil.copy(source / name, tmp_path)
    stored = safetensors.numpy.load_file(source / "model.safetensors")
    names = ["shared.weight", "encoder.block.0.layer.1.DenseReluDense.wi.weight"]
    halved = {name: stored[name].astype(tf.bfloat16.as_numpy_dtype) for name in names}
    shards = {name: f"model-{i}.safetensors" for i, name in enumerate(names)}
    for name, file in shards.items():
        safetensors.numpy.save_file({name: halved[name]}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))

    task, prefix = pipeline.load_task(tmp_path)
    kernel = tensors(prefix)["encoder/layer_0/ffn/dense/kernel"]
    np.testing.assert_array_equal(kernel, halved[names[1]].astype(np.float32).T)
    original = pipeline.load_task(source)[0].vocabulary
    text = "Ｆünf  Leute\n<extra_id_3> ﬁnd 雪 3.14"
    assert task.vocabulary.encode(text) == original.encode(text)
    assert task.vocabulary.fingerprint == original.fingerprint


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no checkpoint"),
        ({"config.json": "{}", "pytorch_model.bin": ""}, "Pickled weights can run code"),
        ({"config.json": '{"model_type": "gpt2"}', "model.safetensors": ""}, "a gpt2 model"),
        ({"config.json": "{}", "model.safetensors": "cut"}, "not a whole safetensors file"),
        ({"model.ckpt-1.index": "junk"}, "not a readable TensorFlow checkpoint"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        pipeline.evaluate(tmp_path, [{"inputs": "a", "targets": "b"}])
