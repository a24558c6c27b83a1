"""The functions of `tf.contrib.lookup` that call their vocabulary `mapping`."""

from typing import Any

import tensorflow as tf

from seqsmith.data.tensorflow_internals import private_module


def index_table_from_tensor(mapping: Any, *args: Any, **kwargs: Any) -> Any:
    return private_module("ops.lookup_ops").index_table_from_tensor(mapping, *args, **kwargs)


def index_to_string_table_from_tensor(
    mapping: Any, default_value: str = "UNK", name: str | None = None
) -> Any:
    tables = private_module("ops.lookup_ops")
    return tables.index_to_string_table_from_tensor(mapping, default_value, name)


def string_to_index(
    tensor: tf.Tensor, mapping: Any, default_value: int = -1, name: str | None = None
) -> tf.Tensor:
    return index_table_from_tensor(mapping, default_value=default_value, name=name).lookup(tensor)


def index_to_string(
    tensor: tf.Tensor, mapping: Any, default_value: str = "UNK", name: str | None = None
) -> tf.Tensor:
    return index_to_string_table_from_tensor(mapping, default_value, name).lookup(tensor)
