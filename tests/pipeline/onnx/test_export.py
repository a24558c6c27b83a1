"""`export --format onnx`, and running what it writes."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.launch.bundle import Bundle
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_export import serving_files
from seqsmith.pipeline.checkpoints.onnx_export import nested_graphs
from seqsmith.pipeline.export import for_onnx
from seqsmith.pipeline.export.agreement import agreement
from seqsmith.pipeline.tpu.staging import Staging
from tests.pipeline.checkpoints import tiny_models
from tests.pipeline.onnx.models import EAGER, INT8, ROWS, assert_close, flip_a_bit
from tests.support import PAIRS, ROOT, read_jsonl, results, write_jsonl
from tests.test_docs import blocks

pytestmark = pytest.mark.newest_tensorflow


def export(checkpoint, output, *flags, settings=None):
    words = ["--checkpoint", checkpoint, "--output", output, "--format=onnx", *flags]
    [printed] = results("export", *words, settings=settings)
    return printed


@pytest.fixture(scope="module")
def exports(tmp_path_factory, trained):
    """What exporting printed, by precision. Each folder has been moved since."""
    root, printed = tmp_path_factory.mktemp("exports"), {}
    data = write_jsonl(root / "rows.jsonl", PAIRS[:6])
    for precision in ("float32", "int8"):
        found = export(trained, root / "new", "--precision", precision, "--data", data)
        printed[precision] = found | {"output": (root / "new").rename(root / precision)}
    return printed


@pytest.fixture(scope="module")
def exact(exports):
    return exports["float32"]["output"]


@pytest.fixture(scope="module")
def rounded(exports):
    return exports["int8"]["output"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    """A BERT folder, and its export in float32."""
    root = tmp_path_factory.mktemp("classifier")
    folder = tiny_models.write_folder(root / "bert", "bert", "classifier")
    export(folder, root / "pairs-onnx")
    return folder, root / "pairs-onnx"


def test_export_prints_the_agreement_and_the_size(exports):
    for printed in exports.values():
        assert printed["bytes"] == (printed["output"] / "model.onnx").stat().st_size
        assert printed["agreement"]["rows"] == 6 and printed["step"] == 60
    exact, rounded = (exports[name]["agreement"] for name in ("float32", "int8"))
    assert exact["same_predictions"] == 6 and exact["largest_difference"] < 1e-5
    assert rounded["same_predictions"] >= 5 and 1e-5 < rounded["largest_difference"] < 0.5


def test_agreement_compares_numbers_only_where_the_rest_is_the_same():
    originals = [{"text": "a", "p": [0.5, 0.25]}, {"text": "b", "p": [0.0, 0.0]}, {"skipped": "x"}]
    exported = [{"text": "a", "p": [0.75, 0.25]}, {"text": "c", "p": [9.0, 9.0]}, {"skipped": "x"}]
    differences = {"mean_difference": 0.125, "largest_difference": 0.25}
    assert agreement(originals, exported) == {"rows": 2, "same_predictions": 1, **differences}


def test_the_file_is_valid_and_names_its_axes(exact, rounded):
    for folder in (exact, rounded):
        onnx.checker.check_model(folder / "model.onnx", full_check=True)
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        ports = {x.name: x.shape for x in (*session.get_inputs(), *session.get_outputs())}
        assert ports == {"inputs": ["batch", "time"], "ids": ["batch", 8], "scores": ["batch"]}


def nodes_in_loops(graph, depth=0):
    for node in graph.node:
        if depth:
            yield node
        for attribute in node.attribute:
            yield from nodes_in_loops(attribute.g, depth + 1)


def test_int8_holds_no_float_matrix_and_multiplies_integers_in_the_loop(rounded):
    graph = onnx.load(rounded / "model.onnx").graph
    tensors = [x for _, body in nested_graphs(graph) for x in body.initializer]
    types = {x.name: x.data_type for x in tensors if len(x.dims) == 2}
    weights = {name for name in types if re.search("kernel|embeddings", name)}
    assert {types[name] for name in weights} == {onnx.TensorProto.INT8}
    products = [x for x in nodes_in_loops(graph) if "MatMul" in x.op_type and weights & {*x.input}]
    # Each of 3 layers has at least 2 for each attention and 2 for feeding forward. 1 gives logits.
    assert len(products) >= 3 * 6 + 1
    assert all(re.search("Integer|Quantize", node.op_type) for node in products)


def test_a_float32_export_gives_its_originals_results(trained, exact):
    beams = {"decode.beam_size": 3, "decode.num_candidates": 2}
    for method, settings in (("predict", {}), ("predict", beams), ("score", {})):
        expected = list(getattr(pipeline, method)(trained, ROWS, settings=settings | EAGER))
        predictor = pipeline.Predictor(exact / "model.onnx", settings=settings)
        assert_close(getattr(predictor, method)(ROWS), expected, 2e-5)
    expected = pipeline.evaluate(trained, ROWS, settings=EAGER)
    expected["checkpoint"] = str(exact / "model.onnx")
    assert_close(pipeline.evaluate(exact, ROWS), expected, 2e-5)


@pytest.mark.parametrize("command", ["predict --beam_size=2", "score", "embed"])
def test_int8_is_the_same_from_a_checkpoint_and_from_either_export(
    trained, exact, rounded, tmp_path, command
):
    words = [*command.split(), "--data", write_jsonl(tmp_path / "rows.jsonl", ROWS), "--checkpoint"]
    expected = results(*words, trained, "--precision=int8")
    assert results(*words, rounded) == results(*words, exact, "--precision=int8") == expected


def test_an_int8_teacher_writes_a_training_file(rounded, pairs, tmp_path):
    output = tmp_path / "new.jsonl"
    results("data", "distil", "--checkpoint", rounded, "--data", pairs, "--output", output)
    expected = [row["prediction"] for row in pipeline.predict(rounded, pairs)]
    assert [row["targets"] for row in read_jsonl(output)] == expected


def test_an_export_keeps_the_seed_that_it_samples_with(trained, tmp_path):
    settings = {"decode.temperature": 3.0, "train.seed": 7}
    export(trained, tmp_path / "new", settings=settings)
    expected = list(pipeline.predict(trained, ROWS, settings=settings | EAGER))
    assert_close(list(pipeline.predict(tmp_path / "new", ROWS)), expected, 2e-5)


def test_a_large_model_keeps_its_weights_in_a_second_file(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(for_onnx, "_LARGEST_FILE", 0)
    export(classifier[0], tmp_path / "new")
    assert (tmp_path / "new/model.onnx.data").stat().st_size
    rows = [{"inputs": "the cat", "targets": "O"}]
    for method in (pipeline.predict, pipeline.score):
        assert list(method(tmp_path / "new", rows)) == list(method(classifier[1], rows))


BLOCK_IMPORTS = """
import sys

