"""Runs a task's steps through `TPUEstimator`, on a CPU as well as on a TPU."""

import concurrent.futures
import contextlib
import gc
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from seqsmith.data.batches import EstimatorInput
from seqsmith.data.examples import Examples
from seqsmith.data.tensorflow_internals import without_recovery, without_sigint_reset
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.estimator import load_estimator
from seqsmith.model_fns.factory import EXACT_LOSS, ModelFn
from seqsmith.model_fns.step.summaries import Observer
from seqsmith.pipeline.checkpoints.tensors import stream_weights
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes.base import Runtime, Start
from seqsmith.pipeline.runtimes.engine import Devices, Engine
from seqsmith.pipeline.runtimes.gpu import full_float32
from seqsmith.pipeline.runtimes.grappler import session_config
from seqsmith.pipeline.runtimes.overrides import SharedOverride

_SHUTDOWN_MODE = "TF_TPU_GRACEFUL_SHUTDOWN_MODE"


@contextlib.contextmanager
def _leave_failures_to_us() -> Iterator[None]:
    """Switches off Estimator's own handling of lost workers and of Ctrl-C.

    After a lost worker it would start the input again, and so repeat rows. On a TPU it would make
    SIGINT kill without a save, or fail in the attempt, since training is not in the main thread.
    """
    with without_recovery(), without_sigint_reset():
        yield


_OUR_FAILURE_HANDLING = SharedOverride(_leave_failures_to_us)


class _AfterEachRun(tf.compat.v1.train.SessionRunHook):
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._action()


class EstimatorEngine(Engine):
    """Builds a new graph for each call, and runs it with `hooks`."""

    hooks: Sequence[tf.compat.v1.train.SessionRunHook] = ()

    @classmethod
    def suits(cls, job: Job, devices: Devices) -> bool:
        return devices.strategy is None

    def load(self, model: Model) -> None:
        self._model = model

    @contextlib.contextmanager
    def _checkpoint(self) -> Iterator[str]:
        """Yields the checkpoint, or a copy with the exact weights and step that Estimator needs."""
        model = self._model
        is_renamed = any(old != new for old, new in model.plan.assignment_map.items())
        if model.step is not None and not (is_renamed or model.adapted):
            yield model.plan.checkpoint
            return
        with tempfile.TemporaryDirectory(prefix="seqsmith-") as scratch:
            copy = os.path.join(scratch, "model.ckpt")
            stream_weights(copy, model.weights(), 0)
            yield copy

    def measure(self, examples: Examples, advance: Callable[[int], None]) -> dict[str, float]:
        input_fn = EstimatorInput(examples, "eval")
        # Estimator writes summaries as it evaluates, and the checkpoint's folder may be read-only.
        with self._checkpoint() as checkpoint, tempfile.TemporaryDirectory() as scratch:
            estimator = self.estimator(self._model_fn(), scratch)
            with self.running():
                results = estimator.evaluate(
                    input_fn,
                    steps=input_fn.steps(self.batch_size),
                    hooks=[*self.hooks, _AfterEachRun(lambda: advance(self.batch_size))],
                    checkpoint_path=checkpoint,
                )
            # Estimator leaves its summary writer open, with a thread and a file, for good.
            tf.compat.v1.summary.FileWriterCache.get(estimator.eval_dir()).close()
        del results["global_step"], results["loss"]
        return {"loss": float(results.pop(EXACT_LOSS)), **{k: float(v) for k, v in results.items()}}

    def predict(self, examples: Examples, *, score: bool) -> Iterator[Prediction]:
        input_fn = EstimatorInput(examples, "infer")
        # Between two rows Estimator leaves its graph as the thread's default, which would break
        # any TensorFlow code of the caller's, and reading TFDS. So it runs in a separate thread.
        with self._checkpoint() as checkpoint, concurrent.futures.ThreadPoolExecutor(1) as thread:
            estimator = self.estimator(self._model_fn(), os.path.dirname(checkpoint), score=score)
            rows = estimator.predict(input_fn, hooks=self.hooks, checkpoint_path=checkpoint)

            def next_row() -> Prediction | None:
                with self.running():
                    return next(rows, None)

            try:
                while (row := thread.submit(next_row).result()) is not None:
                    yield row
            finally:
                # At the interpreter's exit no work is accepted, and none is needed.
                with contextlib.suppress(RuntimeError):
                    thread.submit(rows.close)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds each call of an estimator. It changes settings of the whole process."""
        with _OUR_FAILURE_HANDLING, full_float32(self.job.config.runtime):
            yield

    def _model_fn(self) -> ModelFn:
        return ModelFn(self.job.task, self.job.recipe(), warm_start=lambda _: None, summary_steps=1)

    def estimator(self, model_fn: ModelFn, model_dir: str | None, **params: Any) -> Any:
        tpu, runtime = load_estimator().tpu, self.job.config.runtime
        master = runtime.master
        if runtime.use_tpu and master is None:
            resolver = tf.distribute.cluster_resolver.TPUClusterResolver(runtime.tpu or "local")
            master = resolver.master()
        config = tpu.RunConfig(
            master=master,
            model_dir=model_dir,
            session_config=session_config(runtime),
            # The training loop saves and logs.
            save_checkpoints_secs=None,
            save_checkpoints_steps=None,
            save_summary_steps=0,
            log_step_count_steps=None,
            tpu_config=tpu.TPUConfig(
                iterations_per_loop=runtime.steps_per_loop,
                num_shards=self.devices.replicas,
                per_host_input_for_training=tpu.InputPipelineConfig.PER_HOST_V2,
            ),
        )
        return tpu.TPUEstimator(
            model_fn.build,
            config=config,
            params=params,
            use_tpu=runtime.use_tpu,
            train_batch_size=self.job.config.train.batch_size,
            eval_batch_size=self.batch_size,
            predict_batch_size=self.batch_size,
        )


class EstimatorRuntime(Runtime):
    name = "estimator"
    writes_summaries = True
    engine: EstimatorEngine

    def __init__(self, job: Job, devices: Devices) -> None:
        super().__init__(job, devices)
        self.engine = EstimatorEngine(job, devices)
        self._has_trained = False

    def train(self, examples: Examples, start: Start, until: int, observer: Observer) -> None:
        config = self.job.config.train
        if self._has_trained:
            # Graphs are full of cycles, and Python would let many pile up before it collects them.
            gc.collect()
        self._has_trained = True
        model_fn = ModelFn(
            self.job.task,
            self.job.recipe(),
            warm_start=lambda _: start.plan,
            summary_steps=config.log_steps or 1,
            observer=observer,
        )
        estimator = self.engine.estimator(model_fn, config.model_dir)
        input_fn = EstimatorInput(
            examples, "train", seed=config.seed, round_lengths=config.round_lengths
        )
        with self.engine.running(), _without_shutdown_hook(self.job.config.runtime.use_tpu):
            estimator.train(input_fn, self.engine.hooks, max_steps=until)


@contextlib.contextmanager
def _without_shutdown_hook(on_tpu: bool) -> Iterator[None]:
    """Keeps TPUEstimator from writing a checkpoint of its own when it is preempted."""
    with contextlib.ExitStack() as cleanup:
        if on_tpu and _SHUTDOWN_MODE not in os.environ:
            os.environ[_SHUTDOWN_MODE] = ""
            cleanup.callback(os.environ.pop, _SHUTDOWN_MODE, None)
        yield
