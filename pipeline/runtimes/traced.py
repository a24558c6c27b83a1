"""Runs a model as one traced function, for `Predictor` and for a SavedModel."""

import functools
import itertools
from collections.abc import Callable, Iterator

import tensorflow as tf

from seqsmith.data.examples import Examples
from seqsmith.data.features import EXAMPLE_INDEX, Batch, needed_features, parse
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.step.steps import predict_batch
from seqsmith.model_fns.tasks.wrapper import can_predict
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes.engine import Devices, Engine, rows_of_batch
from seqsmith.pipeline.runtimes.gpu import full_float32
from seqsmith.pipeline.runtimes.grappler import function_options
from seqsmith.pipeline.runtimes.in_flight import batches_in_flight, map_in_flight


class TracedModel:
    """Holds a model's weights as variables, and computes outputs for a batch of any size."""

    def __init__(self, model: Model) -> None:
        self.weights = {name: tf.Variable(x, trainable=False) for name, x in model.weights()}
        self._job = model.job

    def input_specs(self, *, score: bool = False) -> dict[str, tf.TensorSpec]:
        return {
            name: tf.TensorSpec([None, *([None] if f.padded else f.shape)], f.dtype, name)
            for name, f in needed_features(self._job.task, targets=score).items()
        }

    def predict(self, batch: Batch, *, score: bool = False) -> dict[str, tf.Tensor]:
        task, batch = self._job.task, dict(batch)
        for name, feature in needed_features(task, targets=score).items():
            if feature.padded:
                (limit,) = feature.shape
                beyond = tf.math.count_nonzero(batch[name][:, limit:], dtype=tf.int32)
                problem = (
                    f"A row of {name} has more than {limit} ids. Cut it, and keep its last id."
                )
                with tf.control_dependencies([tf.Assert(tf.equal(beyond, 0), [problem])]):
                    batch[name] = batch[name][:, :limit]
        return predict_batch(task, self.weights, batch, self._job.recipe(), score=score)


class TracedEngine(Engine):
    """Runs on one device and builds no input pipeline, so that a small call returns quickly."""

    @classmethod
    def suits(cls, job: Job, devices: Devices) -> bool:
        return devices.is_serving

    def load(self, model: Model) -> None:
        self._model = TracedModel(model)
        self._function = functools.cache(self._trace)
        if can_predict(self.job.task):
            self._function(False)  # So that the first call does not wait for the tracing.

    def _trace(self, score: bool) -> Callable[[Batch], Batch]:
        specs = self._model.input_specs(score=score)
        specs[EXAMPLE_INDEX] = tf.TensorSpec([None], tf.int32)
        function = tf.function(lambda x: self._model.predict(x, score=score), autograph=False)
        return function.get_concrete_function(specs)

    def predict(self, examples: Examples, *, score: bool) -> Iterator[Prediction]:
        records, function = examples.records(), self._function(score)
        runtime = self.job.config.runtime

        def run(numbered: tuple[int, list[bytes]]) -> list[Prediction]:
            start, part = numbered
            batch = parse(tf.constant(part), examples.features, static=False)
            with function_options(runtime), full_float32(runtime):
                outputs = function({**batch, EXAMPLE_INDEX: tf.range(start, start + len(part))})
            return list(rows_of_batch(outputs, len(part)))

        starts = range(0, examples.count, self.batch_size)
        parts = ((start, list(itertools.islice(records, self.batch_size))) for start in starts)
        for rows in map_in_flight(run, parts, batches_in_flight(self, examples, score=score)):
            yield from rows
