"""The ways of `tf.contrib` to make a training op and to clip its gradients."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

Gradients: TypeAlias = list[tuple[Any, tf.Variable]]

_train = tf.compat.v1.train
_THE_GLOBAL_STEP = object()

OPTIMIZER_CLS_NAMES = {
    "Adagrad": _train.AdagradOptimizer,
    "Adam": _train.AdamOptimizer,
    "Ftrl": _train.FtrlOptimizer,
    "Momentum": functools.partial(_train.MomentumOptimizer, momentum=0.9),
    "RMSProp": _train.RMSPropOptimizer,
    "SGD": _train.GradientDescentOptimizer,
}


def clip_gradient_norms(gradients_to_variables: Gradients, max_norm: float) -> Gradients:
    """Clips each gradient by its own norm."""
    clip = functools.partial(tf.clip_by_norm, clip_norm=max_norm)
    return [(_change(each, clip), variable) for each, variable in gradients_to_variables]


def clip_gradient_norms_fn(max_norm: float) -> Callable[[Gradients], Gradients]:
    return functools.partial(clip_gradient_norms, max_norm=max_norm)


def clip_gradients_by_norm(optimizer: Any, clip_norm: float) -> Any:
    """Returns an optimizer that clips the gradients by their global norm, then applies them."""
    return _ClippingOptimizer(optimizer, clip_norm)


class _ClippingOptimizer(tf.compat.v1.train.Optimizer):
    def __init__(self, optimizer: Any, clip_norm: float) -> None:
        super().__init__(False, f"ClipByNorm{optimizer.get_name()}")
        self._optimizer = optimizer
        self._clip_norm = clip_norm
        self.compute_gradients = optimizer.compute_gradients
        self.get_slot = optimizer.get_slot
        self.get_slot_names = optimizer.get_slot_names
        self.variables = optimizer.variables

    def apply_gradients(self, grads_and_vars: Gradients, *args: Any, **kwargs: Any) -> tf.Operation:
        clipped = _clip_together(grads_and_vars, self._clip_norm)
        return self._optimizer.apply_gradients(clipped, *args, **kwargs)


def create_train_op(
    total_loss: tf.Tensor,
    optimizer: Any,
    global_step: Any = _THE_GLOBAL_STEP,
    update_ops: Iterable[Any] | None = None,
    variables_to_train: Sequence[tf.Variable] | None = None,
    transform_grads_fn: Callable[[Gradients], Gradients] | None = None,
    summarize_gradients: bool = False,
    gate_gradients: int = _train.Optimizer.GATE_OP,
    aggregation_method: Any = None,
    colocate_gradients_with_ops: bool = False,
    check_numerics: bool = True,
) -> tf.Tensor:
    """Returns a tensor that makes one update and gives the loss."""
    if global_step is _THE_GLOBAL_STEP:
        global_step = _train.get_or_create_global_step()
    loss = _after_updates(total_loss, update_ops)
    gradients = optimizer.compute_gradients(
        loss, variables_to_train, gate_gradients, aggregation_method, colocate_gradients_with_ops
    )
    if transform_grads_fn:
        gradients = transform_grads_fn(gradients)
    if summarize_gradients:
        _summarize(gradients, ["gradients", "gradient_norm"])
    update = optimizer.apply_gradients(gradients, global_step)
    if check_numerics:
        loss = tf.debugging.check_numerics(loss, "The loss is infinite or NaN")
    with tf.control_dependencies([update]):
        train_op = tf.identity(loss, "train_op")
    tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TRAIN_OP, train_op)
    return train_op


def optimize_loss(
    loss: tf.Tensor,
    global_step: tf.Variable | None,
    learning_rate: Any,
    optimizer: Any,
    gradient_noise_scale: float | None = None,
    gradient_multipliers: Mapping[Any, float] | None = None,
    clip_gradients: Any = None,
    learning_rate_decay_fn: Callable[[tf.Tensor, tf.Variable], tf.Tensor] | None = None,
    update_ops: Iterable[Any] | None = None,
    variables: Sequence[tf.Variable] | None = None,
    name: str | None = None,
    summaries: Sequence[str] | None = None,
    colocate_gradients_with_ops: bool = False,
    increment_global_step: bool = True,
) -> tf.Tensor:
    """Returns a tensor that makes one update and gives the loss.

    `optimizer` is an optimizer, a name in `OPTIMIZER_CLS_NAMES`, or a function of the learning
    rate. `clip_gradients` is a global norm, or a function of the gradients.
    """
    step = _train.get_global_step() if global_step is None else global_step
    if summaries is None:
        summaries = ["loss", "learning_rate", "global_gradient_norm"]
    with tf.compat.v1.variable_scope(name, "OptimizeLoss"):
        loss = _after_updates(loss, update_ops)
        if "loss" in summaries:
            tf.compat.v1.summary.scalar("loss", loss)
        rate = learning_rate
        if isinstance(rate, float):
            rate = tf.compat.v1.get_variable("learning_rate", initializer=rate, trainable=False)
        if rate is not None and learning_rate_decay_fn:
            rate = learning_rate_decay_fn(rate, step)
            if "learning_rate" in summaries:
                tf.compat.v1.summary.scalar("learning_rate", rate)
        optimizer = _make_optimizer(optimizer, rate)

        gradients = optimizer.compute_gradients(
            loss, variables, colocate_gradients_with_ops=colocate_gradients_with_ops
        )
        gradients = _perturb(gradients, gradient_noise_scale, gradient_multipliers or {})
        if {"global_gradient_norm", "gradient_norm"} & set(summaries):
            norm = tf.linalg.global_norm([gradient for gradient, _ in gradients])
            tf.compat.v1.summary.scalar("global_norm/gradient_norm", norm)
        if callable(clip_gradients):
            gradients = clip_gradients(gradients)
        elif clip_gradients is not None:
            gradients = _clip_together(gradients, clip_gradients)
        _summarize(gradients, summaries)

        counter = step if increment_global_step else None
        with tf.control_dependencies([optimizer.apply_gradients(gradients, counter, "train")]):
            return tf.identity(loss)


def _make_optimizer(choice: Any, rate: tf.Tensor | None) -> Any:
    if isinstance(choice, str):
        if choice not in OPTIMIZER_CLS_NAMES or rate is None:
            raise ValueError(
                f"The optimizer is {choice!r} and the learning rate {rate}. Give a learning rate "
                f"and one of {', '.join(OPTIMIZER_CLS_NAMES)}."
            )
        choice = OPTIMIZER_CLS_NAMES[choice]
    if not callable(choice):
        return choice
    return choice() if rate is None else choice(rate)


def _perturb(
    gradients: Gradients, noise_scale: float | None, multipliers: Mapping[Any, float]
) -> Gradients:
    """Adds noise to each gradient, then scales it. A multiplier's key is a variable or its name."""
    by_name = {getattr(key, "name", key): factor for key, factor in multipliers.items()}
    changed = []
    for gradient, variable in gradients:
        if gradient is not None and noise_scale is not None:
            noise = tf.random.truncated_normal(variable.shape, stddev=noise_scale)
            gradient = tf.convert_to_tensor(gradient) + noise
        if variable.name in by_name:
            gradient = _change(gradient, functools.partial(tf.multiply, y=by_name[variable.name]))
        changed.append((gradient, variable))
    return changed


def _change(gradient: Any, function: Callable[[tf.Tensor], tf.Tensor]) -> Any:
    """Applies the function to a gradient's values. A sparse gradient stays sparse."""
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(function(gradient.values), gradient.indices, gradient.dense_shape)
    return None if gradient is None else function(gradient)


def _clip_together(pairs: Gradients, norm: float) -> Gradients:
    gradients, variables = zip(*pairs, strict=True)
    return list(zip(tf.clip_by_global_norm(gradients, norm)[0], variables, strict=True))


def _after_updates(loss: tf.Tensor, update_ops: Iterable[Any] | None) -> tf.Tensor:
    if update_ops is None:
        update_ops = tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.UPDATE_OPS)
    with tf.control_dependencies(list(update_ops)):
        return tf.identity(loss)


def _summarize(gradients: Gradients, kinds: Sequence[str]) -> None:
    for gradient, variable in gradients:
        values = gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient
        label = variable.name.replace(":", "_")
        if values is not None and "gradients" in kinds:
            tf.compat.v1.summary.histogram(f"gradients/{label}", values)
        if values is not None and "gradient_norm" in kinds:
            tf.compat.v1.summary.scalar(f"gradient_norm/{label}", tf.norm(values))
