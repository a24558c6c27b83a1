"""Chooses the runtime, the engine and their devices."""

import functools
import json
import logging
import os

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.model_fns.estimator import has_estimator, load_estimator
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes.base import Runtime
from seqsmith.pipeline.runtimes.distribute import DistributeEngine, DistributeRuntime
from seqsmith.pipeline.runtimes.engine import Devices, Engine
from seqsmith.pipeline.runtimes.estimator import EstimatorEngine, EstimatorRuntime
from seqsmith.pipeline.runtimes.traced import TracedEngine

log = logging.getLogger(__name__)

ENGINES: list[type[Engine]] = [TracedEngine, DistributeEngine, EstimatorEngine]
_CORES_OF_ONE_HOST = 8


def find_devices(config: RuntimeConfig) -> Devices:
    """Sets up the devices and workers, which is possible only before any TensorFlow op runs."""
    has_workers = _has_workers()
    # TensorFlow reaches a TPU through PJRT only if told to. Estimator is reported to crash there.
    has_pjrt = os.environ.get("NEXT_PLUGGABLE_DEVICE_USE_C_API", "").lower() in ("true", "1")
    needs_distribute = {
        "runtime.eager": config.eager,
        "runtime.cpu_devices": config.cpu_devices > 1,
        "the workers in TF_CONFIG": has_workers,
        "a TPU pod": config.use_tpu and (config.num_shards or 0) > _CORES_OF_ONE_HOST,
        "a TPU under PJRT": config.use_tpu and has_pjrt,
    }
    reason = next((name for name, needed in needs_distribute.items() if needed), None)
    if config.name == "estimator" or (config.name is None and has_estimator() and not reason):
        load_estimator()
        if reason:
            raise InputError(
                f"The estimator runtime cannot use {reason}: use --runtime distribute."
            )
        if config.use_tpu:
            log.warning(
                "Estimator on a TPU is untested, and only for v2, v3 and v4. On a later one, "
                "use --runtime distribute."
            )
        return Devices(None, (config.num_shards or _CORES_OF_ONE_HOST) if config.use_tpu else 1)

    is_chief = True
    if config.use_tpu:
        strategy = _tpu_strategy(config.master or config.tpu or "local", config.num_shards)
    elif has_workers:
        strategy = _worker_strategy()
        is_chief = strategy.extended.should_checkpoint
    elif config.cpu_devices > 1:
        # Collective all-reduce fails once a process has run both eagerly and compiled.
        strategy = tf.distribute.MirroredStrategy(
            _logical_cpus(config.cpu_devices), tf.distribute.ReductionToOneDevice()
        )
    elif len(tf.config.list_physical_devices("GPU")) > 1:
        strategy = tf.distribute.MirroredStrategy()
    else:
        strategy = tf.distribute.get_strategy()
    return Devices(strategy, strategy.num_replicas_in_sync, is_chief)


def make_runtime(job: Job, devices: Devices) -> Runtime:
    return (EstimatorRuntime if devices.strategy is None else DistributeRuntime)(job, devices)


def make_engine(model: Model, devices: Devices) -> Engine:
    """Returns the engine that suits the model and the devices, with the weights loaded."""
    kind = next(kind for kind in ENGINES if kind.suits(model.job, devices))
    engine = kind(model.job, devices)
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
def _tpu_strategy(tpu: str, num_shards: int | None) -> tf.distribute.Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError) as error:
        raise InputError(
            f"Cannot open the TPU {tpu!r}: {str(error).strip().splitlines()[0]}\n"
            "--use_tpu needs a TPU VM."
        ) from None
    strategy = tf.distribute.TPUStrategy(resolver)
    if num_shards not in (None, strategy.num_replicas_in_sync):
        raise InputError(
            f"--num_shards is {num_shards}, but the TPU has {strategy.num_replicas_in_sync}."
        )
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
