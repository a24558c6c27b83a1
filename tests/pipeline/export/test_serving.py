"""`seqsmith export`, and the predictor."""

import concurrent.futures
import importlib.util
import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.pipeline.export.graph_vocabulary import GraphVocabulary
from tests.support import PAIRS, POINTS, Line, hub_folder, read_jsonl, results, shared

needs_text = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow_text"),
    reason="tensorflow-text is not installed",
)
EAGER = {"runtime.eager": True}
LOADER = """
import json, sys
sys.modules["seqsmith"] = sys.modules["sentencepiece"] = None
import tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
for batch in json.loads(sys.argv[2]):
    outputs = model.signatures["serving_default"](inputs=tf.constant(batch))
    print(json.dumps({name: x.numpy().tolist() for name, x in outputs.items()}))
"""


def export(source, output, *flags):
    return results("export", "--checkpoint", source, "--output", output, *flags)


def close_to(rows):
    return [row | {"score": pytest.approx(row["score"], abs=1e-5)} for row in rows]


@pytest.mark.parametrize("beams", [1, 3])
def test_a_saved_model_equals_predict_in_a_process_with_tensorflow_alone(trained, tmp_path, beams):
    export(trained, tmp_path, "--beam_size", beams)
    task = pipeline.load_task(trained)[0]
    ids = [task.encode(Row(row, "row"), targets=False)["inputs"] for row in PAIRS[:4]]
    batches = [ids[:1], [row + [0] * (40 - len(row)) for row in ids[1:]]]
    printed = subprocess.check_output([sys.executable, "-c", LOADER, tmp_path, json.dumps(batches)])
    ours = [
        task.decode({"ids": np.array(row), "scores": score})
        for outputs in map(json.loads, printed.splitlines())
        for row, score in zip(outputs["ids"], outputs["scores"], strict=True)
    ]
    settings = EAGER | {"decode.beam_size": beams}
    assert ours == close_to(pipeline.predict(trained, PAIRS[:4], settings=settings))
    assert len({row["prediction"] for row in ours}) > 1
    assert len(json.loads(printed.splitlines()[0])["ids"][0]) == task.decoding.max_decode_len == 8


def test_a_saved_model_of_an_own_task(tmp_path):
    pipeline.train(tmp_path / "run", POINTS, task=Line(), settings=EAGER)
    export(tmp_path / "run", tmp_path / "out", "--task", "tests.support:Line")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    ours = loaded.signatures["serving_default"](x=tf.constant([row["x"] for row in POINTS]))
    wanted = pipeline.predict(tmp_path / "run", POINTS, task=Line(), settings=EAGER)
    np.testing.assert_allclose(ours["y"], [row["y"] for row in wanted], atol=1e-6)


