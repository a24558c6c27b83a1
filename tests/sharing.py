"""`--share`: dividing the suite between the two TensorFlow lines, so that CI runs it about once."""

import re

from seqsmith.model_fns.factory import has_estimator

ON_BOTH = ("docs", "optimizers", "package", "promises", "tpu_check")
ON_THE_NEWEST = (
    *("bigbird", "damaged_files", "data_check", "decoding", "equivalence", "labelling"),
    *("language_models", "launch_gcloud", "launch_jobs", "launch_staging", "manual", "memory"),
    *("model", "packing", "pretraining", "report", "rewards", "settings", "streams"),
)
# Further combinations of what CI covers, for which it has no time. `make test` runs them.
LEFT_OUT = (
    r"twenty_steps.*\[sgd-(estimator|estimator, 4 micro-batches|2 micro-batches|4 devices)\]",
    r"twenty_steps.*\[adam_weight_decay-(estimator, |4 )",
    r"twenty_steps.*\[adafactor-(estimator\]|estimator, 2|\d micro)",
    r"two_workers_train_like_one\[(adam|sgd)",
    r"dropout_draws.*distribute",
    r"(shrunk_student_resumes|packed_run_resumes|on_another_file_system).*\[distribute",
    r"every_row_counts_once.*\[estimator",
    r"trained_critic.*value",
)


def is_ours(item):
    """A test's runtime decides, if it is a parameter; else its file, by default for 2.15."""
    name, case = item.path.stem.removeprefix("test_"), item.name.partition("[")[2]
    if any(re.search(pattern, item.name) for pattern in LEFT_OUT):
        return False
    if name in ON_BOTH or item.get_closest_marker("skipif") or "estimator" in case:
        return True
    return has_estimator() != ("distribute" in case or name in ON_THE_NEWEST)
