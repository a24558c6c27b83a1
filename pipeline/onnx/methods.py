"""The graphs that a model is converted to, and which models can be converted."""

import importlib.util
from typing import Literal

from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.pipeline.jobs.job import Job

Method = Literal["predict", "score", "measure", "finish"]
"""`measure` gives each row's part of `SUMS`, and `finish` turns those sums into the metrics."""
SUMS = "sums"


def require_convertible(job: Job, fix: str) -> None:
    """Refuses a model that ONNX Runtime cannot run, and ends the message with `fix`."""
    traits, config = step_traits_of(job.task), job.config
    obstacles = {
        f"a task of your own ({job.task_name})": job.built_in is None,
        f"the task {job.task_name}, whose network carries state": traits.carried_shapes,
        "BigBird's block-sparse attention": config.model.is_sparse_at(config.data.max_input_len),
        "a teacher beside its student": traits.external_weights,
    }
    if obstacle := next((name for name, is_met in obstacles.items() if is_met), None):
        raise InputError(f"int8 and ONNX are not available for {obstacle}. {fix}")
    require_package("onnxruntime")
    if not job.export:  # An export may run as it is.
        require_package("onnx")


def require_package(name: str) -> None:
    if not importlib.util.find_spec(name):
        raise InputError(
            f"int8 and ONNX need the package {name}. In Seqsmith's folder, run "
            "pip install '.[onnx]'"
        )
