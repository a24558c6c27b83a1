"""Provides whole jobs as functions: train, evaluate, predict and score."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqsmith.pipeline.inference.api import Predictor, evaluate, predict, score
    from seqsmith.pipeline.jobs.loading import load_network, load_task
    from seqsmith.pipeline.training.api import train

__all__ = ["Predictor", "evaluate", "load_network", "load_task", "predict", "score", "train"]
_MODULE_OF = {
    **dict.fromkeys(("Predictor", "evaluate", "predict", "score"), "inference.api"),
    **dict.fromkeys(("load_network", "load_task"), "jobs.loading"),
    "train": "training.api",
}

if "tensorflow" not in sys.modules:
    # On some processors TensorFlow turns its fastest CPU kernels off, unless told before import.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Otherwise ONNX Runtime stores an identifier of the machine, and reports its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    # Each name is imported on first use, since `seqsmith --help` must not wait for TensorFlow.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
