"""Prepares TensorFlow for a program, at its first import."""

import tensorflow as tf

from seqsmith.data.tensorflow_internals import private_module
from seqsmith.model_fns.estimator import load_estimator


def prepare(*, version_1: bool) -> None:
    private_module("util.deprecation")._PRINT_DEPRECATION_WARNINGS = False
    load_estimator()
    if version_1:
        tf.compat.v1.disable_v2_behavior()
