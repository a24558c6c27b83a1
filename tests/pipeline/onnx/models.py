"""Tiny models with random weights, and what is needed to compare their engines."""

import zlib
from unittest import mock

import numpy as np
import pytest

from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.resolve import resolve_job
from tests.support import PAIRS

# Tracing a graph takes longer than running these models without one.
EAGER = {"runtime.name": "distribute", "runtime.eager": True}
INT8 = {"eval.precision": "int8"}
SMALL = {"model.hidden_size": 16, "model.filter_size": 24, "model.num_heads": 2}
SMALL |= {"model.num_encoder_layers": 1, "model.num_decoder_layers": 1}
SMALL |= {"data.max_input_len": 16, "vocab.unit": "words"}
ROWS = [*PAIRS[:4], {"inputs": "", "targets": "cat"}, {"inputs": "dog", "targets": ""}]


def write_model(folder, task, settings, rows=PAIRS):
    """Writes a model directory in which no weight is 0 or 1, so that each one matters."""
    job = resolve_job(settings, task, None, rows, training=True)
    weights = {}
    for name, weight in job.task.weights().items():
        spread = max(weight.stddev, 0.2)
        random = np.random.RandomState(zlib.crc32(name.encode()))
        weights[name] = random.normal(weight.mean, spread, weight.shape).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    directory = ModelDir(str(folder))
    directory.write_manifest(job.manifest(), job.vocabulary.model)
    directory.save(1, weights | {"global_step": np.int64(1)})
    return folder


def on_onnx():
    """Runs checkpoints on ONNX Runtime in float32 too, as only an export is otherwise."""
    return mock.patch.object(Job, "runs_on_onnx", True)


def assert_close(found, expected, tolerance, place="results"):
    """Compares nested results. Floats may differ by `tolerance`, relatively if they exceed 1."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), place
        for key in expected:
            assert_close(found[key], expected[key], tolerance, f"{place}[{key!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_close(*pair, tolerance, f"{place}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True), place
    else:
        assert found == expected, place


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 9 // 10] ^= 1
    path.write_bytes(content)
