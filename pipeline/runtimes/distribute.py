"""Runs a task's steps under `tf.function` and a `tf.distribute` strategy."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from seqsmith.data.batches import Feed, ordered_batches, training_batches
from seqsmith.data.examples import Examples
from seqsmith.data.features import EXAMPLE_WEIGHT, Batch
from seqsmith.model_fns.core.measures import Measures
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import (
    Weight,
    create_external_variables,
    frozen_names,
    initial_value,
    zero_variable,
)
from seqsmith.model_fns.step.carried import create_carried
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.steps import Trainer, evaluate_batch, is_finite_step, predict_batch
from seqsmith.model_fns.step.summaries import Chunk, Observer, require_finite
from seqsmith.model_fns.step.variables import frozen_dtype
from seqsmith.model_fns.warm_start import WarmStart
from seqsmith.pipeline.checkpoints.tensors import read_tensors
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes.base import Runtime, Start
from seqsmith.pipeline.runtimes.engine import Devices, Engine, rows_of_batch
from seqsmith.pipeline.runtimes.gpu import full_float32
from seqsmith.pipeline.runtimes.grappler import function_options
from seqsmith.pipeline.runtimes.in_flight import batches_in_flight, map_in_flight


class DistributeEngine(Engine):
    """Holds the model's variables, which `DistributeRuntime` shares when it trains."""

    def __init__(self, job: Job, devices: Devices) -> None:
        super().__init__(job, devices)
        assert devices.strategy is not None
        self.strategy = devices.strategy
        self._recipe = job.recipe()
        self._created: dict[str, tf.Variable] = {}
        self._measure_once = _compile(self._measure_batch, job)
        self._predict_once = _compile(self._predict_batch, job)
        self._predict_given = tf.function(self._predict_on_replica, autograph=False)
        self._measures: Measures  # Set while the step is traced.

    @classmethod
    def suits(cls, job: Job, devices: Devices) -> bool:
        return devices.strategy is not None

    def variables_of(self, weights: Mapping[str, Weight]) -> dict[str, tf.Variable]:
        """Returns the float32 variables of these weights, and creates those that are new."""
        frozen = frozen_names(self.job.task.weights(), self._recipe.optimizer.freeze)
        # The variables need no initial values, since every use starts by assigning them.
        with self.strategy.scope():
            for name, weight in weights.items():
                if name not in self._created:
                    zeros = functools.partial(tf.zeros, weight.shape)
                    self._created[name] = tf.Variable(zeros, name not in frozen, name=name)
        return {name: self._created[name] for name in weights}

    @functools.cached_property
    def variables(self) -> dict[str, tf.Variable]:
        return self.variables_of(self.job.task.weights())

    def load(self, model: Model) -> None:
        for name, value in model.weights():
            self.variables[name].assign(value)

    @functools.cached_property
    def external_variables(self) -> dict[str, tf.Variable]:
        """Returns the teacher's variables, if there is a teacher, read from its checkpoint."""
        external = step_traits_of(self.job.task).external_weights
        with self.strategy.scope():
            variables = create_external_variables(external)
        if external:
            by_stored_name = {name: variables[external.scope + name] for name in external.weights}
            _restore(external.checkpoint, by_stored_name)
        return variables

    @functools.cached_property
    def _evaluation_variables(self) -> dict[str, tf.Variable]:
        variables = self.variables | self.external_variables
        with self.strategy.scope():
            return variables | create_carried(self.job.task, self.batch_size, saved=False)

    def measure(self, examples: Examples, advance: Callable[[int], None]) -> dict[str, float]:
        sums = np.zeros([])
        step = functools.partial(self._measure_once, self._evaluation_variables)
        for rows, by_row in self._each_batch(examples, step):
            sums = sums + by_row.numpy().sum(0, np.float64)
            advance(rows)
        return {name: float(x) for name, x in self._measures.finish(tf.constant(sums)).items()}

    def _measure_batch(self, variables: Mapping[str, tf.Variable], batches: Any) -> tf.Tensor:
        def on_replica(batch: Batch) -> tf.Tensor:
            shard = Shard.of_strategy()
            self._measures = evaluate_batch(self.job.task, variables, batch, self._recipe, shard)
            return self._measures.by_row()

        return self.strategy.gather(self.strategy.run(on_replica, (next(batches),)), 0)

    def predict(self, examples: Examples, *, score: bool) -> Iterator[Prediction]:
        has_one_device = self.strategy is tf.distribute.get_strategy()
        count = batches_in_flight(self, examples, score=score) if has_one_device else 1
        if count > 1:
            yield from self._predict_in_flight(examples, count, score=score)
            return
        step = functools.partial(self._predict_once, score=score)
        for rows, outputs in self._each_batch(examples, step):
            yield from rows_of_batch(outputs, rows)

    def _predict_in_flight(
        self, examples: Examples, count: int, *, score: bool
    ) -> Iterator[Prediction]:
        """Reads the batches in this thread, which keeps their order, and runs them in others."""
        batches = ordered_batches(examples, Feed(self.batch_size))
        function = self._predict_given.get_concrete_function(batches.element_spec, score=score)

        def run(batch: Batch) -> list[Prediction]:
            with function_options(self.job.config.runtime):
                outputs = function(batch, score=score)
            return list(rows_of_batch(outputs, np.count_nonzero(batch[EXAMPLE_WEIGHT])))

        for rows in map_in_flight(run, batches, count):
            yield from rows

    def _predict_on_replica(self, batch: Batch, *, score: bool) -> dict[str, tf.Tensor]:
        return predict_batch(self.job.task, self.variables, batch, self._recipe, score=score)

    def _predict_batch(self, batches: Any, *, score: bool) -> dict[str, tf.Tensor]:
        on_replica = functools.partial(self._predict_on_replica, score=score)
        outputs = self.strategy.run(on_replica, (next(batches),))
        return {name: self.strategy.gather(output, 0) for name, output in outputs.items()}

    def _each_batch(
        self, examples: Examples, step: Callable[[Any], Any]
    ) -> Iterator[tuple[int, Any]]:
        """Yields, for each global batch, its number of real rows and what `step` returns."""
        size, runtime = self.batch_size, self.job.config.runtime
        batches = self.batches(size, functools.partial(ordered_batches, examples))
        for number in range(examples.steps(size)):
            with function_options(runtime), full_float32(runtime):
                result = step(batches)
            yield min(size, max(examples.count - number * size, 0)), result

    def batches(self, size: int, dataset: Callable[[Feed], tf.data.Dataset]) -> Any:
        """Returns a distributed iterator over global batches of `size` rows."""

        def for_host(host: tf.distribute.InputContext) -> tf.data.Dataset:
            pipelines = host.num_input_pipelines, host.input_pipeline_id
            static = self.job.config.runtime.use_tpu
            feed = Feed(size, host.num_replicas_in_sync, *pipelines, static=static)
            # If the dataset could end, each fetch would ask every worker whether it had run out.
            return dataset(feed).repeat().apply(tf.data.experimental.assert_cardinality(-1))

        return iter(self.strategy.distribute_datasets_from_function(for_host))


