"""Builds the graphs that `TPUEstimator(use_tpu=True)` would run, without a TPU."""

import dataclasses
import tempfile
from types import SimpleNamespace

import tensorflow as tf

from seqsmith.data.examples import Examples
from seqsmith.data.tensorflow_internals import fake_tpu_metadata
from seqsmith.data.traits import data_traits_of
from seqsmith.model_fns.warm_start import WarmStart
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes.base import Start
from seqsmith.pipeline.runtimes.engine import Devices
from seqsmith.pipeline.runtimes.estimator import EstimatorRuntime


class _GraphBuilt(Exception):
    """Stops Estimator once its graph is complete, before it looks for a device."""


class _StopWhenBuilt(tf.compat.v1.train.SessionRunHook):
    def begin(self) -> None:
        raise _GraphBuilt(tf.compat.v1.get_default_graph())


def estimator_graph(job: Job, mode: str, plan: WarmStart | None = None) -> tf.Graph:
    """Returns the graph of "train", "eval" or "predict", for `runtime.num_shards` cores."""
    cores = job.config.runtime.num_shards or 1
    with tempfile.TemporaryDirectory() as scratch, fake_tpu_metadata(_host_metadata(cores)):
        job = job.with_sections(
            train=dataclasses.replace(job.config.train, model_dir=scratch),
            runtime=dataclasses.replace(job.config.runtime, master="local"),
        )
        runtime = EstimatorRuntime(job, Devices(None, cores))
        runtime.engine.hooks = [_StopWhenBuilt()]
        # No session is opened, so these files are never read.
        stream = None if mode == "predict" else data_traits_of(job.task).stream
        sizes = [job.config.train.batch_size]
        examples = Examples(scratch, job.features(mode), sizes, "", {}, stream=stream)
        runtime.engine.load(Model.of_run(job, f"{scratch}/model.ckpt", 0))
        if plan and job.adaptation:
            plan = plan.without(job.adaptation.frozen)
        try:
            if mode == "train":
                runtime.train(examples, Start(0, None, plan), 1, lambda _: False)
            elif mode == "eval":
                runtime.engine.measure(examples, lambda _: None)
            else:
                next(runtime.engine.predict(examples, score=False))
        except _GraphBuilt as built:
            return built.args[0]
    raise AssertionError("Estimator ran without calling its hooks.")


def _host_metadata(cores: int) -> tf.tpu.experimental.TPUSystemMetadata:
    kinds = [("CPU", 0), ("TPU_SYSTEM", 0), *(("TPU", core) for core in range(cores))]
    prefix = "/job:localhost/replica:0/task:0/device"
    devices = [SimpleNamespace(device_type=kind, name=f"{prefix}:{kind}:{n}") for kind, n in kinds]
    return tf.tpu.experimental.TPUSystemMetadata(cores, 1, cores, None, devices)
