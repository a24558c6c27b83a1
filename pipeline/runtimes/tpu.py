"""Connects to a TPU, asks it for its devices, and says why if there is none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.pipeline.config.sections import RuntimeConfig

_ANSWER_MILLISECONDS = 5 * 60 * 1000
_TPU_BUILD = "tensorflow-tpu"
_PLAIN_BUILDS = {"tensorflow", "tensorflow-cpu"}


class Layout(NamedTuple):
    """Says whether a TPU has several hosts. If it has one, `devices` counts that host's."""

    is_pod: bool
    devices: int = 0


def address(config: RuntimeConfig) -> str:
    """Returns the TPU's address or name. That of this machine's own is "local"."""
    return config.master or config.tpu or "local"


def find_layout(tpu: str) -> Layout:
    """Asks the TPU without initialising it, so that either runtime can open it afterwards."""
    with _explaining_failure(tpu):
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu)
        if sum(map(len, resolver.cluster_spec().as_dict().values())) > 1:
            return Layout(is_pod=True)
        # TensorFlow's own query would try again for a day if the TPU did not answer.
        config = tf.compat.v1.ConfigProto(operation_timeout_in_ms=_ANSWER_MILLISECONDS)
        with tf.compat.v1.Session(resolver.master(), tf.Graph(), config) as session:
            listed = [tf.DeviceSpec.from_string(device.name) for device in session.list_devices()]
    tasks = [device.task for device in listed if device.device_type == "TPU"]
    if not tasks:
        raise _cannot_open(tpu, "TensorFlow lists no TPU device.")
    return Layout(is_pod=True) if len(set(tasks)) > 1 else Layout(False, len(tasks))


def open_strategy(tpu: str) -> tf.distribute.Strategy:
    """Initialises the TPU, which erases its memory, and returns a strategy over all its devices."""
    with _explaining_failure(tpu):
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver)


def require_shards(num_shards: int | None, devices: int) -> None:
    if num_shards not in (None, devices):
        raise InputError(f"--num_shards is {num_shards}, but the TPU has {devices}. Leave it out.")


@contextlib.contextmanager
def _explaining_failure(tpu: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise _cannot_open(tpu, reason) from error


def _cannot_open(tpu: str, reason: str) -> InputError:
    # The error is one line, because a job's status shows the log's last error line as the cause.
    advice = _advise_on_build() if tpu == "local" else "Check its name, and that it is READY."
    return InputError(f"Cannot open the TPU {tpu!r}: {reason.rstrip('.')}. {advice}")


def _advise_on_build() -> str:
    """Says whether the installed TensorFlow may be why this machine's own TPU is not found."""
    import importlib.metadata  # Slow to import, and only this advice needs it.

    providers = importlib.metadata.packages_distributions().get("tensorflow", [])
    builds = {name.lower().replace("_", "-") for name in providers}
    plain = " ".join(sorted(builds & _PLAIN_BUILDS))
    if _TPU_BUILD not in builds:
        return (
            "--use_tpu needs a TPU VM, and a TensorFlow that was built for it. pip's tensorflow "
            f"has no TPU kernels: if it was installed, replace it with {_TPU_BUILD}, as "
            "docs/tpu-software.md describes."
        )
    if plain:
        version = importlib.metadata.version(_TPU_BUILD)
        return (
            f"Both {plain} and {_TPU_BUILD} are installed, and the first, which has no TPU "
            f"kernels, may have replaced the other's files. Run pip uninstall {plain} "
            f"{_TPU_BUILD}, then pip install {_TPU_BUILD}=={version}."
        )
    return (
        "--use_tpu needs a TPU VM whose TPU no other process is using, and the environment "
        "variables in docs/tpu-software.md."
    )