class DistributeRuntime(Runtime):
    name = "distribute"
    writes_summaries = False
    engine: DistributeEngine

    def __init__(self, job: Job, devices: Devices) -> None:
        super().__init__(job, devices)
        self.engine = DistributeEngine(job, devices)
        self._strategy = self.engine.strategy
        self._recipe = job.recipe()
        self._train_once = _compile(self._take_step, job)
        self._train_many = _compile(self._take_steps, job)
        self._collect = tf.function(self._gather_from_workers, autograph=False)
        self._scalar_names: list[str] = []  # Set while the step is traced.

    @functools.cached_property
    def _variables(self) -> dict[str, tf.Variable]:
        """Returns the weights and any adapters. All in float32 are shared with the engine."""
        weights, adaptation = {**self.job.task.weights()}, self.job.adaptation
        if adaptation is None:
            return self.engine.variables
        narrow = {}
        with self._strategy.scope():
            for name in sorted(adaptation.frozen):
                if (dtype := frozen_dtype(name, self._recipe)) != tf.float32:
                    narrow[name] = zero_variable(name, weights.pop(name).shape, dtype)
        return narrow | self.engine.variables_of({**weights, **adaptation.adapters})

    @functools.cached_property
    def _trainer(self) -> Trainer:
        variables = self._variables | self.engine.external_variables
        with self._strategy.scope():
            variables |= create_carried(self.job.task, self.job.config.train.batch_size, saved=True)
            step = tf.Variable(0, trainable=False, name="global_step", dtype=tf.int64)
            return Trainer(self.job.task, variables, step, self._recipe)

    def train(self, examples: Examples, start: Start, until: int, observer: Observer) -> None:
        saved = self._trainer.saved_variables()
        if adaptation := self.job.adaptation:
            # An evaluation leaves merged weights in these variables.
            _restore(adaptation.base, {name: self._variables[name] for name in adaptation.frozen})
        if start.checkpoint:
            _restore(start.checkpoint, saved)
        else:
            self._initialise(start.plan)
        train, runtime = self.job.config.train, self.job.config.runtime
        dataset = functools.partial(
            training_batches,
            examples,
            seed=train.seed,
            step=start.step,
            round_lengths=train.round_lengths,
        )
        batches = self.engine.batches(train.batch_size, dataset)
        done, loop = start.step, runtime.steps_per_loop
        with function_options(runtime), full_float32(runtime):
            while done < until:
                if loop == 1:
                    step, values = self._train_once(batches)
                else:
                    step, values = self._train_many(batches, tf.constant(min(loop, until - done)))
                scalars = dict(zip(self._scalar_names, values.numpy().tolist(), strict=True))
                chunk = Chunk(int(step), scalars, lambda: {k: v.numpy() for k, v in saved.items()})
                require_finite(chunk)
                done = chunk.step + 1
                if observer(chunk):
                    return

    def _initialise(self, plan: WarmStart | None) -> None:
        variables = self._variables
        names = plan.assignment_map if plan else {}
        if plan:
            _restore(plan.checkpoint, {old: variables[new] for old, new in names.items()})
        for name, weight in self.job.saved_weights().items():
            if name not in names.values():
                variables[name].assign(initial_value(weight, self._recipe.seed, name))

    def _take_step(self, batches: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Trains on a batch. Returns the step before the update, and the scalars as one vector."""

        def on_replica(batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
            trained = self._trainer.train(batch, Shard.of_strategy())
            self._scalar_names = list(trained.scalars)
            return trained.step, tf.stack(list(trained.scalars.values()))

        results = self._strategy.run(on_replica, (next(batches),))
        step, values = (self._strategy.experimental_local_results(x)[0] for x in results)
        return step, values

    def _take_steps(self, batches: Any, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes up to `count` steps in one call, and stops at one whose results are not finite."""

        def advance(done: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
            step, values = self._take_step(batches)
            sound = is_finite_step(dict(zip(self._scalar_names, tf.unstack(values), strict=True)))
            return tf.where(sound, done + 1, count), step, values

        scalar = tf.TensorShape([])
        _, step, values = tf.while_loop(
            lambda done, *_: done < count,
            advance,
            (0, tf.constant(0, tf.int64), tf.zeros([0])),
            shape_invariants=(scalar, scalar, tf.TensorShape([None])),
            parallel_iterations=1,
        )
        return step, values

    def agree(self, value: int) -> int:
        if not isinstance(self._strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return value
        return int(self._collect(tf.constant([value])).numpy().max())

    def _gather_from_workers(self, value: tf.Tensor) -> tf.Tensor:
        return self._strategy.gather(self._strategy.run(tf.identity, (value,)), 0)


def _compile(function: Callable[..., Any], job: Job) -> Callable[..., Any]:
    if job.config.runtime.eager:
        return function
    return tf.function(function, autograph=False, reduce_retracing=True)


def _restore(checkpoint: str, variables: Mapping[str, tf.Variable]) -> None:
    for name, value in read_tensors(checkpoint, variables):
        variables[name].assign(value.astype(variables[name].dtype.as_numpy_dtype, copy=False))
