"""Chooses the runtime, the engine and their devices."""

from __future__ import annotations

import functools
import json
import logging
import os
import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.estimator import has_estimator, load_estimator
from seqsmith.pipeline.checkpoints.onnx_export import export_folder
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.jobs.job import Job, Path
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes import gpu, machine, tpu
from seqsmith.pipeline.runtimes.engine import Devices, Engine

if TYPE_CHECKING:
    from seqsmith.pipeline.runtimes.base import Runtime

log = logging.getLogger(__name__)

ENGINES = [
    "seqsmith.pipeline.runtimes.onnx_engine:OnnxEngine",
    "seqsmith.pipeline.runtimes.traced:TracedEngine",
    "seqsmith.pipeline.runtimes.distribute:DistributeEngine",
    "seqsmith.pipeline.runtimes.estimator:EstimatorEngine",
]
"""Names each engine as `module:Class`. One is imported only if none before it suits the job."""


class _NeedsDistribute(InputError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"The estimator runtime cannot use {reason}: use --runtime distribute.")


def needs_tensorflow(checkpoint: Path | None, settings: Mapping[str, Any]) -> bool:
    """Returns whether TensorFlow will run a checkpoint. This is known before it is opened."""
    return settings.get("eval.precision") != "int8" and not (
        checkpoint and export_folder(checkpoint)
    )


def find_devices(config: RuntimeConfig) -> Devices:
    """Sets up the devices and workers, which is possible only before any TensorFlow op runs."""
    has_workers = _has_workers()
    if not config.use_tpu:
        gpu.set_up()
    if config.name == "estimator" or (config.name is None and has_estimator()):
        try:
            return _estimator_devices(config, has_workers)
        except _NeedsDistribute:
            if config.name:
                raise

    is_chief = True
    if config.use_tpu:
        strategy = _tpu_strategy(tpu.address(config), config.num_shards)
    elif has_workers:
        strategy = _worker_strategy()
        is_chief = strategy.extended.should_checkpoint
    elif config.cpu_devices > 1:
        # Collective all-reduce fails once a process has run both eagerly and compiled.
        strategy = tf.distribute.MirroredStrategy(
            _logical_cpus(config.cpu_devices), tf.distribute.ReductionToOneDevice()
        )
    elif len(tf.config.get_visible_devices("GPU")) > 1:
        strategy = tf.distribute.MirroredStrategy()
    else:
        strategy = tf.distribute.get_strategy()
    return Devices(strategy, strategy.num_replicas_in_sync, is_chief)


def _estimator_devices(config: RuntimeConfig, has_workers: bool) -> Devices:
    # TensorFlow reaches a TPU through PJRT only if told to. Estimator is reported to crash there.
    has_pjrt = os.environ.get("NEXT_PLUGGABLE_DEVICE_USE_C_API", "").lower() in ("true", "1")
    obstacles = {
        "runtime.eager": config.eager,
        "runtime.cpu_devices": config.cpu_devices > 1,
        "the workers in TF_CONFIG": has_workers,
        "a TPU under PJRT": config.use_tpu and has_pjrt,
    }
    if reason := next((name for name, is_met in obstacles.items() if is_met), None):
        raise _NeedsDistribute(reason)
    layout = tpu.find_layout(tpu.address(config)) if config.use_tpu else None
    if layout and layout.is_pod:
        raise _NeedsDistribute("a TPU pod")
    load_estimator()
    if layout:
        tpu.require_shards(config.num_shards, layout.devices)
        log.warning(
            "Estimator on a TPU is untested, and only for v2, v3 and v4. On a later one, "
            "use --runtime distribute."
        )
        return Devices(None, layout.devices)
    if (gpus := len(tf.config.get_visible_devices("GPU"))) > 1:
        log.warning("Estimator uses 1 of %d GPUs. For all, use --runtime distribute.", gpus)
    return Devices(None)


def describe_devices(config: RuntimeConfig, devices: Devices) -> str:
    """Names the hardware that runs the steps, as in "the CPU" or "8 TPU devices"."""
    count = devices.replicas
    if config.use_tpu:
        return f"{count} TPU devices" if count > 1 else "1 TPU device"
    if machine.runs_on_cpu(config):
        return f"{count} CPU devices" if count > 1 else "the CPU"
    return gpu.names(count)


def make_runtime(job: Job, devices: Devices) -> Runtime:
    from seqsmith.pipeline.runtimes.distribute import DistributeRuntime
    from seqsmith.pipeline.runtimes.estimator import EstimatorRuntime

    return (EstimatorRuntime if devices.strategy is None else DistributeRuntime)(job, devices)


def make_engine(model: Model, devices: Devices) -> Engine:
    """Returns the engine that suits the model and the devices, with the weights loaded."""
    kinds = map(pkgutil.resolve_name, ENGINES)
    kind = next(kind for kind in kinds if kind.suits(model.job, devices))
    runtime = model.job.config.runtime
    if not (devices.is_serving or model.job.runs_on_onnx or machine.runs_on_cpu(runtime)):
        log.info("Running on %s.", describe_devices(runtime, devices))
    engine: Engine = kind(model.job, devices)
    engine.load(model)
    return engine


def _has_workers() -> bool:
    try:
        described = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = described.get("cluster")
        if cluster:
            cluster[described["task"]["type"]][described["task"]["index"]]  # Must exist.
    except (ValueError, AttributeError, LookupError, TypeError):
        raise InputError(
            'TF_CONFIG must look like {"cluster": {"worker": ["HOST:PORT", ...]}, '
            '"task": {"type": "worker", "index": 0}}.'
        ) from None
    return bool(cluster)


@functools.cache
def _worker_strategy() -> tf.distribute.Strategy:
    return tf.distribute.MultiWorkerMirroredStrategy()


@functools.cache
def _tpu_strategy(address: str, num_shards: int | None) -> tf.distribute.Strategy:
    strategy = tpu.open_strategy(address)
    tpu.require_shards(num_shards, strategy.num_replicas_in_sync)
    return strategy


def _logical_cpus(count: int) -> list[str]:
    cpu = tf.config.list_physical_devices("CPU")[0]
    if len(tf.config.get_logical_device_configuration(cpu) or ()) < count:
        try:
            tf.config.set_logical_device_configuration(
                cpu, [tf.config.LogicalDeviceConfiguration()] * count
            )
        except RuntimeError:
            raise InputError(
                "runtime.cpu_devices needs a process that has run no op yet."
            ) from None
    return [f"/CPU:{number}" for number in range(count)]
