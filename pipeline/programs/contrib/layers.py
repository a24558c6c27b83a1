"""The layers of `tf.contrib.layers`."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from seqsmith.pipeline.programs.contrib.initializers import Regularizer, xavier_initializer

Activation: TypeAlias = Callable[[tf.Tensor], tf.Tensor] | None
Collections: TypeAlias = Sequence[str] | Mapping[str, Sequence[str]] | None

_XAVIER = xavier_initializer()
_ZEROS = tf.compat.v1.zeros_initializer()


def layer_norm(
    inputs: tf.Tensor,
    center: bool = True,
    scale: bool = True,
    activation_fn: Activation = None,
    reuse: Any = None,
    variables_collections: Collections = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: Any = None,
) -> tf.Tensor:
    """Normalizes over all axes from `begin_norm_axis` on, with the variables beta and gamma."""
    inputs = tf.convert_to_tensor(inputs)
    shape = inputs.shape[begin_params_axis:]
    rank = inputs.shape.rank
    if not shape.is_fully_defined() or max(begin_norm_axis, begin_params_axis) >= rank:
        raise ValueError(
            f"layer_norm got the shape {inputs.shape}. It needs an axis {begin_norm_axis}, and "
            f"known sizes from axis {begin_params_axis} on."
        )
    dtype = inputs.dtype.base_dtype
    options = {"shape": shape, "dtype": dtype, "trainable": trainable}
    with tf.compat.v1.variable_scope(scope, "LayerNorm", [inputs], reuse=reuse):
        ones = tf.compat.v1.ones_initializer()
        beta = _variable("beta", _ZEROS, variables_collections, **options) if center else None
        gamma = _variable("gamma", ones, variables_collections, **options) if scale else None
        mean, variance = tf.nn.moments(inputs, list(range(rank))[begin_norm_axis:], keepdims=True)
        epsilon = 1e-3 if dtype == tf.float16 else 1e-12
        outputs = tf.nn.batch_normalization(inputs, mean, variance, beta, gamma, epsilon)
        outputs.set_shape(inputs.shape)
        return _finish(outputs, activation_fn, outputs_collections)


def fully_connected(
    inputs: tf.Tensor,
    num_outputs: int,
    activation_fn: Activation = tf.nn.relu,
    normalizer_fn: Callable[..., tf.Tensor] | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: Any = _XAVIER,
    weights_regularizer: Regularizer | None = None,
    biases_initializer: Any = _ZEROS,
    biases_regularizer: Regularizer | None = None,
    reuse: Any = None,
    variables_collections: Collections = None,
    outputs_collections: Any = None,
    trainable: bool = True,
    scope: Any = None,
) -> tf.Tensor:
    """A dense layer on the last axis. A normalizer takes the place of the biases."""
    inputs = tf.convert_to_tensor(inputs)
    options = {"dtype": inputs.dtype.base_dtype, "trainable": trainable}
    with tf.compat.v1.variable_scope(scope, "fully_connected", [inputs], reuse=reuse):
        weights = _variable(
            "weights",
            weights_initializer,
            variables_collections,
            shape=[inputs.shape[-1], num_outputs],
            regularizer=weights_regularizer,
            **options,
        )
        outputs = tf.tensordot(inputs, weights, [[inputs.shape.rank - 1], [0]])
        if normalizer_fn is not None:
            outputs = normalizer_fn(outputs, **(normalizer_params or {}))
        elif biases_initializer is not None:
            outputs += _variable(
                "biases",
                biases_initializer,
                variables_collections,
                shape=[num_outputs],
                regularizer=biases_regularizer,
                **options,
            )
        return _finish(outputs, activation_fn, outputs_collections)


linear = functools.partial(fully_connected, activation_fn=None)


def embed_sequence(
    ids: tf.Tensor,
    vocab_size: int | None = None,
    embed_dim: int | None = None,
    unique: bool = False,
    initializer: Any = None,
    regularizer: Regularizer | None = None,
    trainable: bool = True,
    scope: Any = None,
    reuse: Any = None,
) -> tf.Tensor:
    """Looks up ids in the variable `embeddings`. The result does not depend on `unique`."""
    with tf.compat.v1.variable_scope(scope, "EmbedSequence", [ids], reuse=reuse):
        shape = [vocab_size, embed_dim] if vocab_size and embed_dim else None
        table = _variable(
            "embeddings", initializer, shape=shape, regularizer=regularizer, trainable=trainable
        )
        return tf.nn.embedding_lookup(table, ids)


def dropout(
    inputs: tf.Tensor,
    keep_prob: Any = 0.5,
    noise_shape: Any = None,
    is_training: Any = True,
    outputs_collections: Any = None,
    scope: Any = None,
    seed: int | None = None,
) -> tf.Tensor:
    def drop() -> tf.Tensor:
        return tf.compat.v1.nn.dropout(inputs, None, noise_shape, seed, rate=1 - keep_prob)

    with tf.compat.v1.variable_scope(scope, "Dropout", [inputs]):
        if tf.is_tensor(is_training):
            outputs = tf.cond(is_training, drop, lambda: tf.identity(inputs))
        else:
            outputs = drop() if is_training else tf.identity(inputs)
        return _finish(outputs, None, outputs_collections)


def flatten(inputs: tf.Tensor, outputs_collections: Any = None, scope: Any = None) -> tf.Tensor:
    with tf.compat.v1.name_scope(scope, "Flatten", [inputs]):
        inputs = tf.convert_to_tensor(inputs)
        rest = inputs.shape[1:]
        width = math.prod(rest.as_list()) if rest.is_fully_defined() else -1
        return _finish(tf.reshape(inputs, [tf.shape(inputs)[0], width]), None, outputs_collections)


def one_hot_encoding(
    labels: tf.Tensor,
    num_classes: int,
    on_value: Any = 1.0,
    off_value: Any = 0.0,
    outputs_collections: Any = None,
    scope: Any = None,
) -> tf.Tensor:
    outputs = tf.one_hot(labels, num_classes, on_value, off_value, name=scope)
    return _finish(outputs, None, outputs_collections)


def softmax(logits: tf.Tensor, scope: Any = None) -> tf.Tensor:
    with tf.compat.v1.variable_scope(scope, "softmax", [logits]):
        return tf.nn.softmax(logits)


def _variable(
    name: str, initializer: Any, collections: Collections = None, **options: Any
) -> tf.Variable:
    """Gets a model variable. `collections` is a list, or holds a list under the variable's name."""
    further = collections.get(name) if isinstance(collections, Mapping) else collections
    keys = tf.compat.v1.GraphKeys
    every = {keys.GLOBAL_VARIABLES, keys.MODEL_VARIABLES, *(further or ())}
    return tf.compat.v1.get_variable(
        name, initializer=initializer, collections=list(every), **options
    )


def _finish(outputs: tf.Tensor, activation: Activation, collections: Any) -> tf.Tensor:
    if activation is not None:
        outputs = activation(outputs)
    if collections:
        tf.compat.v1.add_to_collections(collections, outputs)
    return outputs
