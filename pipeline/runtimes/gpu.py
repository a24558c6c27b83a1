"""Sets up NVIDIA GPUs: memory that grows as needed, true float32, and a warning if one is idle."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import pathlib
from collections.abc import Iterator

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.runtimes import machine
from seqsmith.pipeline.runtimes.overrides import SharedOverride

log = logging.getLogger(__name__)


def set_up() -> None:
    """Prepares this machine's GPUs. Memory can be set up only before any TensorFlow op runs."""
    _allow_growth()
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and not tf.config.list_physical_devices("GPU"):
        _warn_of_unused_card()


def _allow_growth() -> None:
    """Stops TensorFlow taking all of each card's memory, unless the caller has chosen otherwise."""
    gpus = tf.config.get_visible_devices("GPU")
    if "TF_FORCE_GPU_ALLOW_GROWTH" in os.environ or any(map(_has_memory_setting, gpus)):
        return
    # Once the devices are initialised, they keep the memory that they have.
    with contextlib.suppress(RuntimeError):
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)


def _has_memory_setting(gpu: tf.config.PhysicalDevice) -> bool:
    has_limit = bool(tf.config.get_logical_device_configuration(gpu))
    return has_limit or tf.config.experimental.get_memory_growth(gpu) is not None


@functools.cache
def _warn_of_unused_card() -> None:
    """Warns once in a process, since a program may open many models."""
    if remedy := unused_card_remedy():
        log.warning(
            "This machine has an NVIDIA GPU that TensorFlow cannot use, so the CPU is used. %s "
            "To choose the CPU, set CUDA_VISIBLE_DEVICES=-1.",
            remedy,
        )


def unused_card_remedy(root: pathlib.Path = pathlib.Path("/")) -> str | None:
    """Says what TensorFlow lacks, given that it lists no GPU. Returns None if there is no card."""
    # Under WSL the driver is that of Windows, which makes no such device files.
    if any(root.glob("dev/nvidia[0-9]*")) or any(root.glob("usr/lib/wsl/lib/libcuda.so*")):
        return (
            "For the CUDA libraries, run pip install '.[gpu]' in Seqsmith's folder. If you have, "
            "TF_CPP_MIN_LOG_LEVEL=0 and --verbose show TensorFlow's reason."
        )
    # With a driver and no device file, this is a container that was not given the host's cards.
    if machine.has_nvidia_card(root) and not (root / "proc/driver/nvidia").exists():
        return "Install NVIDIA's driver, and run pip install '.[gpu]' in Seqsmith's folder."
    return None


def names(count: int) -> str:
    """Describes the first `count` GPUs, as in "2 GPUs (Tesla T4)"."""
    gpus = tf.config.get_visible_devices("GPU")[:count]
    details = map(tf.config.experimental.get_device_details, gpus)
    models = dict.fromkeys(x["device_name"] for x in details if x.get("device_name"))
    amount = f"{count} GPUs" if count > 1 else "1 GPU"
    return f"{amount} ({', '.join(models)})" if models else amount


def full_float32(runtime: RuntimeConfig) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which a GPU does not round the inputs of float32 products to TF32."""
    # The same switch would make a TPU emulate float32, at several times the cost.
    if runtime.use_tpu or not tf.config.get_visible_devices("GPU"):
        return contextlib.nullcontext()
    return _WITHOUT_TF32


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)


_WITHOUT_TF32 = SharedOverride(_without_tf32)
