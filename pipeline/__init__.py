"""Whole jobs as functions: train, evaluate, predict and score."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqsmith.pipeline.inference import evaluate, predict, score
    from seqsmith.pipeline.loading import load_task
    from seqsmith.pipeline.serving.predictor import Predictor
    from seqsmith.pipeline.training import train

__all__ = ["Predictor", "evaluate", "load_task", "predict", "score", "train"]

if "tensorflow" not in sys.modules:
    # It leaves its fastest CPU kernels off on some processors, and decides when it is imported.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def __getattr__(name: str) -> Any:
    # Imported on first use, since `seqsmith --help` must not wait for TensorFlow.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = {"train": "training", "load_task": "loading", "Predictor": "serving.predictor"}
    module = homes.get(name, "inference")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