class Blocker:
    def find_spec(name, *_):
        if name in sys.argv[1:]:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Blocker)
"""


def run_without(packages, program, folder):
    """Runs a program in a process that cannot import `packages`, and returns what it prints."""
    line = [sys.executable, "-c", BLOCK_IMPORTS + program, *packages]
    done = subprocess.run(line, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_an_export_runs_without_tensorflow_or_a_cache(exact, rounded, pairs, tmp_path, monkeypatch):
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path))
    program = f"""
from seqsmith.pipeline import Predictor
from seqsmith.pipeline.cli import entry
print(Predictor({str(exact)!r}).predict([{PAIRS[0]["inputs"]!r}])[0]["prediction"])
entry.main(["predict", "--checkpoint={rounded}", "--data={pairs}", "--batch_size=5"])
"""
    first, *printed = run_without(["tensorflow", "onnx"], program, ROOT)
    assert first == next(pipeline.predict(exact, pairs))["prediction"]
    assert_close(list(map(json.loads, printed)), list(pipeline.predict(rounded, pairs)), 1e-5)


def test_the_manuals_programs_need_only_the_runtime(rounded, classifier, tmp_path):
    (tmp_path / "runs").mkdir()
    shutil.copytree(rounded, tmp_path / "runs/t5-onnx")
    shutil.copytree(classifier[1], tmp_path / "runs/pairs-onnx")
    programs = [x for x in blocks(ROOT / "docs/export.md", "python") if "onnxruntime" in x]
    assert [len(x.splitlines()) <= 10 for x in programs] == [True, True]
    # The stand-in for t5-small has a prefix of its own, and knows other words.
    program = re.sub('"translate .*?"', '"here red cat"', "".join(programs))
    text, probabilities = run_without(["seqsmith", "tensorflow", "onnx"], program, tmp_path)
    assert text and text == pipeline.Predictor(rounded).predict(["red cat"])[0]["prediction"]
    row = {"inputs": "Is it red?", "pair": "It is blue."}
    [expected] = pipeline.predict(
        classifier[0], [row], settings=EAGER | {"data.pair_column": "pair"}
    )
    assert_close(json.loads(probabilities), list(expected["probabilities"].values()), 1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"vocab.lowercase": False, "vocab.read_special_tokens": False},
        {"vocab.add_tokens": ["cat", "New York"], "vocab.conventions": "original"},
    ],
    ids=str,
)
def test_a_berts_tokenizer_file_gives_the_models_ids(classifier, settings):
    encoder = pipeline.load_network(classifier[0], settings=settings)
    content = serving_files(encoder.vocabulary)["tokenizer.json"]
    tokenizer = tokenizers.Tokenizer.from_str(content.decode()).compile()
    first, pair = "The Café, 東京!", ("[MASK] cats\tin new york", "the [SEP] New York")
    wanted = encoder.tokenize(first), encoder.tokenize(*pair)
    for found, expected in zip(tokenizer.encode_batch([first, pair]), wanted, strict=True):
        assert (found.ids, found.type_ids) == (expected["input_ids"], expected["segment_ids"])


def test_a_row_may_be_all_padding_or_longer_than_the_limit(trained, exact):
    session = onnxruntime.InferenceSession(exact / "model.onnx")
    text = " ".join(row["inputs"] for row in PAIRS[:12])
    ids = [*pipeline.load_network(trained).vocabulary.encode(f"here {text}"), 1]
    assert len(ids) > 32
    [expected] = pipeline.predict(trained, [{"inputs": text}], settings={"data.max_input_len": 512})
    [scores] = session.run(["scores"], {"inputs": np.array([[0] * len(ids), ids])})
    assert np.isfinite(scores[0]) and scores[1] == pytest.approx(expected["score"], abs=2e-5)
    assert np.isfinite(session.run(["scores"], {"inputs": np.array([[0]])})).all()


def test_a_row_longer_than_the_learned_positions_is_an_error(classifier):
    session = onnxruntime.InferenceSession(classifier[1] / "model.onnx")

    def run(length):
        return session.run(None, {x.name: np.ones([1, length], int) for x in session.get_inputs()})

    run(tiny_models.POSITIONS)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(tiny_models.POSITIONS + 1)


MISUSES = [
    "train --init_checkpoint {export} --model_dir {new} --train_data {data}",
    "train --teacher_checkpoint {export} --model_dir {new} --train_data {data}",
    "train --init_checkpoint {run} --model_dir {export} --train_data {data}",
    "evaluate --checkpoint {run} --set distill.teacher={export} --data {data}",
    "evaluate --model_dir {export} --wait --data {data}",
    "report --model_dir {export} --output {new}.html",
    "export --checkpoint {export} --output {new} --format onnx",
    "export --checkpoint {export}/model.onnx --output {new}",
    "checkpoint inspect --checkpoint {export}",
    "checkpoint convert --checkpoint {export} --output {new}",
    "checkpoint strip --checkpoint {export} --output {new}",
    "checkpoint average --checkpoint {export} --output {new}",
    "checkpoint average --checkpoint {run} --checkpoint {export} --output {new}",
    "checkpoint remap --checkpoint {export} --new_vocab {run} --output {new}",
    "checkpoint extend --checkpoint {export} --max_positions 99 --output {new}",
    "data check --checkpoint {export} --data {data}",
    "tpu check --init_checkpoint {export} --train_data {data} --accelerator_type v3-8",
]


@pytest.mark.parametrize("line", MISUSES)
def test_an_export_is_refused_where_a_checkpoint_is_needed(exact, trained, pairs, tmp_path, line):
    words = line.format(export=exact, run=trained, data=pairs, new=tmp_path / "new").split()
    with pytest.raises(InputError, match="is an ONNX export"):
        results(*words)


def test_an_export_is_not_staged_for_a_tpu(exact, tmp_path):
    with pytest.raises(InputError, match="is an ONNX export"):
        Staging({"warm_start.checkpoint": str(exact)}, Bundle(str(tmp_path), "gs://bucket/run"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--precision int8", "add --format onnx"),
        ("--format huggingface --data rows.jsonl", "add --format onnx"),
        ("--format onnx --precision bfloat16", "float32 or int8"),
        ("--format onnx --text", "--text is for a SavedModel"),
        ("--format onnx --data absent.jsonl", "absent.jsonl does not exist"),
    ],
)
def test_flags_that_do_not_fit_leave_no_output(trained, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        results("export", "--checkpoint", trained, "--output", tmp_path / "new", *flags.split())
    assert not (tmp_path / "new").exists()


def test_an_int8_export_cannot_run_in_float32(rounded):
    with pytest.raises(InputError, match="exported in int8, so it cannot run in float32"):
        pipeline.Predictor(rounded, settings={"eval.precision": "float32"})


def test_another_onnx_file_is_refused(exact, tmp_path):
    shutil.copy(exact / "model.onnx", tmp_path)
    for name in (tmp_path, tmp_path / "model.onnx"):
        with pytest.raises(InputError, match="no part of an export by Seqsmith"):
            pipeline.Predictor(name, settings=INT8)


@pytest.mark.parametrize("name", ["model.onnx", "export.json", "seqsmith.json", "vocab.model"])
@pytest.mark.parametrize("damage", ["removed", "truncated"])
def test_a_damaged_export_is_refused_by_name(rounded, tmp_path, name, damage):
    path = shutil.copytree(rounded, tmp_path / "copy") / name
    content = path.read_bytes()
    path.unlink()
    if damage == "truncated":
        path.write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=name):
        pipeline.Predictor(path.parent)


def test_a_changed_weight_is_noticed(rounded, tmp_path):
    flip_a_bit(shutil.copytree(rounded, tmp_path / "copy") / "model.onnx")
    with pytest.raises(InputError, match=r"model\.onnx is missing or has changed"):
        pipeline.Predictor(tmp_path / "copy")
