"""Creates the variables that a training step reads, with or without LoRA."""

import functools
from collections.abc import Container, Mapping
from typing import Any

import tensorflow as tf

from seqsmith.model_fns.core.lora import is_stored_in_compute_dtype
from seqsmith.model_fns.core.weights import Weight, create_variables
from seqsmith.model_fns.step.recipe import Recipe


def create_training_variables(
    weights: Mapping[str, Weight], recipe: Recipe, *, loaded: Container[str] = ()
) -> dict[str, tf.Variable]:
    """Creates a variable for each weight and adapter. The caller fills those named in `loaded`.

    The weights that LoRA freezes are local variables: no saver sees them, and each session reads
    them from the base checkpoint.
    """
    adaptation, seed = recipe.adaptation, recipe.seed
    if adaptation is None:
        return create_variables(weights, seed=seed, freeze=recipe.optimizer.freeze, loaded=loaded)
    variables = create_variables(adaptation.trained(weights), seed=seed, loaded=loaded)
    for name in sorted(adaptation.frozen):
        shape, dtype = weights[name].shape, frozen_dtype(name, recipe)
        variables[name] = tf.compat.v1.get_variable(
            name,
            shape,
            dtype,
            functools.partial(_stored_value, adaptation.base, name, shape, dtype),
            trainable=False,
            collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES],
            use_resource=True,
        )
    return variables


def frozen_dtype(name: str, recipe: Recipe) -> tf.DType:
    """Returns the type in which to hold a weight that LoRA freezes, so that no step casts it."""
    return tf.as_dtype(recipe.precision if is_stored_in_compute_dtype(name) else "float32")


def _stored_value(
    checkpoint: str, name: str, shape: tuple[int, ...], kind: tf.DType, /, *_: Any, **__: Any
) -> tf.Tensor:
    """Reads a float32 tensor as `kind`, ignoring what else TensorFlow passes to an initializer."""
    with tf.device("/CPU:0"):
        (value,) = tf.raw_ops.RestoreV2(
            prefix=checkpoint, tensor_names=[name], shape_and_slices=[""], dtypes=[tf.float32]
        )
        return tf.cast(tf.ensure_shape(value, shape), kind)
