"""What Keras 2 has changed since the programs of Estimator's time were written."""

import contextlib
import functools
import importlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf


def keras_module(name: str) -> Any:
    """Imports `keras` or a module under it. Up to TensorFlow 2.15 that name meant Keras 2."""
    package = "tf_keras" if importlib.util.find_spec("tf_keras") else "keras"
    return importlib.import_module(package + name.removeprefix("keras"))


def restore(*, version_1: bool) -> None:
    # Keras swaps the base class of every layer for the second of these when it builds graphs.
    for module in ("base_layer", "base_layer_v1"):
        keras_module(f"keras.src.engine.{module}").Layer.apply = _apply
    if version_1:
        layers = keras_module("keras.src.layers")
        layers.RNN.build = _without_cell_scopes(layers.RNN.build)
    else:
        keras_module("keras.src.optimizers.optimizer").Optimizer.__new__ = _new_optimizer


def _apply(layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    return layer(inputs, *args, **kwargs)


def _without_cell_scopes(build: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """A checkpoint of 1.15 has `lstm/kernel`, which Keras now names `lstm/lstm_cell/kernel`."""

    @functools.wraps(build)
    def build_in_the_layers_scope(layer: Any, input_shape: Any) -> None:
        # Keras opens a scope of the cell's name. One that ends with a slash is entered again.
        scope = tf.get_current_name_scope()
        with contextlib.ExitStack() as stack:
            for cell in [layer.cell, *getattr(layer.cell, "cells", ())]:
                if hasattr(cell, "_name"):
                    stack.enter_context(_named(cell, scope))
            build(layer, input_shape)

    return build_in_the_layers_scope


@contextlib.contextmanager
def _named(cell: Any, scope: str) -> Iterator[None]:
    name, cell._name = cell._name, scope and f"{scope}/"
    try:
        yield
    finally:
        cell._name = name


def _new_optimizer(cls: type, *args: Any, **kwargs: Any) -> Any:
    """Gives a `model_fn` the optimizer that had this name up to 2.10, which Estimator supports."""
    legacy = getattr(tf.keras.optimizers.legacy, cls.__name__, None)
    is_built_in = cls is getattr(tf.keras.optimizers, cls.__name__, None)
    if legacy and is_built_in and not tf.compat.v1.executing_eagerly_outside_functions():
        # An argument that only the later class takes shows that the program means that one.
        with contextlib.suppress(TypeError):
            return legacy(*args, **kwargs)
    return object.__new__(cls)
