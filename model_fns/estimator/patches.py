"""What TensorFlow has removed since 2.15 and the `tensorflow-estimator` package still imports."""

import os
import sys
from types import ModuleType
from typing import Any, NoReturn

from seqsmith.data.tensorflow_internals import private_module

_EMBEDDINGS = "TPU embedding columns (embedding_config_spec)"


def apply() -> None:
    _register_api_name()

    # Estimator imports these at its top, and uses them only for the features that are named here.
    _stand_in("tpu", "tpu_embedding", _EMBEDDINGS)
    _stand_in("tpu", "tpu_embedding_gradient", _EMBEDDINGS)
    _stand_in(
        "tpu",
        "session_support",
        "a TPU worker's watchdog and graceful shutdown (TF_TPU_WATCHDOG_TIMEOUT and "
        "TF_TPU_GRACEFUL_SHUTDOWN_MODE)",
    )
    # Graceful shutdown is on unless this is empty, and would stop every TPU run at the stand-in.
    os.environ.setdefault("TF_TPU_GRACEFUL_SHUTDOWN_MODE", "")

    coordinator = _stand_in(
        "distribute", "estimator_training", "a tf.distribute strategy in an Estimator's RunConfig"
    )
    # Every `train_and_evaluate` asks this. Only a RunConfig with a strategy could make it true.
    vars(coordinator)["should_run_distribute_coordinator"] = lambda config: False


def bind(parent: ModuleType, name: str, module: ModuleType) -> None:
    """Makes `module` an attribute of `parent`, and importable as `parent.name`."""
    setattr(parent, name, module)
    sys.modules[f"{parent.__name__.replace('._api.v2', '')}.{name}"] = module


def _register_api_name() -> None:
    """Estimator's decorator records each public name under an API that TensorFlow must know."""
    tf_export = private_module("util.tf_export")
    tf_export.ESTIMATOR_API_NAME = "estimator"
    for attributes, suffix in ((tf_export.API_ATTRS, ""), (tf_export.API_ATTRS_V1, "_v1")):
        record = type(attributes[tf_export.TENSORFLOW_API_NAME])
        attributes["estimator"] = record(
            f"_estimator_api_names{suffix}", f"_estimator_api_constants{suffix}"
        )


def _stand_in(package: str, name: str, feature: str) -> ModuleType:
    """Supplies a module if it is gone. Its members can be imported, and fail when called."""
    try:
        private_module(f"{package}.{name}")
        return ModuleType(name)  # An early version after 2.15 still has the real one.
    except ImportError:
        module = ModuleType(f"{private_module(package).__name__}.{name}")

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(
            f"Estimator needs TensorFlow 2.15 for {feature}: later versions have removed that. "
            "Do without it, or install Seqsmith's estimator extra on Python 3.11."
        )

    def member(attribute: str) -> type:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return type(attribute, (), {"__new__": refuse})

    vars(module)["__getattr__"] = member
    bind(private_module(package), name, module)
    return module
