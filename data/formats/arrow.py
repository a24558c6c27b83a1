"""Reads Parquet and Arrow files, and the folders that the `datasets` library saves."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from seqsmith.data import storage
from seqsmith.data.errors import InputError
from seqsmith.data.files import read_json_object
from seqsmith.data.formats.binary import import_extra, open_seekable
from seqsmith.data.row import Row

_ROWS_AT_ONCE = 256
_STATE, _INFO, _SPLITS = "state.json", "dataset_info.json", "dataset_dict.json"
_FILE_MAGIC = b"ARROW1"


def read_parquet(path: str) -> Iterator[Row]:
    parquet = import_extra("pyarrow.parquet", "parquet", path)
    with open_seekable(path, "a Parquet file") as file:
        table = parquet.ParquetFile(file, page_checksum_verification=True)
        yield from _rows(table.iter_batches(_ROWS_AT_ONCE), _features(table.schema_arrow), path)


def read_arrow(path: str) -> Iterator[Row]:
    """Reads Arrow's stream format, which `datasets` writes, or its file format (Feather)."""
    ipc = import_extra("pyarrow.ipc", "parquet", path)
    with open_seekable(path, "an Arrow file") as file:
        is_stream = file.read(len(_FILE_MAGIC)) != _FILE_MAGIC
        file.seek(0)
        if is_stream:
            batches = reader = ipc.open_stream(file)
        else:
            reader = ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        features = _features(reader.schema)
        if not features and (info := info_beside(path)):
            features = read_json_object(info).get("features")
        yield from _rows(batches, features, path)


def info_beside(path: str) -> str | None:
    """Returns the path of the file that describes a saved dataset's columns, if there is one."""
    info = os.path.join(os.path.dirname(path), _INFO)
    return info if storage.exists(info) else None


def saved_dataset_files(folder: str) -> list[str] | None:
    """Returns the files of a folder from `save_to_disk` in order, or None for any other path."""
    if not storage.is_folder(folder):
        return None
    if storage.exists(splits_file := os.path.join(folder, _SPLITS)):
        splits = [os.path.join(folder, x) for x in read_json_object(splits_file).get("splits", ())]
        if len(splits) != 1:
            raise InputError(f"{folder} holds {len(splits)} splits. Name one: {', '.join(splits)}.")
        folder = splits[0]
    state_file = os.path.join(folder, _STATE)
    state = read_json_object(state_file) if storage.exists(state_file) else {}
    if "_data_files" not in state:
        return None
    if state.get("_indices_data_files"):
        raise InputError(
            f"{folder} stores a selection of rows apart from the rows, as early versions of "
            "`datasets` did. Load it, and save it again."
        )
    try:
        return [os.path.join(folder, os.path.basename(x["filename"])) for x in state["_data_files"]]
    except (KeyError, TypeError):
        raise InputError(f"{state_file} does not name its files. Save the dataset again.") from None


def _rows(batches: Iterable[Any], features: Any, path: str) -> Iterator[Row]:
    classes = dict(_class_names(features, ""))
    parts = (
        batch.slice(start, _ROWS_AT_ONCE)
        for batch in batches
        for start in range(0, batch.num_rows, _ROWS_AT_ONCE)
    )
    for number, values in enumerate((row for part in parts for row in part.to_pylist()), 1):
        yield Row(values, f"{path}, row {number}", classes=classes)


def _features(schema: Any) -> Any:
    """Returns the description of the columns that `datasets` stores in a schema, or None."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return (described.get("info") or {}).get("features")


def _class_names(feature: Any, path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields the dotted path and the names of each ClassLabel, alone or in a list."""
    if isinstance(feature, list) and feature:
        yield from _class_names(feature[0], path)
    if not isinstance(feature, Mapping):
        return
    if feature.get("_type") == "ClassLabel":
        names = feature.get("names") or range(feature.get("num_classes") or 0)
        yield path, tuple(map(str, names))
    elif isinstance(feature.get("_type"), str):
        yield from _class_names(feature.get("feature"), path)
    else:
        for name, inner in feature.items():
            yield from _class_names(inner, f"{path}.{name}" if path else name)
