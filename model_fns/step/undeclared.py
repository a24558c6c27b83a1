"""Refuses variables that a task has not declared, since nothing would train or save them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from seqsmith.data.errors import InputError

_NAMES_SHOWN = 8


@contextlib.contextmanager
def refuse_undeclared_variables() -> Iterator[None]:
    """Raises if the code in the context creates a variable, or reads a trainable one.

    Declared weights reach a task as tensors, so any variable that it touches is its own.
    """
    created: list[str] = []

    def record(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        variable = create(**options)
        created.append(variable.name)
        return variable

    # The tape finds the variables that were made earlier, such as in the task's `__init__`.
    tape = tf.GradientTape()
    try:
        with tf.variable_creator_scope(record), tape:
            yield
    except Exception:
        # TensorFlow itself fails on some such variables, with a message that gives no way out.
        _refuse([*created, *(variable.name for variable in tape.watched_variables())])
        raise
    _refuse([*created, *(variable.name for variable in tape.watched_variables())])


def _refuse(variable_names: list[str]) -> None:
    names = list(dict.fromkeys(name.removesuffix(":0") for name in variable_names))
    if not names:
        return
    shown = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        shown += f" and {len(names) - _NAMES_SHOWN} more"
    raise InputError(
        f"The task has variables of its own, which would be neither trained nor saved: {shown}. "
        "Declare each as a Weight in weights(), and read it with context.weight(). Or keep "
        "tf.Variable, get_variable and layers in a program of your own, and start that with "
        "`seqsmith run`."
    )
