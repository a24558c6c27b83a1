"""TensorFlow 1.15's names that `tf.compat.v1` lacks, and what each of them is today.

This file imports nothing, so that it can be read without starting TensorFlow.
"""

_OURS = "seqsmith.pipeline.programs.contrib"
_PRIVATE = "tensorflow.python"
_ESTIMATOR = "tensorflow_estimator.python.estimator"


def _from(package: str, source: str, names: str) -> dict[str, str]:
    """Returns entries for names that kept their last part. `source` ends with `.` or `:`."""
    return {f"{package}.{name}": source + name for name in names.split()}


def _modules(package: str, source: str, names: str) -> dict[str, str]:
    return {f"{package}.{name}": f"{source}.{name}:" for name in names.split()}


_TPU = {
    **_from(
        "contrib.tpu",
        "estimator.tpu.",
        "InputPipelineConfig RunConfig TPUConfig TPUEstimator TPUEstimatorSpec",
    ),
    **_from(
        "contrib.tpu",
        "tpu.",
        """CrossShardOptimizer batch_parallel bfloat16_scope core cross_replica_sum
        initialize_system outside_compilation replicate rewrite shard shutdown_system""",
    ),
    **_from("contrib.tpu", "tpu.experimental.", "DeviceAssignment Topology"),
    **_from("contrib.tpu", f"{_PRIVATE}.tpu.device_assignment:", "device_assignment"),
    **_from("contrib.tpu", f"{_PRIVATE}.tpu.tpu_feed:", "InfeedQueue"),
    **_from("contrib.tpu", f"{_PRIVATE}.tpu.training_loop:", "repeat while_loop"),
    **_from(
        "contrib.tpu",
        f"{_PRIVATE}.tpu.ops.tpu_ops:",
        """infeed_dequeue infeed_dequeue_tuple infeed_enqueue infeed_enqueue_tuple
        outfeed_dequeue outfeed_dequeue_tuple outfeed_enqueue outfeed_enqueue_tuple""",
    ),
    **_modules("contrib.tpu.python.ops", f"{_PRIVATE}.tpu.ops", "tpu_ops"),
    **_modules(
        "contrib.tpu.python.tpu",
        f"{_PRIVATE}.tpu",
        """bfloat16 datasets device_assignment topology tpu tpu_feed tpu_function tpu_optimizer
        tpu_sharding tpu_system_metadata training_loop""",
    ),
    **_modules(
        "contrib.tpu.python.tpu",
        f"{_ESTIMATOR}.tpu",
        "error_handling tpu_config tpu_context tpu_estimator util",
    ),
    "contrib.cluster_resolver": "distribute.cluster_resolver",
    "contrib.cluster_resolver.UnionClusterResolver": "distribute.cluster_resolver.UnionResolver",
    "contrib.cluster_resolver.python.training.tpu_cluster_resolver": "distribute.cluster_resolver",
}

_DATA = {
    "contrib.data": "data.experimental",
    **_from(
        "contrib.data",
        f"{_OURS}.data:",
        "batch_and_drop_remainder padded_batch_and_drop_remainder sloppy_interleave",
    ),
}

_SUMMARY = {
    **_from(
        "contrib.summary",
        f"{_PRIVATE}.ops.summary_ops_v2:",
        """SummaryWriter always_record_summaries audio create_file_writer
        create_summary_file_writer eval_dir generic histogram image import_event initialize
        never_record_summaries record_summaries_every_n_global_steps scalar
        should_record_summaries summary_writer_initializer_op""",
    ),
    "contrib.summary.all_summary_ops": "summary.all_v2_summary_ops",
    "contrib.summary.flush": f"{_PRIVATE}.ops.summary_ops_v2:legacy_raw_flush",
    "contrib.summary.graph": f"{_PRIVATE}.ops.summary_ops_v2:graph_v1",
}

_TRAINING = {
    **_from("contrib.training", f"{_OURS}.hparams:", "HParams parse_values"),
    **_from("contrib.training", "train.", "checkpoints_iterator"),
    "contrib.training.python.training.hparam": f"{_OURS}.hparams:",
}

_LAYERS = {
    **_from(
        "contrib.layers",
        f"{_OURS}.layers:",
        "dropout embed_sequence flatten fully_connected layer_norm linear one_hot_encoding softmax",
    ),
    **_from(
        "contrib.layers",
        f"{_OURS}.initializers:",
        """apply_regularization l1_l2_regularizer l1_regularizer l2_regularizer sum_regularizer
        variance_scaling_initializer xavier_initializer""",
    ),
    "contrib.layers.xavier_initializer_conv2d": f"{_OURS}.initializers:xavier_initializer",
}

MOVED = {**_TPU, **_DATA, **_SUMMARY, **_TRAINING, **_LAYERS}
"""From a name under `tf` to its place under `tf.compat.v1`; or to `module:name` or `module:`."""

REPLACEMENTS = {"contrib.slim": "the package tf-slim, as `import tf_slim as slim`"}
"""What to use for a name that is not provided, and for every name under it."""
