"""Weights in int8 give the same results on x86 processors with and without VNNI."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from seqsmith.pipeline.onnx.builder import CONTRIB, Builder, Port
from seqsmith.pipeline.onnx.quantization import quantize
from tests.support import results

_RANDOM = np.random.RandomState(0)
KERNELS = {
    "normal": _RANDOM.normal(size=[64, 500]),
    "of one sign": _RANDOM.uniform(0.9, 1, [64, 500]),
    "all equal": np.full([64, 2], -0.3),
    "alternating": np.tile([[1.0], [-1.0]], [32, 2]),
    "an odd number of inputs": _RANDOM.standard_cauchy([7, 500]),
    "one input": _RANDOM.normal(size=[1, 5]),
    "zeros": np.zeros([4, 2]),
}
RUN = """
import sys, numpy, onnxruntime
for model in sys.argv[1:]:
    outputs = onnxruntime.InferenceSession(model).run(None, dict(numpy.load(model + ".npz")))
    numpy.savez(model + ".outputs.npz", *outputs)
"""


@pytest.mark.parametrize("name", KERNELS)
def test_two_neighbours_cannot_overflow_16_bits(name):
    kernel = KERNELS[name].astype(np.float32)
    rounded, scales = quantize(kernel)
    assert (np.abs(rounded * scales - kernel) <= scales * 0.5001).all()
    assert (scales <= np.abs(kernel).max(0) / 63).all() or not kernel.any()
    pairs = np.pad(rounded.astype(int), [(0, len(kernel) % 2), (0, 0)]).reshape(-1, 2, len(scales))
    # At worst, an input is 255 where its weight has one sign, and 0 where it has the other.
    for sign in (1, -1):
        assert (255 * np.maximum(sign * pairs, 0).sum(1)).max() < 2**15


def outputs_of(models, *emulator):
    """Runs each model on its inputs. `models` maps paths to inputs."""
    for path, inputs in models.items():
        np.savez(f"{path}.npz", **inputs)
    subprocess.run([*emulator, sys.executable, "-c", RUN, *models], check=True)
    return [list(np.load(f"{path}.outputs.npz").values()) for path in models]


def write_product(path, kernel, scales):
    graph = Builder()
    x = graph.placeholder("x")
    y = graph.MatMulIntegerToFloat(x, kernel, 1.0, scales, np.uint8(0), domain=CONTRIB)
    model, _ = graph.model([Port(x, np.uint8, [None, None])], {"y": Port(y, np.float32)})
    onnx.save(model, path)
    return path


@pytest.mark.exhaustive
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_a_processor_without_vnni_gives_the_same_results(trained, tmp_path):
    flags = ["--format=onnx", "--precision=int8", "--beam_size=2"]
    results("export", "--checkpoint", trained, "--output", tmp_path / "new", *flags)
    ids = np.random.RandomState(0).randint(2, 20, [5, 9])
    kernel, x = KERNELS["of one sign"].astype(np.float32), np.full([4, 64], 255, np.uint8)
    plain_scales = kernel.max(0) / 127
    plain = np.rint(kernel / plain_scales).astype(np.int8), plain_scales
    models = {
        tmp_path / "new/model.onnx": {"inputs": ids},
        write_product(tmp_path / "bounded.onnx", *quantize(kernel)): {"x": x},
        write_product(tmp_path / "plain.onnx", *plain): {"x": x},
    }
    here = outputs_of(models)
    (ids, scores), [bounded], [saturated] = outputs_of(models, "qemu-x86_64", "-cpu", "Haswell")
    np.testing.assert_array_equal(ids, here[0][0])
    np.testing.assert_allclose(scores, here[0][1], atol=0.02)
    np.testing.assert_array_equal(bounded, here[1][0])
    np.testing.assert_allclose(bounded, x @ kernel, rtol=0.005)
    assert (saturated < 0.6 * (x @ kernel)).all()
