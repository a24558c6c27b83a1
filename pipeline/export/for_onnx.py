"""Writes a model as an ONNX file, with its vocabulary and settings."""

import os
import shutil

from seqsmith.data import disk, files, storage
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_export import serving_files
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.onnx_export import LARGE_WEIGHTS, MODEL, RECORD, OnnxExport
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.onnx.cache import graph_key
from seqsmith.pipeline.onnx.quantization import needed_arrays

_LARGEST_FILE = 2**31 - 2**26  # Protobuf's limit, less room for the graph.


def write_folder(model: Model, folder: str) -> int:
    """Writes the export into a local folder, and returns the size of its model in bytes."""
    import onnx

    from seqsmith.pipeline.onnx.tracing import convert_graph

    job = model.job
    assert job.vocabulary is not None
    converted, initializers = convert_graph(job, "predict")
    size = 0
    for name, array in needed_arrays(model, initializers):
        initializers[name].CopyFrom(onnx.numpy_helper.from_array(array, name))
        size += array.nbytes
    with disk.plain_errors(folder):
        path, is_large = os.path.join(folder, MODEL), size > _LARGEST_FILE
        onnx.save(converted, path, save_as_external_data=is_large, location=LARGE_WEIGHTS)
    paths = {name: os.path.join(folder, name) for name in files.list_names(folder)}
    ModelDir(folder).write_manifest(job.manifest(), job.vocabulary.model)
    for name, content in serving_files(job.vocabulary).items():
        files.write_atomically(os.path.join(folder, name), content)
    OnnxExport(
        folder=folder,
        precision=job.config.eval.precision,
        step=model.step,
        seed=job.config.train.seed,
        graph_key=graph_key(job, "predict"),
        shapes={name: list(weight.shape) for name, weight in job.task.weights().items()},
        digests={name: files.digest(path) for name, path in paths.items()},
    ).write_record()
    return sum(map(storage.size, paths.values()))


def publish(folder: str, output: str) -> None:
    """Copies an export from a local folder to `output`, which may be remote."""
    with files.scratch_folder(output) as scratch:
        for name in files.list_names(folder):
            with (
                open(os.path.join(folder, name), "rb") as source,
                storage.open_file(os.path.join(scratch, name), "wb") as copy,
            ):
                shutil.copyfileobj(source, copy)
        files.publish(scratch, output, last=RECORD)
