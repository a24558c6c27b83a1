"""Setting a command's process up before, and just after, TensorFlow is imported."""

import contextlib
import gc
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator

_OLDEST_TENSORFLOW = (2, 15)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return label + record.getMessage()


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stderr)


def show_our_logs() -> None:
    handler = _AboveTheBar()
    handler.setFormatter(_Formatter())
    logger = logging.getLogger("seqsmith")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def import_tensorflow(*, verbose: bool) -> None:
    """Imports it, without its noise unless `verbose`, and exits if it is too old."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if not verbose:
        _import_quietly()
    import tensorflow as tf

    # pip only warns when a later install takes TensorFlow below what we asked for.
    if tuple(map(int, tf.__version__.split(".")[:2])) < _OLDEST_TENSORFLOW:
        sys.exit(f"error: TensorFlow {tf.__version__} is too old: pip install 'tensorflow>=2.15.1'")
    tf.get_logger().setLevel(logging.INFO if verbose else logging.CRITICAL)


def _import_quietly() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    warnings.simplefilter("ignore")
    with _stderr_held_back(), _never_collected(), _hidden("matplotlib"):
        import tensorflow as tf

        tf.config.list_physical_devices()
    for name in ("absl", "matplotlib", "sacrebleu"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def keep_off_the_cloud(arguments: str) -> None:
    """Stops TensorFlow looking for Google's metadata server, unless `arguments` may need it."""
    if "gs://" not in arguments + os.environ.get("TFDS_DATA_DIR", ""):
        os.environ.setdefault("NO_GCE_CHECK", "true")


@contextlib.contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Makes importing a module fail, so that Keras 3 spends no time on an optional one."""
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[module] is None:
            del sys.modules[module]


@contextlib.contextmanager
def _never_collected() -> Iterator[None]:
    """What an import creates lives until the exit, so searching it for garbage only takes time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _stderr_held_back() -> Iterator[None]:
    """TensorFlow's libraries write to the descriptor before any log level applies."""
    sys.stderr.flush()
    real = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(real, 2)
            os.close(real)
