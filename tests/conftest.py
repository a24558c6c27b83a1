import logging
import os
from unittest import mock

os.environ["NO_GCE_CHECK"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.pop("TF_CONFIG", None)

import hypothesis
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data.vocabulary import train_pieces
from seqsmith.model_fns.estimator import has_estimator
from seqsmith.pipeline.runtimes import select
from tests import support

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)
tf.get_logger().setLevel(logging.ERROR)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("estimator") and not has_estimator():
            item.add_marker(pytest.mark.skip(reason="the estimator extra is not installed"))
        if item.get_closest_marker("tensor2tensor") and not support.IS_2_15:
            item.add_marker(pytest.mark.skip(reason="tensor2tensor needs TensorFlow 2.15"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """After 2.15, `distribute` is the default runtime of every test not marked `estimator`.

    That is what a user without the extra gets, and it shares the tests between the two runtimes.
    A fixture could not do this, since those of a wider scope would run before it.
    """
    if support.IS_2_15 or item.get_closest_marker("estimator"):
        return (yield)
    with mock.patch.object(select, "has_estimator", return_value=False):
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["SEQSMITH_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _our_logs(caplog):
    caplog.set_level(logging.INFO, "seqsmith")


@pytest.fixture(params=support.runtime_cases())
def runtime(request):
    return request.param


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """A file of 32 pairs of uneven lengths."""
    return support.write_jsonl(tmp_path_factory.mktemp("data") / "pairs.jsonl", support.PAIRS)


@pytest.fixture(scope="session")
def vocab(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocab") / "words.model"
    texts = [text for row in support.PAIRS for text in row.values()]
    path.write_bytes(train_pieces(texts, 60, newline=False))
    return str(path)


@pytest.fixture(scope="session")
def tiny(vocab):
    """Settings of a one-layer T5 with a smooth activation."""
    return {
        "warm_start.preset": "tiny",
        "vocab.file": vocab,
        "vocab.sentinels": 0,
        "model.hidden_size": 16,
        "model.filter_size": 32,
        "model.num_heads": 2,
        "model.num_encoder_layers": 1,
        "model.num_decoder_layers": 1,
        "model.activation": "gelu",
        "data.max_input_len": 32,
        "data.max_target_len": 24,
    }


@pytest.fixture(scope="session")
def trained(tmp_path_factory, tiny):
    """A model directory with 3 decoder layers, and checkpoints at steps 20, 40 and 60."""
    folder = tmp_path_factory.mktemp("trained")
    settings = {"model.num_decoder_layers": 3, "model.dropout": 0, "decode.max_decode_len": 8}
    settings |= {"train.steps": 60, "train.save_checkpoints_steps": 20, "vocab.sentinels": 3}
    settings |= {"optimizer.learning_rate": 0.05, "runtime.name": "distribute"}
    pipeline.train(folder, support.PAIRS, settings=tiny | settings | {"data.prefix": "here "})
    return folder
