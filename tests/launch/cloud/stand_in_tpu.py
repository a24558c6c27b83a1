"""Makes CPU devices a job's TPU, and a folder its bucket. A .pth file in the job imports this."""

import os
import sys


def _plug_in():
    # TensorFlow would load this library, which here is an empty file.
    if library := os.environ.pop("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", None):
        print("The stand-in TPU was given", library, os.path.exists(library))
    for name in ("NEXT_PLUGGABLE_DEVICE_USE_C_API", "TF_XLA_FLAGS"):
        os.environ.pop(name, None)
    sys.argv[:] = [word.replace("gs://", os.environ["STAND_IN_BUCKETS"]) for word in sys.argv]

    import tensorflow as tf

    count = int(os.environ["STAND_IN_DEVICES"])
    tf.config.set_logical_device_configuration(
        tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * count
    )
    tf.distribute.cluster_resolver.TPUClusterResolver = lambda name: name
    tf.config.experimental_connect_to_cluster = lambda resolver: None
    tf.tpu.experimental.initialize_tpu_system = lambda resolver: None
    tf.distribute.TPUStrategy = lambda resolver: tf.distribute.MirroredStrategy(
        [f"/CPU:{number}" for number in range(count)], tf.distribute.ReductionToOneDevice()
    )


if {"seqsmith.pipeline.tpu.first_minute", "train"} & set(sys.orig_argv):
    _plug_in()
