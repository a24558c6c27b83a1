"""The cache of converted models, and what int8 refuses or fails on."""

import concurrent.futures
import shutil
import sys
from unittest import mock

import numpy as np
import onnx
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError, files
from seqsmith.pipeline.inference import session
from seqsmith.pipeline.onnx import tracing
from tests.pipeline.onnx.models import INT8, ROWS, SMALL, flip_a_bit, write_model
from tests.support import PAIRS, POINTS, Line
from tests.task_cases import LABELLED, STREAM

pytestmark = pytest.mark.newest_tensorflow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    settings = SMALL | {"warm_start.preset": "bert-tiny"}
    return write_model(tmp_path_factory.mktemp("model"), "classification", settings, LABELLED)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/onnx"


@pytest.fixture
def conversions():
    with mock.patch.object(tracing, "convert_graph", wraps=tracing.convert_graph) as spy:
        yield spy


def predict(model, settings=None):
    return list(pipeline.predict(model, ROWS, settings=INT8 | (settings or {})))


def test_only_what_changes_the_graph_converts_it_again(model, cache, conversions, monkeypatch):
    first = predict(model)
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(shutil.copytree(cache.parent, f"{cache}-copy")))
    assert predict(model, {"eval.batch_size": 16}) == first
    assert predict(model, {"data.prefix": "cat "}) != first
    assert conversions.call_count == 1
    assert predict(model, {"heads.pooling": "mean"}) != first
    assert conversions.call_count == 2


def test_a_damaged_cache_is_made_again(model, cache, caplog):
    expected = predict(model)
    [graph] = cache.glob("*/*.onnx")
    array = max((x for x in graph.parent.iterdir() if not x.suffix), key=lambda x: x.stat().st_size)
    damages = [flip_a_bit, lambda path: path.write_bytes(b"{}"), lambda path: path.unlink()]
    for path, damage in [
        *((array, damage) for damage in damages),
        (graph, flip_a_bit),
        (graph.with_suffix(".onnx.json"), damages[1]),
    ]:
        caplog.clear()
        whole = array.read_bytes(), graph.stat().st_size
        damage(path)
        assert predict(model) == expected and "is damaged" in caplog.text
        assert (array.read_bytes(), graph.stat().st_size) == whole


def test_an_interrupted_conversion_leaves_nothing_in_the_way(model, cache, monkeypatch):
    write, written = files.write_atomically, []

    def write_a_few(path, content):
        written.extend([path] if str(cache) in path else [])
        if len(written) > 3:
            raise KeyboardInterrupt
        write(path, content)

    with (
        mock.patch.object(files, "write_atomically", write_a_few),
        pytest.raises(KeyboardInterrupt),
    ):
        predict(model)
    resumed = predict(model)
    shutil.rmtree(cache)
    assert resumed == predict(model)


def test_several_callers_may_convert_at_once(model, cache, conversions):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(predict, [model] * 3)
    converted = conversions.call_count
    assert others == [first, predict(model)] and conversions.call_count == converted


def test_running_out_of_memory_gives_advice(model, cache):
    """The graph is given a node that asks for more memory than any machine can address."""
    convert = tracing.convert_graph

    def greedy_graph(job, method):
        converted, names = convert(job, method)
        graph = converted.graph
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([2**24, 2**24]), "size"))
        graph.node.append(onnx.helper.make_node("ConstantOfShape", ["size"], ["huge"]))
        graph.output.append(onnx.helper.make_tensor_value_info("huge", 1, [None, None]))
        return converted, names

    with (
        mock.patch.object(tracing, "convert_graph", greedy_graph),
        pytest.raises(MemoryError, match=r"Lower eval\.batch_size"),
    ):
        predict(model)


@pytest.fixture
def no_encoding(monkeypatch):
    monkeypatch.setattr(session, "encode_in_order", lambda *_: pytest.fail("refused too late"))


@pytest.mark.usefixtures("no_encoding")
def test_what_cannot_be_converted_is_refused_before_any_row_is_encoded(model, tmp_path):
    stream = write_model(tmp_path / "lm", "lm", STREAM)
    with pytest.raises(InputError, match="not available for the task lm"):
        predict(stream)
    sparse = SMALL | {"warm_start.preset": "bigbird-tiny", "data.max_input_len": 1024}
    with pytest.raises(InputError, match="not available for BigBird's block-sparse attention"):
        predict(write_model(tmp_path / "bigbird", "seq2seq", sparse, PAIRS))
    with pytest.raises(InputError, match="not available for a teacher"):
        pipeline.evaluate(model, LABELLED, settings=INT8 | {"distill.teacher": str(model)})
    eager = {"train.steps": 1, "runtime.name": "distribute", "runtime.eager": True}
    pipeline.train(tmp_path / "own", POINTS, task=Line(), settings=eager)
    with pytest.raises(InputError, match="not available for a task of your own"):
        pipeline.evaluate(tmp_path / "own", POINTS, task=Line(), settings=INT8)


@pytest.mark.usefixtures("no_encoding")
@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_extra_is_named(model, cache, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=r"pip install '.*\[onnx\]'"):
        predict(model)
