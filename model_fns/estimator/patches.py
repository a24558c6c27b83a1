"""What TensorFlow has removed since 2.15 and the `tensorflow-estimator` package still imports."""

import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NoReturn

from seqsmith.data.tensorflow_internals import (
    finish_run_config,
    has_experimental_distribute,
    private_module,
)

_EMBEDDINGS = "TPU embedding columns (embedding_config_spec)"
_CLUSTERS = "a tf.distribute strategy over several machines (TF_CONFIG or experimental_distribute)"


def apply() -> None:
    """Patches TensorFlow, which must happen before `tensorflow_estimator` is imported."""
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

    _stand_in(
        "distribute",
        "estimator_training",
        _CLUSTERS,
        # A RunConfig with any strategy calls the first, and `train_and_evaluate` the second.
        init_run_config=_init_run_config,
        should_run_distribute_coordinator=lambda config: False,
    )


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


def _init_run_config(config: Any, tf_config: Mapping[str, Any]) -> None:
    """Accepts a strategy unless it needs the coordinator that ran a copy on each machine."""
    jobs = tf_config.get("cluster", {})
    # A cluster with a master is of the older kind, which Estimator runs by itself.
    spans_machines = config.train_distribute and jobs and "master" not in jobs
    if spans_machines or has_experimental_distribute(config):
        _refuse(_CLUSTERS)
    finish_run_config(config, tf_config)


def _refuse(feature: str) -> NoReturn:
    raise NotImplementedError(
        f"Estimator needs TensorFlow 2.15 for {feature}: later versions have removed that. "
        "Do without it, or install Seqsmith's estimator extra on Python 3.11."
    )


def _stand_in(package: str, name: str, feature: str, **working: Any) -> None:
    """Supplies a module if it is gone. Members other than `working` fail when they are called."""
    try:
        private_module(f"{package}.{name}")
        return  # An early version after 2.15 still has the real one.
    except ImportError:
        module = ModuleType(f"{private_module(package).__name__}.{name}")

    def member(attribute: str) -> type:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return type(attribute, (), {"__new__": lambda *_, **__: _refuse(feature)})

    vars(module).update(working, __getattr__=member)
    bind(private_module(package), name, module)
