"""The real Estimator on every supported TensorFlow.

TensorFlow 2.15 is the last version that ships Estimator. On later ones, the `tensorflow-estimator`
package of that release runs once `patches.py` has put back what it needs.
"""

import functools
import importlib
import importlib.util
from types import ModuleType

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.estimator import patches

_API = "tensorflow_estimator.python.estimator.api"
_RELEASE = "2.15."


def has_estimator() -> bool:
    """Returns whether Estimator is installed, without importing or patching anything."""
    if importlib.util.find_spec("tensorflow_estimator") is None:
        return False
    # Upgrading TensorFlow leaves its old Estimator behind, and the patches fit one release only.
    return tf.__version__.startswith(_RELEASE) or _installed_release().startswith(_RELEASE)


def load_estimator() -> ModuleType:
    """Returns the module `tf.compat.v1.estimator`, on any supported version of TensorFlow.

    On a version after 2.15, the first call adapts TensorFlow to it. From then on, the names
    `tf.estimator` and `tf.compat.v1.estimator` work too. Which Keras `tf.keras` is does not change.

    Raises:
        InputError: If Seqsmith's `estimator` extra is not installed.
    """
    if not has_estimator():
        release = _installed_release()
        stale = f", and tensorflow-estimator {release} does not fit it" if release else ""
        raise InputError(
            f"TensorFlow {tf.__version__} comes without Estimator{stale}. In Seqsmith's folder, "
            "run pip install '.[estimator]'; or use --runtime distribute."
        )
    if not hasattr(tf.compat.v1, "estimator"):
        _adapt()
    return tf.compat.v1.estimator


def _installed_release() -> str:
    import importlib.metadata  # Slow to import, and inference in int8 does not need it.

    try:
        return importlib.metadata.version("tensorflow-estimator")
    except importlib.metadata.PackageNotFoundError:
        return ""


@functools.cache
def _adapt() -> None:
    import tensorflow as tf  # The real module, since it gains an attribute.

    patches.apply()
    for parent, version in ((tf, "_v2"), (tf.compat.v2, "_v2"), (tf.compat.v1, "_v1")):
        patches.bind(parent, "estimator", importlib.import_module(f"{_API}.{version}.estimator"))
