"""Keeps converted models. Only making one needs TensorFlow.

All graphs of a model share a folder, in which each array is a file that ONNX Runtime maps.
"""

import functools
import hashlib
import logging
import os
import pathlib

from seqsmith import model_fns
from seqsmith.data import disk, files, storage
from seqsmith.data.errors import InputError
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.onnx.methods import Method
from seqsmith.pipeline.onnx.quantization import needed_arrays

log = logging.getLogger(__name__)

_HOST_SETTINGS = ("data.inputs_column", "data.targets_column", "data.prefix", "vocab.file")


def graph_key(job: Job) -> str:
    """Returns a digest of all that a job's graphs depend on, other than Seqsmith's code."""
    manifest = job.manifest()
    settings = {key: x for key, x in manifest.settings.items() if key not in _HOST_SETTINGS}
    return _digest(
        job.task_name, sorted(settings.items()), manifest.fingerprints, job.recipe().seed
    )


def model_file(model: Model, method: Method) -> str:
    """Returns the path of a method's ONNX model, which it converts if there is none."""
    key, precision, export = graph_key(model.job), model.job.config.eval.precision, model.job.export
    if export and (method, key, precision) == ("predict", export.graph_key, export.precision):
        return export.path
    path = os.path.join(folder_of(model), f"{method}-{precision}-{key}.onnx")
    if not storage.exists(path):
        log.info("Converting the model for ONNX Runtime. This is done once for these settings.")
        with disk.plain_errors(path):
            _convert(model, method, path)
    return path


def folder_of(model: Model) -> str:
    if not storage.is_local(root := files.cache_root()):
        raise InputError(
            f"ONNX Runtime cannot read {root}. Set SEQSMITH_CACHE_DIR to a local path."
        )
    return os.path.join(root, "onnx", _digest(model.fingerprint(), _code_digest()))


def _convert(model: Model, method: Method, path: str) -> None:
    from seqsmith.pipeline.onnx.tracing import convert_graph, external_initializer

    folder = os.path.dirname(path)
    converted, names = convert_graph(model.job, method)
    storage.make_folder(folder)
    for name, array in needed_arrays(model, names):
        location = _digest(name)
        if not storage.exists(os.path.join(folder, location)):
            files.write_atomically(os.path.join(folder, location), array.tobytes())
        converted.graph.initializer.append(external_initializer(name, array, location))
    files.write_atomically(path, converted.SerializeToString())


@functools.cache
def _code_digest() -> str:
    """Identifies the networks and the converter, so that a new release converts afresh."""
    digest = hashlib.sha256()
    for module in (model_fns.__file__, __file__):
        for path in sorted(pathlib.Path(module).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
