"""Keeps converted models. Only making one needs TensorFlow.

All graphs of a model share a folder, in which each array is a file that ONNX Runtime maps. ONNX
has no checksums, so beside each graph is a record with the digests of the files that it needs.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pathlib
from collections.abc import Iterable

from seqsmith import data, model_fns
from seqsmith.data import disk, files, storage
from seqsmith.data.errors import InputError
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.onnx.methods import Method, require_package
from seqsmith.pipeline.onnx.quantization import needed_arrays

log = logging.getLogger(__name__)

# These change only how rows are read and outputs decoded. A task may find some of them in the data,
# and an export must then still run as it is.
_HOST_SETTINGS = (
    *("data.inputs_column", "data.targets_column", "data.pair_column", "data.prefix", "vocab.file"),
    *("answers.allow_empty", "answers.empty_margin", "answers.max_len"),
)
_LOSS_SETTINGS = ("masking.next_sentence",)
_RECORD = ".json"


def graph_key(job: Job, method: Method) -> str:
    """Returns a digest of all that a method's graph depends on, other than Seqsmith's code."""
    manifest = job.manifest()
    ignored = _HOST_SETTINGS + (_LOSS_SETTINGS if method == "predict" else ())
    settings = {key: x for key, x in manifest.settings.items() if key not in ignored}
    return _digest(
        job.task_name, sorted(settings.items()), manifest.fingerprints, job.recipe().seed
    )


def model_file(model: Model, method: Method) -> str:
    """Returns the path of a method's ONNX model, which it converts if there is none."""
    job = model.job
    key, precision, export = graph_key(job, method), job.config.eval.precision, job.export
    if export and (method, key, precision) == ("predict", export.graph_key, export.precision):
        return export.path
    path = os.path.join(_folder_of(model), f"{method}-{precision}-{key}.onnx")
    if _is_intact(path):
        return path
    if storage.exists(path + _RECORD):
        log.warning("The converted model %s is damaged, so it is made again.", path)
    else:
        log.info("Converting the model for ONNX Runtime. This is done once for these settings.")
    with disk.plain_errors(path):
        _convert(model, method, path)
    return path


def _folder_of(model: Model) -> str:
    if not storage.is_local(root := files.cache_root()):
        raise InputError(
            f"ONNX Runtime cannot read {root}. Set SEQSMITH_CACHE_DIR to a local path."
        )
    return os.path.join(root, "onnx", _digest(model.fingerprint(), _code_digest()))


def _convert(model: Model, method: Method, path: str) -> None:
    require_package("onnx")
    from seqsmith.pipeline.onnx.tracing import convert_graph, external_initializer

    folder = os.path.dirname(path)
    converted, initializers = convert_graph(model.job, method)
    storage.make_folder(folder)
    digests = {}
    for name, array in needed_arrays(model, initializers):
        location = _digest(name)
        digests[location] = _store(os.path.join(folder, location), array.tobytes())
        initializers[name].CopyFrom(external_initializer(name, array, location))
    digests[os.path.basename(path)] = _store(path, converted.SerializeToString())
    files.write_json(path + _RECORD, {"digests": digests, "state": _state(folder, digests)})


def _store(path: str, content: bytes) -> str:
    """Writes a file, unless another graph has left the same one, and returns its digest."""
    digest = hashlib.sha256(content).hexdigest()
    if not (storage.exists(path) and _file_digest(path) == digest):
        files.write_atomically(path, content)
    return digest


def _is_intact(path: str) -> bool:
    """Returns whether a graph and its arrays are as written. Reads them only if they may not be."""
    folder = os.path.dirname(path)
    try:
        record = files.read_json_object(path + _RECORD)
        digests = dict(record["digests"])
        if (state := _state(folder, digests)) == record["state"]:
            return True
        if any(_file_digest(os.path.join(folder, name)) != x for name, x in digests.items()):
            return False
    except (InputError, OSError, KeyError, TypeError, ValueError):
        return False
    # The files were only copied or touched. If the cache is read-only, they are read each time.
    with contextlib.suppress(OSError):
        files.write_json(path + _RECORD, {"digests": digests, "state": state})
    return True


def _state(folder: str, names: Iterable[str]) -> str:
    """Returns a digest that changes when any of these files is written."""
    stats = (os.stat(os.path.join(folder, name)) for name in names)
    return _digest([(x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in stats])


def _file_digest(path: str) -> str:
    # `files.digest` would try to decompress an array that happens to start as gzip does.
    return hashlib.sha256(pathlib.Path(path).read_bytes()).hexdigest()


@functools.cache
def _code_digest() -> str:
    """Identifies the networks and the converter, so that a new release converts afresh."""
    digest = hashlib.sha256()
    for module in (data.__file__, model_fns.__file__, __file__):
        for path in sorted(pathlib.Path(module).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