def test_the_signature_on_text_names_the_package_it_lacks(trained, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    with pytest.raises(InputError, match=r"is loaded: pip install 'tensorflow-text==\d"):
        GraphVocabulary(pipeline.load_task(trained)[0])


@needs_text
def test_the_signature_on_text_equals_predict(trained, tmp_path):
    (result,) = results("export", "--checkpoint", trained, "--output", tmp_path, "--text")
    minor = tf.__version__.rpartition(".")[0]
    assert result["needs"] == ["tensorflow", f"tensorflow-text=={minor}.*"]
    loaded, texts = tf.saved_model.load(str(tmp_path)), ["red cat", "", "dog <extra_id_1> " * 40]
    ours = loaded.signatures["text"](inputs=tf.constant(texts))
    wanted = list(pipeline.predict(trained, [{"inputs": text} for text in texts], settings=EAGER))
    assert [x.decode() for x in ours["prediction"].numpy()] == [row["prediction"] for row in wanted]
    np.testing.assert_allclose(ours["scores"], [row["score"] for row in wanted], atol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="more than 32 ids"):
        loaded.signatures["serving_default"](inputs=tf.fill([1, 33], 5))


@needs_text
@pytest.mark.parametrize("family", ["pegasus", "bigbird", "t5"])
def test_the_graph_encodes_and_decodes_as_the_host_does(family):
    source = (
        hub_folder("google-t5/t5-small")
        if family == "t5"
        else shared(f"reference/upstream/{family}")
    )
    task = pipeline.load_task(source, settings={"data.max_input_len": 24, "data.prefix": "a: "})[0]
    graph = GraphVocabulary(task)
    texts = ["", "one\r\ntwo [1] 雪", "x<extra_id_0> y <extra_id_99><extra_id_100>", "word " * 30]
    wanted = [task.encode(Row({"inputs": text}, "row"), targets=False)["inputs"] for text in texts]
    encoded = graph.encode(tf.constant(texts))
    assert [[i for i in row if i] for row in encoded.numpy().tolist()] == wanted
    last = task.model.vocab_size - 1
    for ids in (
        encoded,
        tf.constant([[200, 3, 4, 201, last, 1], [1, 0, 0, 0, 0, 0]]),
        tf.ones([2, 1], tf.int32),
    ):
        texts = [text.decode() for text in graph.decode(ids).numpy()]
        assert texts == [task.vocabulary.decode(row) for row in ids.numpy().tolist()]


@pytest.mark.parametrize("decode", [{}, {"decode.temperature": 2}])
def test_the_predictor_equals_predict_and_needs_its_files_once(trained, tmp_path, decode):
    results("checkpoint", "convert", "--checkpoint", trained, "--output", tmp_path / "model")
    predictor = pipeline.Predictor(tmp_path / "model", settings=decode | {"eval.batch_size": 2})
    (tmp_path / "model").rename(tmp_path / "gone")
    wanted = close_to(pipeline.predict(trained, PAIRS[:5], settings=EAGER | decode))
    assert predictor.predict(PAIRS[:5]) == wanted
    assert predictor.predict([PAIRS[0]["inputs"]]) == wanted[:1]
    assert predictor.predict([]) == []
    with pytest.raises(InputError, match="a list of rows"):
        predictor.predict("red cat")


@pytest.mark.parametrize("model", ["google-t5/t5-small", "google/flan-t5-small"])
def test_an_exported_t5_has_the_tensors_and_config_of_the_hubs(model, tmp_path):
    folders = hub_folder(model), tmp_path
    export(*folders, "--format=huggingface")
    theirs, ours = (safetensors.numpy.load_file(f / "model.safetensors") for f in folders)
    assert ours.keys() == {name for name in theirs if "EncDecAttention.relative" not in name}
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)
    theirs, ours = (json.loads((folder / "config.json").read_text()) for folder in folders)
    both = ours.keys() & theirs.keys() - {"architectures"}
    assert len(both) > 12 and {key: ours[key] for key in both} == {key: theirs[key] for key in both}


def test_an_exported_pegasus_reads_back_with_the_originals_scores(tmp_path):
    source = shared("reference/upstream/pegasus")
    export(source, tmp_path, "--format=huggingface", "--max_decode_len=100", "--beam_size=3")
    generation = json.loads((tmp_path / "generation_config.json").read_text())
    assert (generation["max_new_tokens"], generation["num_beams"]) == (100, 3)
    settings = EAGER | {"vocab.newline": True}
    scores = pipeline.score(tmp_path, read_jsonl(source / "examples.jsonl"), settings=settings)
    wanted = [
        row["target_log_prob"] for row in json.loads((source / "expected.json").read_text())["rows"]
    ]
    assert [row["log_prob"] for row in scores] == pytest.approx(wanted, abs=1e-3)

    stored = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    for name, message in (
        ("final_logits_bias", "a bias on"),
        ("model.encoder.embed_positions.weight", "trained its"),
    ):
        safetensors.numpy.save_file(
            stored | {name: stored[name] + 1}, tmp_path / "model.safetensors"
        )
        with pytest.raises(InputError, match=message):
            pipeline.load_task(tmp_path)


def test_what_transformers_would_compute_otherwise_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"model\.attention is block_sparse"):
        export(shared("reference/upstream/bigbird"), tmp_path / "out", "--format=huggingface")
    with pytest.raises(InputError, match="has no checkpoint"):
        export(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_predictor_scores_skips_and_warns_as_the_commands_do(trained, caplog, monkeypatch):
    settings = {"files.skip_bad_rows": True, "decode.max_decode_len": 1, "eval.batch_size": 2}
    rows = [*PAIRS[:2], {"inputs": None}, *PAIRS[2:5]]
    scores = list(pipeline.score(trained, rows, settings=EAGER | settings))
    predictor = pipeline.Predictor(trained, settings=settings)
    monkeypatch.setattr("tempfile.tempdir", "/no/such/folder")  # Its rows stay in memory.
    assert predictor.score(rows) == [pytest.approx(row, abs=1e-4) for row in scores]
    assert "holds null" in predictor.predict(rows)[2]["skipped"]
    assert "5 outputs were cut off" in caplog.text


def test_threads_share_a_predictor_from_its_first_call(trained):
    predictor = pipeline.Predictor(trained)
    calls = [(method, PAIRS[n : n + 2]) for n in range(4) for method in ("score", "predict")]

    def call(job):
        return getattr(predictor, job[0])(job[1])

    with concurrent.futures.ThreadPoolExecutor(len(calls)) as threads:
        together = list(threads.map(call, calls))
    assert together == list(map(call, calls))
