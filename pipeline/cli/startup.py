"""Sets up a command's process: its logging, and its import of TensorFlow."""

import contextlib
import faulthandler
import functools
import gc
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, NoReturn

from seqsmith.pipeline.training import command
from seqsmith.pipeline.training.interruptions import has_abandoned_work

_OLDEST_TENSORFLOW = (2, 15)
_STDERR = 2
_KERAS = "keras.src.optimizers"
_ASKS_FOR_TPU = re.compile(r"--?use_tpu(=(true|t|1))?|(--?set=)?runtime\.use_tpu=true", re.I)


class _ProgressBarHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # There can be no bar to write around until something has imported tqdm.
        write = sys.modules["tqdm"].tqdm.write if "tqdm" in sys.modules else print
        write(label + record.getMessage(), file=sys.stderr)


def show_our_logs() -> None:
    logger = logging.getLogger("seqsmith")
    logger.handlers = [_ProgressBarHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def set_up_tensorflow(*, verbose: bool) -> None:
    """Arranges how TensorFlow is imported, whenever that happens. If it is too old, that exits.

    Its logs are silenced, unless `verbose`. On a TPU its warnings and errors are kept, because the
    machine may be deleted before anyone can run the command again to see them.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Otherwise any command, even one that only copies weights, takes all of a GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    on_tpu = is_for_tpu()
    if on_tpu:
        faulthandler.enable(_STDERR)
    if verbose:
        level = logging.INFO
    elif on_tpu:
        level = logging.WARNING
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")
        _quieten_hub()
    else:
        level = logging.CRITICAL
        _quieten_hub()
        _quieten_libraries()
    if "tensorflow" in sys.modules:
        _after_import(sys.modules["tensorflow"], level)
    else:
        sys.meta_path.insert(0, _TensorFlowFinder(level))


class _TensorFlowFinder:
    """Wraps the import of TensorFlow, which in int8 happens late, from any module, or never."""

    def __init__(self, level: int) -> None:
        self._level = level

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "tensorflow" else None
        if spec and spec.loader:
            spec.loader.exec_module = functools.partial(self._execute, spec.loader.exec_module)
        return spec

    def _execute(self, execute: Callable[[Any], None], tf: Any) -> None:
        if self._level == logging.CRITICAL:
            with _quiet_import():
                execute(tf)
                tf.config.list_physical_devices()
            logging.getLogger("absl").setLevel(logging.CRITICAL)
        else:
            execute(tf)
        _after_import(tf, self._level)


def _after_import(tf: Any, level: int) -> None:
    # pip only warns when a later install downgrades TensorFlow below the required version.
    if tuple(map(int, tf.__version__.split(".")[:2])) < _OLDEST_TENSORFLOW:
        sys.exit(f"error: TensorFlow {tf.__version__} is too old: pip install 'tensorflow>=2.15.1'")
    tf.get_logger().setLevel(level)


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Speeds imports up. What they create lives until the exit, so searching it only takes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


def is_for_tpu() -> bool:
    """Returns whether the command is for a TPU. Its settings cannot be read before the import."""
    words = command.WORDS.get() or ()
    return bool(os.environ.get("TPU_NAME")) or any(map(_ASKS_FOR_TPU.fullmatch, words))


def _quieten_hub() -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def _quieten_libraries() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    warnings.simplefilter("ignore")
    for name in ("matplotlib", "sacrebleu"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


@contextlib.contextmanager
def _quiet_import() -> Iterator[None]:
    # TensorFlow imports Keras if it can, which takes up to a second. None blocks that import, and
    # `tf.keras` still loads on first use.
    sys.modules.setdefault(_KERAS, None)  # type: ignore[arg-type]
    # TensorFlow's libraries write to file descriptor 2 before any log level applies.
    sys.stderr.flush()
    real_stderr = os.dup(_STDERR)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
    try:
        with without_garbage_collection():
            yield
    finally:
        sys.stderr.flush()
        os.dup2(real_stderr, _STDERR)
        os.close(real_stderr)
        if sys.modules[_KERAS] is None:
            del sys.modules[_KERAS]


def skip_cloud_lookup(arguments: str) -> None:
    """Stops TensorFlow looking for Google's metadata server, unless the job may need it."""
    command.skip_cloud_lookup(arguments)


@contextlib.contextmanager
def as_command(words: Sequence[str]) -> Iterator[None]:
    """Lets a run inside the context record the command line that started it."""
    token = command.WORDS.set(list(words))
    try:
        yield
    finally:
        command.WORDS.reset(token)


def drives_pod() -> bool:
    """Returns whether this process is set up to direct a pod, whose own servers hold the chips."""
    return os.environ.get("TPU_LOAD_LIBRARY") == "0"


def leave(status: int) -> NoReturn:
    """Ends the process, even if a step is stuck inside TensorFlow or it is connected to a pod."""
    if not (has_abandoned_work() or drives_pod()):
        sys.exit(status)
    # An orderly exit would destroy what that step still uses, and so could crash or hang.
    # A client of a pod is reported to hang as Python exits.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
