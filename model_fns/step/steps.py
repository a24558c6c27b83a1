"""One shard's training, evaluation and prediction step. Both runtimes run exactly these."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import (
    EXAMPLE_INDEX,
    EXAMPLE_WEIGHT,
    Batch,
    check_batch,
    needed_features,
    segments_of,
)
from seqsmith.data.streams import STREAM_START
from seqsmith.model_fns.core.context import Context, PassOptions, forward_pass
from seqsmith.model_fns.core.measures import Measures
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import CARRIED, create_external_variables
from seqsmith.model_fns.step.carried import CarriedState
from seqsmith.model_fns.step.recipe import Recipe
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.undeclared import refuse_undeclared_variables
from seqsmith.optimizers.clipping import ClippingOptimizer, tensor_norms
from seqsmith.optimizers.config import OptimizerConfig
from seqsmith.optimizers.rule import create_slots, read_step
from seqsmith.optimizers.schedules import learning_rate_at
from seqsmith.optimizers.selector import select_rule

Variables = Mapping[str, tf.Variable]


class StepResult(NamedTuple):
    """Holds an update, the int64 count of the updates before it, and its float32 scalars."""

    update: tf.Operation
    step: tf.Tensor
    scalars: dict[str, tf.Tensor]


def is_finite_step(scalars: Mapping[str, Any]) -> tf.Tensor:
    """Returns whether a step's loss and gradient were finite."""
    return tf.math.is_finite(scalars["loss"]) & tf.math.is_finite(scalars["gradient_norm"])


