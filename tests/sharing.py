"""`--share`: dividing the suite between the two TensorFlow lines, so that CI runs it about once."""

from seqsmith.model_fns.factory import has_estimator

ON_BOTH = ("docs", "optimizers", "package", "promises", "tpu_check")
ON_THE_NEWEST = (
    *("bigbird", "damaged_files", "data_check", "decoding", "equivalence", "labelling"),
    *("language_models", "launch_gcloud", "launch_jobs", "launch_staging", "manual", "memory"),
    *("model", "packing", "pretraining", "report", "rewards", "settings", "streams"),
)


def is_ours(item):
    """A test's runtime decides, if it is a parameter; else its file, by default for 2.15."""
    name, case = item.path.stem.removeprefix("test_"), item.name.partition("[")[2]
    if item.get_closest_marker("exhaustive"):
        return False
    if name in ON_BOTH or item.get_closest_marker("skipif") or "estimator" in case:
        return True
    return has_estimator() != ("distribute" in case or name in ON_THE_NEWEST)
