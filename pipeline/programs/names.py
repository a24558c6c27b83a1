"""TensorFlow 1.15's names that `tf.compat.v1` lacks, and what each of them is today."""

_TPU = ("InputPipelineConfig", "RunConfig", "TPUConfig", "TPUEstimator", "TPUEstimatorSpec")

MOVED = {
    **{f"contrib.tpu.{name}": f"estimator.tpu.{name}" for name in _TPU},
    "contrib.tpu.CrossShardOptimizer": "tpu.CrossShardOptimizer",
    "contrib.cluster_resolver": "distribute.cluster_resolver",
    "contrib.data": "data.experimental",
}
"""From a name under `tf` to its place under `tf.compat.v1`; or to `module:name` anywhere."""

REPLACEMENTS = {"contrib.slim": "the package tf-slim, as `import tf_slim as slim`"}
"""What to use for a name that is not provided, and for every name under it."""