class Trainer:
    """Updates `variables` so that every split of a global batch gives the same result."""

    def __init__(self, task: Task, variables: Variables, step: tf.Variable, recipe: Recipe) -> None:
        self._task = task
        self._traits = traits = step_traits_of(task)
        self._variables = variables
        adaptation, weights = recipe.adaptation, task.weights()
        self._weight_names = list(adaptation.trained(weights) if adaptation else weights)
        self._trainable = [name for name in self._weight_names if variables[name].trainable]
        limits = {k: x for k, x in traits.weight_limits.items() if k in self._weight_names}
        self._step = step
        self._recipe = recipe
        self._optimizer = ClippingOptimizer(
            select_rule(recipe.optimizer, self._learning_rate),
            clip_norm=recipe.optimizer.clip_norm,
            clip_value=recipe.optimizer.clip_value,
            drop_non_finite=True,
            limits=[(variables[name], *bounds) for name, bounds in limits.items()],
        )
        self._rules = dict.fromkeys(self._trainable, self._optimizer)
        if traits.second_optimizer:
            scope, rate = traits.second_optimizer
            adam = select_rule(OptimizerConfig(name="adam"), rate)
            rule = ClippingOptimizer(adam, drop_non_finite=True, advances_step=False)
            self._rules |= {name: rule for name in self._trainable if name.startswith(f"{scope}/")}
        if self._optimizer not in self._rules.values():
            raise InputError("No variable of the model is left to train. Narrow optimizer.freeze.")
        self._slots: dict[str, tf.Variable] = {}
        for name, rule in self._rules.items():
            self._slots |= create_slots(rule, name, variables[name])

    def saved_variables(self) -> dict[str, tf.Variable]:
        """Returns what a checkpoint holds, by name: weights, slots, carried state and the step."""
        carried = [CARRIED + name for name in self._traits.carried_shapes]
        saved = {name: self._variables[name] for name in self._weight_names + carried}
        return saved | {"global_step": self._step} | self._slots

    def _learning_rate(self) -> tf.Tensor:
        recipe = self._recipe
        return learning_rate_at(read_step(self._step), recipe.optimizer, recipe.train_steps)

    def train(self, batch: Batch, shard: Shard) -> StepResult:
        """Makes one update from this shard's part of the global batch."""
        recipe = self._recipe
        batch = _prepare_batch(self._task, batch, targets=True)
        carried = CarriedState(self._variables, batch, shard)
        batch |= carried.previous
        weights, step = _read_weights(self._variables), read_step(self._step)
        rows = shape_of(batch[EXAMPLE_WEIGHT])[0]
        options = PassOptions(
            training=True,
            precision=recipe.precision,
            recompute=recipe.recompute,
            on_tpu=recipe.on_tpu,
            seed=recipe.seed,
            step=step,
            first_row=shard.number * rows,
            adaptation=recipe.adaptation,
        )
        size = recipe.micro_batch_size
        if size is None or (isinstance(rows, int) and size >= rows):
            measures, gradients = self._differentiate(
                weights, batch, options, lambda m: shard.sum(tf.reduce_sum(m.weights, 0))
            )
            sums, state = tf.reduce_sum(measures.by_row(), 0), measures.next_state
        else:
            measures, gradients, sums, state = self._accumulate(weights, batch, options, shard)

        padded = [name for name, feature in self._task.features().items() if feature.padded]
        tokens = sum(
            tf.reduce_sum(tf.cast(tf.not_equal(batch[name], 0), tf.float32))
            for name in self._traits.token_features or padded
        )
        scalars = measures.finish(shard.sum(sums))
        scalars["tokens"] = shard.sum(tf.cast(tokens, tf.float32))
        scalars["learning_rate"] = self._learning_rate()
        norms = tensor_norms([weights[name] for name in self._weight_names])
        scalars["parameter_norm"] = tf.norm(norms)
        # Without this order, a summary could be labelled with the step after the update.
        with tf.control_dependencies([step, *scalars.values(), *carried.store(state)]):
            update = self._apply(gradients, shard)
        return StepResult(update, step, scalars | self._optimizer.norms)

    def _apply(self, gradients: list[tf.Tensor], shard: Shard) -> tf.Operation:
        pairs: dict[ClippingOptimizer, list[Any]] = {self._optimizer: []}
        for gradient, (name, rule) in zip(gradients, self._rules.items(), strict=True):
            pairs.setdefault(rule, []).append((gradient, self._variables[name]))
        # The main optimizer advances the step, which a second one reads, so it comes last.
        update = None
        for rule in reversed(pairs):
            with tf.control_dependencies([] if update is None else [update]):
                update = shard.wrap(rule).apply_gradients(pairs[rule], global_step=self._step)
        return update

    def _differentiate(
        self,
        weights: Mapping[str, tf.Tensor],
        batch: Batch,
        options: PassOptions,
        denominators: Callable[[Measures], tf.Tensor],
    ) -> tuple[Measures, list[tf.Tensor]]:
        """Returns these rows' measures and gradients, each loss divided by its global weight."""
        sources = [weights[name] for name in self._trainable]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            measures = _measure(self._task, weights, batch, options)
            totals = [tf.reduce_sum(measures.totals[i]) for i in measures.losses]
        factors = tf.math.divide_no_nan(measures.coefficients, denominators(measures))
        gradients = tape.gradient(totals, sources, [factors[i] for i in measures.losses])
        if all(gradient is None for gradient in gradients):
            raise InputError("The loss depends on no trainable weight. Check measure() and freeze.")
        return measures, [
            tf.zeros_like(source) if gradient is None else tf.convert_to_tensor(gradient)
            for source, gradient in zip(sources, gradients, strict=True)
        ]

    def _accumulate(
        self, weights: Mapping[str, tf.Tensor], batch: Batch, options: PassOptions, shard: Shard
    ) -> tuple[Measures, list[tf.Tensor], tf.Tensor, dict[str, tf.Tensor]]:
        """Returns the measures, gradients, summed measures and next state, over micro-batches."""
        size = self._recipe.micro_batch_size
        rows = shape_of(batch[EXAMPLE_WEIGHT])[0]
        # Only the denominators of this pass are used, so its network is pruned from the graph.
        whole = _measure(self._task, weights, batch, replace(options, recompute=False))
        denominators = shard.sum(tf.reduce_sum(whole.weights, 0))

        def add(start: tf.Tensor, totals: Any) -> tuple[Any, ...]:
            indices = start + tf.range(size)
            part = {name: tf.gather(x, tf.minimum(indices, rows - 1)) for name, x in batch.items()}
            part[EXAMPLE_WEIGHT] *= tf.cast(indices < rows, tf.float32)
            shifted = replace(options, first_row=options.first_row + start)
            measures, grads = self._differentiate(weights, part, shifted, lambda _: denominators)
            positions = tf.where(indices < rows, indices, -1)
            state = {
                name: tf.math.unsorted_segment_sum(x, positions, rows)
                for name, x in measures.next_state.items()
            }
            added = grads, tf.reduce_sum(measures.by_row(), 0), state
            return start + size, tf.nest.map_structure(
                lambda a, b: tf.ensure_shape(a + b, a.shape), totals, added
            )

        zeros = [tf.zeros_like(weights[name]) for name in self._trainable]
        zero_state = {name: tf.zeros_like(batch[name]) for name in whole.next_state}
        _, (gradients, sums, state) = tf.while_loop(
            lambda start, *_: start < rows,
            add,
            (0, (zeros, tf.zeros([2, len(whole.totals)]), zero_state)),
            parallel_iterations=1,
        )
        return whole, gradients, sums, state


