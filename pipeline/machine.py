"""What this machine computes fastest with."""

import pathlib

import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

from seqsmith.pipeline.config import RuntimeConfig

_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}


def runs_on_cpu(runtime: RuntimeConfig) -> bool:
    return not (runtime.use_tpu or tf.config.get_visible_devices("GPU"))


def cpu_has_bfloat16() -> bool:
    """Whether its products in bfloat16 beat float32's: they need instructions, and oneDNN."""
    try:
        flags = set(pathlib.Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return False
    return bool(flags & _BFLOAT16_FLAGS) and _pywrap_util_port.IsMklEnabled()
