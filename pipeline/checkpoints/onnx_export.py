"""Describes the folder that `export --format onnx` writes, and reads it back."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.tensors import list_checkpoints

MODEL = "model.onnx"
LARGE_WEIGHTS = "model.onnx.data"
"""Holds the weights of a model that is too large for ONNX's single file of 2 GiB."""
RECORD = "export.json"


@dataclass(frozen=True, kw_only=True)
class OnnxExport:
    """An exported model. All but `folder` is stored in export.json.

    Attributes:
        seed: The seed that its graph samples with.
        graph_key: Identifies the settings that are fixed in its graph.
        shapes: The shapes of the original's weights.
        digests: The SHA-256 of the model's files, by name.
    """

    folder: str
    precision: str
    step: int | None
    seed: int
    graph_key: str
    shapes: dict[str, list[int]]
    digests: dict[str, str]

    @classmethod
    def open(cls, folder: str) -> OnnxExport:
        if not storage.is_local(folder):
            raise InputError(f"ONNX Runtime reads local files only. Copy {folder} to this machine.")
        path = os.path.join(folder, RECORD)
        if not storage.exists(path):
            raise InputError(f"{path} is missing. Copy the whole folder, or export it again.")
        try:
            export = cls(folder=folder, **files.read_json_object(path))
            digests = dict(export.digests)
        except (TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error}). Copy or export it again.") from None
        for name, digest in digests.items():
            path = os.path.join(folder, name)
            if not storage.exists(path) or files.remembered_digest(path) != digest:
                raise InputError(f"{path} is missing or has changed. Copy or export it again.")
        return export

    @property
    def path(self) -> str:
        return os.path.join(self.folder, MODEL)

    def write_record(self) -> None:
        record = {key: x for key, x in dataclasses.asdict(self).items() if key != "folder"}
        files.write_json(os.path.join(self.folder, RECORD), record)

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yields the graph's initializers by name. The weights are among them."""
        import onnx

        for _, graph in nested_graphs(onnx.load(self.path).graph):
            for tensor in graph.initializer:
                yield tensor.name, onnx.numpy_helper.to_array(tensor)


def nested_graphs(graph: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """Yields an ONNX graph and the body of each loop in it, after the nodes that lead there."""
    yield path, graph
    for index, node in enumerate(graph.node):
        if node.op_type == "Loop":
            yield from nested_graphs(node.attribute[0].g, (*path, index))


def export_folder(name: str | os.PathLike[str]) -> str | None:
    """Returns the folder, if `name` is an ONNX export or its model.onnx. One file may be lost."""
    path = files.absolute(os.fspath(name))
    folder = os.path.dirname(path) if os.path.basename(path) == MODEL else path
    found = [x for x in (RECORD, MODEL) if storage.exists(os.path.join(folder, x))]
    if len(found) == 1:
        # Someone may keep a file of either name in a model directory or a Hugging Face folder.
        return folder if ModelDir(folder).has_manifest() and not list_checkpoints(folder) else None
    return folder if found else None


def refuse_export(name: str | os.PathLike[str]) -> None:
    """Raises if `name` is an ONNX export, for a command that needs the original."""
    if folder := export_folder(name):
        raise InputError(
            f"{folder} is an ONNX export, which can only be run. Give the checkpoint, model "
            "directory or Hugging Face folder that it was made from."
        )
