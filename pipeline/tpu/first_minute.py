"""Shows, on a TPU VM and before any training, that TensorFlow can compute on the TPU.

    python -m seqsmith.pipeline.tpu.first_minute DEVICES|pod

Each finding is printed before the next step is tried, so that a crash leaves all that came before.
A pod is reported to serve only the first process that connects to it. So with `pod` this stops
after the imports, and the training process calls `try_devices`.
"""

import importlib
import importlib.metadata
import os
import platform
import sys
import traceback

_DISTRIBUTIONS = (
    "seqsmith",
    "tensorflow",
    "tensorflow-tpu",
    "tf-nightly",
    "libtpu",
    "numpy",
    "protobuf",
)
_VARIABLES = ("TPU_", "TF_", "PJRT_", "NEXT_PLUGGABLE_", "LIBTPU_", "LD_PRELOAD")
_SIZE = 128


def _describe_software() -> None:
    print(f"Python {platform.python_version()} on {platform.platform()}")
    for name in _DISTRIBUTIONS:
        for found in importlib.metadata.distributions(name=name):
            print(f"{name} {found.version} in {found.locate_file('')}")
    for name, value in sorted(os.environ.items()):
        if name.startswith(_VARIABLES):
            print(f"{name}={value}")


def _import_software(*, for_pod: bool) -> None:
    import tensorflow as tf

    print(f"TensorFlow {tf.__version__} is imported from {os.path.dirname(tf.__file__)}")
    print("This host's devices:", *(device.name for device in tf.config.list_physical_devices()))
    if for_pod:
        # Without these, TensorFlow cannot look up a pod, and blames another package.
        importlib.import_module("googleapiclient.discovery")
        importlib.import_module("oauth2client.client")


def _compute(devices: int, pod: str | None) -> None:
    import tensorflow as tf

    from seqsmith.data.errors import InputError
    from seqsmith.pipeline.config.sections import RuntimeConfig
    from seqsmith.pipeline.runtimes.select import find_devices

    config = RuntimeConfig(name="distribute", use_tpu=True, tpu=pod, num_shards=devices)
    strategy = find_devices(config).strategy
    assert strategy is not None
    print("The TPU's devices:", *strategy.extended.worker_devices)

    def sum_over_devices(matrix: tf.Tensor) -> tf.Tensor:
        context = tf.distribute.get_replica_context()
        return context.all_reduce("SUM", tf.reduce_mean(tf.matmul(matrix, matrix)))

    run = tf.function(lambda matrix: strategy.run(sum_over_devices, (matrix,)))
    results = strategy.experimental_local_results(run(tf.ones((_SIZE, _SIZE))))
    totals = [float(result) for result in results]
    if totals != [_SIZE * devices] * devices:
        raise InputError(f"Each of {devices} devices should give {_SIZE * devices}, not {totals}.")
    print(f"A matrix product, summed over {devices} devices, is right.")


def try_devices(devices: int, pod: str | None = None) -> int:
    """Opens the TPU, which stays open, and computes on it. Returns an exit status."""
    from seqsmith.data.errors import InputError

    try:
        _compute(devices, pod)
    except InputError as error:
        if error.__cause__:
            traceback.print_exception(error.__cause__)  # The message has only its first line.
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Exception:
        traceback.print_exc()  # The caller ends the process, since Python's own exit could hang.
        return 1
    return 0


def main(devices: str) -> int:
    """Runs the check, and returns its exit status."""
    _describe_software()
    _import_software(for_pod=devices == "pod")
    return 0 if devices == "pod" else try_devices(int(devices))


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # A process that has used a TPU is reported to hang as Python exits.