def evaluate_batch(
    task: Task, variables: Variables, batch: Batch, recipe: Recipe, shard: Shard
) -> Measures:
    batch = _prepare_batch(task, batch, targets=True)
    carried = CarriedState(variables, batch, shard)
    # A fixed seed gives all evaluations the same random draws, so that they can be compared.
    options = replace(_inference_options(batch, recipe), seed=0)
    measures = _measure(task, _read_weights(variables), batch | carried.previous, options)
    with tf.control_dependencies(carried.store(measures.next_state)):
        measures.weights = tf.identity(measures.weights)
    return measures


def predict_batch(
    task: Task, variables: Variables, batch: Batch, recipe: Recipe, *, score: bool
) -> dict[str, tf.Tensor]:
    """Returns the task's predictions or, with `score`, its scores of the batch's targets."""
    batch = _prepare_batch(task, batch, targets=score)
    context = Context(_read_weights(variables), _inference_options(batch, recipe))
    with refuse_undeclared_variables():
        outputs = dict((task.score if score else task.predict)(context, batch))
    for name, output in outputs.items():
        if not output.shape[:1].is_compatible_with(batch[EXAMPLE_WEIGHT].shape):
            raise InputError(f"The output {name!r} has the shape {output.shape}: no batch axis.")
    return {k: tf.cast(x, tf.float32) if x.dtype == tf.bfloat16 else x for k, x in outputs.items()}


def require_weights(task: Task) -> None:
    """Refuses a task that declares no weight, and names any variables that it makes instead."""
    if not task.weights():
        measured_directions(task)
        raise InputError("weights() declares no Weight, so the task has nothing to train.")


def measured_directions(task: Task) -> dict[str, bool | None]:
    """Returns `Measures.directions` for an evaluation, without running the network."""
    traits = step_traits_of(task)
    with tf.Graph().as_default():
        stub = tf.compat.v1.placeholder
        weights = {name: stub(tf.float32, weight.shape) for name, weight in task.weights().items()}
        weights |= _read_weights(create_external_variables(traits.external_weights))
        batch = {name: stub(f.dtype, (None, *f.shape)) for name, f in task.features().items()}
        shapes = traits.carried_shapes
        state = {CARRIED + name: stub(tf.float32, (None, *shapes[name])) for name in shapes}
        batch = _prepare_batch(task, batch, targets=True) | state
        return _measure(task, weights, batch, PassOptions()).directions()


def _prepare_batch(task: Task, batch: Batch, *, targets: bool) -> dict[str, tf.Tensor]:
    """Checks a batch, and returns its features, row weights, and any indices and segment ids."""
    features = needed_features(task, targets=targets)
    given = check_batch(batch, features)
    known = [*features, *map(segments_of, features), EXAMPLE_INDEX, STREAM_START]
    checked = {name: given[name] for name in known if name in given}
    ones = tf.ones(shape_of(checked[next(iter(features))])[:1])
    return checked | {EXAMPLE_WEIGHT: ones * tf.cast(given.get(EXAMPLE_WEIGHT, 1), tf.float32)}


def _read_weights(variables: Variables) -> dict[str, tf.Tensor]:
    return {k: tf.convert_to_tensor(x) for k, x in variables.items() if not k.startswith(CARRIED)}


def _inference_options(batch: Batch, recipe: Recipe) -> PassOptions:
    first_row = batch[EXAMPLE_INDEX][0] if EXAMPLE_INDEX in batch else 0
    return PassOptions(
        precision=recipe.eval_precision,
        on_tpu=recipe.on_tpu,
        converted_to=recipe.converted_to,
        seed=recipe.seed,
        first_row=first_row,
    )


def _measure(
    task: Task, weights: Mapping[str, tf.Tensor], batch: Batch, options: PassOptions
) -> Measures:
    context = Context(weights, options)
    with refuse_undeclared_variables():
        means = task.measure(context, batch)
    recorded = forward_pass(context)
    state = {
        CARRIED + k: tf.stop_gradient(tf.cast(x, tf.float32)) for k, x in recorded.carried.items()
    }
    return Measures({**means, **recorded.tags}, batch[EXAMPLE_WEIGHT], state)
