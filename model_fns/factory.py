"""Turns a task into an Estimator `model_fn`. No other module builds a `TPUEstimatorSpec`."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch
from seqsmith.model_fns.core.measures import Measures
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import (
    create_external_variables,
    create_variables,
    zero_variable,
)
from seqsmith.model_fns.estimator import load_estimator
from seqsmith.model_fns.step.carried import create_carried
from seqsmith.model_fns.step.recipe import PRECISIONS, Recipe, require_device
from seqsmith.model_fns.step.recovery import OneSessionHook
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.steps import (
    Trainer,
    evaluate_batch,
    predict_batch,
    require_weights,
)
from seqsmith.model_fns.step.summaries import ChunkHook, Observer, StepSummaries
from seqsmith.model_fns.step.variables import create_training_variables
from seqsmith.model_fns.warm_start import (
    WarmStart,
    plan_warm_start,
    require_resumable,
    require_same_source,
)
from seqsmith.optimizers.config import OptimizerConfig, with_defaults

log = logging.getLogger(__name__)

EXACT_LOSS = "exact_loss"
"""Estimator keeps the name `loss` for its own mean of batch means, which depends on the batches."""


def make_model_fn(
    task: Task,
    *,
    optimizer: OptimizerConfig | None = None,
    train_steps: int | None = None,
    init_checkpoint: str | os.PathLike[str] | None = None,
    rename: Sequence[str] = (),
    new_variables: Sequence[str] = (),
    precision: str = "float32",
    micro_batch_size: int | None = None,
    recompute: bool = False,
    seed: int = 0,
    summary_steps: int = 1,
    include_features: bool = False,
) -> Callable[..., Any]:
    """Returns a `model_fn(features, labels, mode, params, config)` that runs `task`.

    Under a `TPUEstimator` it returns a `TPUEstimatorSpec`, and under a plain `Estimator` an
    `EstimatorSpec`. Targets may come in `features` or in `labels`.

    TRAIN makes one update and advances the global step. EVAL reports the task's metrics and
    `exact_loss`, which unlike Estimator's `loss` does not depend on the batch size. PREDICT runs
    `task.predict`, or `task.score` if `params["score"]` is true. EVAL and PREDICT raise
    `InputError` if there is no checkpoint, rather than run on random weights. TRAIN and PREDICT
    raise `ConnectionError` if Estimator loses a worker, rather than read the same rows again.

    Args:
        optimizer: The update rule and its schedule. The default is Adafactor at a constant 1e-3.
        train_steps: The length of the run, which a schedule that decays to zero needs.
        init_checkpoint: A TensorFlow checkpoint, or its folder, to take the initial weights from.
            A weight that it lacks, or has in another shape, is an error. A run that resumes from
            its own model directory does not read it again.
        rename: Rules `REGEX=>REPLACEMENT`, applied in order to the names in `init_checkpoint`.
        new_variables: Regular expressions for weights to initialise afresh instead of loading.
        precision: The type to compute in, "float32" or "bfloat16". Weights and losses stay float32.
        micro_batch_size: How many rows a shard computes at once. The update stays the same.
        recompute: Whether the backward pass recomputes each `Context.block`, to save memory.
        seed: Determines the initial weights, dropout and the task's other random draws.
        summary_steps: The number of steps between the scalars written for TensorBoard.
        include_features: Whether PREDICT returns its input features too.
    """
    load_estimator()
    require_weights(task)
    if precision not in PRECISIONS:
        raise InputError(f"precision is {precision!r}, but must be float32 or bfloat16.")
    if summary_steps < 1 or (micro_batch_size is not None and micro_batch_size < 1):
        raise InputError("summary_steps and micro_batch_size must be at least 1.")
    source = None if init_checkpoint is None else files.absolute(os.fspath(init_checkpoint))
    optimizer = optimizer or OptimizerConfig()
    recipe = Recipe(
        optimizer=with_defaults(optimizer, train_steps=train_steps, warm_started=bool(source)),
        train_steps=train_steps,
        seed=seed,
        precision=precision,
        eval_precision=precision,
        micro_batch_size=micro_batch_size,
        recompute=recompute,
    )

    def warm_start(model_dir: str) -> WarmStart | None:
        if source is None:
            return None
        if latest := tf.train.latest_checkpoint(model_dir):
            require_same_source(model_dir, source)
            log.warning("Resuming from %s, not starting from %s again.", latest, source)
            return None
        prefix = tf.train.latest_checkpoint(source) or source
        optional = step_traits_of(task).optional_scopes
        plan = plan_warm_start(
            task.weights(), prefix, rename=rename, new=new_variables, optional=optional
        )
        plan.announce(source)
        tf.io.gfile.makedirs(model_dir)
        plan.record(source, model_dir)
        return plan

    return ModelFn(task, recipe, warm_start, summary_steps, include_features).build


@dataclass(frozen=True)
class ModelFn:
    """Provides the `model_fn` as `build`. `warm_start` returns a model directory's plan or None."""

    task: Task
    recipe: Recipe
    warm_start: Callable[[str], WarmStart | None]
    summary_steps: int
    include_features: bool = False
    observer: Observer | None = None

    def build(
        self,
        features: Batch,
        labels: Batch | tf.Tensor | None,
        mode: str,
        params: Mapping[str, Any] | None,
        config: Any = None,
    ) -> Any:
        estimator = load_estimator()
        params = params or {}
        model_dir = config.model_dir if config else None
        batch = self._with_labels(features, labels)
        recipe = replace(self.recipe, on_tpu=bool(params.get("use_tpu")))
        weights = self.task.weights()
        is_training = mode == estimator.ModeKeys.TRAIN
        plan = self.warm_start(model_dir) if is_training and model_dir else None
        if is_training:
            loaded = plan.assignment_map.values() if plan else ()
            variables = create_training_variables(weights, recipe, loaded=loaded)
        else:
            variables = create_variables(
                weights, seed=recipe.seed, freeze=recipe.optimizer.freeze, loaded=weights
            )
        external = None
        if mode == estimator.ModeKeys.PREDICT:
            score = bool(params.get("score"))
            outputs = predict_batch(self.task, variables, batch, recipe, score=score)
            parts: dict[str, Any] = {
                "predictions": {**batch, **outputs} if self.include_features else outputs,
                "prediction_hooks": [OneSessionHook()],
            }
        else:
            require_device(self.task, recipe)
            external = step_traits_of(self.task).external_weights
            variables |= create_external_variables(external)
            shard = Shard.of_tpu_estimator() if recipe.on_tpu else Shard.of_strategy()
            if step_traits_of(self.task).carried_shapes:
                rows = _global_rows(batch, params)
                variables |= create_carried(self.task, rows, saved=is_training)
            if is_training:
                step = tf.compat.v1.train.get_or_create_global_step()
                trainer = Trainer(self.task, variables, step, recipe)
                parts = self._training_parts(trainer, batch, shard, model_dir)
            else:
                parts = _evaluation_parts(
                    evaluate_batch(self.task, variables, batch, recipe, shard)
                )

        def refuse_to_start(*_: Any) -> None:
            # Without a checkpoint, Estimator would log a line and go on with random weights.
            raise InputError(
                f"{model_dir} has no checkpoint. Train first, or pass checkpoint_path."
            )

        def scaffold_fn() -> tf.compat.v1.train.Scaffold:
            if external:
                # Local variables are initialised in every session, on a resume too.
                targets = {name: variables[external.scope + name] for name in external.weights}
                tf.compat.v1.train.init_from_checkpoint(external.checkpoint, targets)
            if plan and plan.assignment_map:
                targets = {stored: variables[name] for stored, name in plan.assignment_map.items()}
                tf.compat.v1.train.init_from_checkpoint(plan.checkpoint, targets)
            if self.observer:
                return _scaffold_for_our_loop(model_dir)
            return tf.compat.v1.train.Scaffold(init_fn=None if is_training else refuse_to_start)

        spec = estimator.tpu.TPUEstimatorSpec(mode, scaffold_fn=scaffold_fn, **parts)
        # Only TPUEstimator passes `use_tpu`, and a plain Estimator refuses its kind of spec.
        return spec if "use_tpu" in params else spec.as_estimator_spec()

    def _with_labels(self, features: Batch, labels: Batch | tf.Tensor | None) -> Batch:
        """Accepts the (features, labels) pairs that many input functions yield."""
        if labels is None or not isinstance(features, Mapping):
            return features
        if isinstance(labels, Mapping):
            return {**features, **labels}
        targets = [name for name, feature in self.task.features().items() if feature.target]
        if len(targets) != 1:
            raise InputError(f"The task has the targets {targets}, so labels must be a dict.")
        return {targets[0]: labels, **features}

    def _training_parts(
        self, trainer: Trainer, batch: Batch, shard: Shard, model_dir: str | None
    ) -> dict[str, Any]:
        result = trainer.train(batch, shard)
        saved = trainer.saved_variables()
        if model_dir:
            require_resumable(model_dir, saved)
        summaries = None
        if model_dir:
            summaries = StepSummaries(
                result, model_dir, every=self.summary_steps, train_steps=self.recipe.train_steps
            )
        hook = ChunkHook(result, saved, self.observer, summaries)
        loss = result.scalars["loss"]
        return {
            # On NaN, Estimator would raise before our hook can name the step.
            "loss": tf.where(tf.math.is_nan(loss), float("inf"), loss),
            "train_op": tf.group(result.update, hook.record),
            "training_hooks": [hook, OneSessionHook()],
            "host_call": summaries.host_call if summaries else None,
        }


def _scaffold_for_our_loop(model_dir: str | None) -> tf.compat.v1.train.Scaffold:
    """Returns a scaffold without the ops that would only delay the first step.

    No other worker initialises the variables, so there is no need to ask whether they are ready.
    The training loop saves, so Estimator's saver has work only if there is a checkpoint to restore.
    """
    v1 = tf.compat.v1
    none_missing = tf.constant([], tf.string)
    is_new = not tf.train.latest_checkpoint(model_dir)
    saver = v1.train.Saver([v1.train.get_global_step()]) if is_new else None
    return v1.train.Scaffold(
        ready_op=none_missing, ready_for_local_init_op=none_missing, saver=saver
    )


def _global_rows(batch: Batch, params: Mapping[str, Any]) -> int:
    rows = next(iter(batch.values())).shape[0]
    if rows is None:
        raise InputError("This task keeps a state for each row: batch with drop_remainder=True.")
    return rows * (params["context"].num_replicas if params.get("use_tpu") else 1)


def _evaluation_parts(measures: Measures) -> dict[str, Any]:
    def metric_fn(by_row: tf.Tensor) -> dict[str, tuple[tf.Tensor, tf.Operation]]:
        sums = zero_variable("evaluation_sums", by_row.shape[1:].as_list(), tf.float64)
        update = sums.assign_add(tf.reduce_sum(tf.cast(by_row, tf.float64), 0), read_value=False)
        results = measures.finish(sums.read_value())
        return {EXACT_LOSS if k == "loss" else k: (value, update) for k, value in results.items()}

    by_row = measures.by_row()
    return {
        "loss": measures.finish(tf.reduce_sum(by_row, 0))["loss"],
        "eval_metrics": (metric_fn, [by_row]),
    }
