"""Reads TFRecord files and TensorFlow Datasets."""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from seqsmith.data import storage
from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.files import stored_path, unpacked_size
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.row import LINE_COLUMNS, Integers, Row

_TFDS_NAME = re.compile(
    r"(?P<name>.+?)-(?P<split>\w+(?:\[[^\]]*\])?)(?:-shard_(?P<shards>\d+))?(?:-take_(?P<take>\d+))?"
)
# PEGASUS's own splits of the datasets that lack some.
_RESPLITS = {
    "billsum": {"train": "train[:90%]", "validation": "train[90%:]"},
    "reddit_tifu": {"train": "train[:80%]", "validation": "train[80%:90%]", "test": "train[90%:]"},
}
_FRAME_BYTES = 16
_NO_SPLIT = re.compile(r"(shard|take)_\d+")


def serialized_records(path: str) -> Iterator[bytes]:
    """Yields each record of a TFRecord file, gzipped or not, in graph or eager mode."""
    with storage.open_file(path, "rb") as file:
        compression = "GZIP" if file.read(3) == b"\x1f\x8b\x08" else ""
    return tf.compat.v1.io.tf_record_iterator(path, tf.io.TFRecordOptions(compression))


def read_tfrecords(path: str) -> Iterator[Row]:
    """Reads `tf.train.Example` records. A feature with one value gives that value, not a list."""
    if not storage.exists(stored_path(path)):
        raise InputError(f"No file matches {path}. Check the path.")
    number, size = 1, 0
    try:
        for record in serialized_records(stored_path(path)):
            size += len(record) + _FRAME_BYTES
            values = {}
            for name, feature in tf.train.Example.FromString(record).features.feature.items():
                kind = feature.WhichOneof("kind")
                items = list(getattr(feature, kind).value) if kind else []
                items = Integers(items) if kind == "int64_list" else items
                values[name] = items[0] if len(items) == 1 else items
            yield Row(values, f"{path}, record {number}")
            number += 1
        # TensorFlow mistakes a cut in a record's header or in a gzip stream for the end.
        if size != unpacked_size(path):
            raise DecodeError
    except (tf.errors.OpError, DecodeError):
        raise InputError(
            f"{path}, record {number}: not a whole tf.train.Example. "
            "The file is cut short, damaged or not a TFRecord."
        ) from None


def _parse_name(name_and_split: str) -> re.Match[str]:
    parts = _TFDS_NAME.fullmatch(name_and_split)
    if parts is None or _NO_SPLIT.fullmatch(parts["split"]):
        raise InputError(f"tfds:{name_and_split} names no split. Write tfds:NAME-train.")
    return parts


def untransformed(name_and_split: str) -> str:
    """Translates PEGASUS's `tfds_transformed:NAME-SPLIT` into what follows `tfds:`."""
    parts = _parse_name(name_and_split)
    name, split = parts["name"], parts["split"]
    rest = name_and_split[parts.end("split") :]
    if name == "common_crawl":
        if split in ("validation", "test"):
            warn_once("PEGASUS gives common_crawl's validation and test splits the same rows.")
            split = "validation[50%:]"
        return f"c4/en-{split}{rest}"
    if (splits := _RESPLITS.get(name.partition("/")[0])) is None:
        raise InputError(
            f"tfds_transformed: knows {', '.join(_RESPLITS)} and common_crawl, not {name}. "
            "Write the split yourself, as in tfds:NAME-train[:90%]."
        )
    return f"{name}-{splits.get(split, split)}{rest}"


def read_tfds(name_and_split: str) -> Iterator[Row]:
    """Reads `NAME[/CONFIG]-SPLIT[-shard_N][-take_N]` from `TFDS_DATA_DIR`, in stored order.

    A dataset's supervised pair of features is also available as `inputs` and `targets`.
    """
    parts, builder = _parse_name(name_and_split), prepared_builder(name_and_split)
    pair = zip(LINE_COLUMNS, builder.info.supervised_keys or (), strict=False)
    aliases = {alias: name for alias, name in pair if isinstance(name, str)}
    try:
        dataset = builder.as_dataset(split=parts["split"], shuffle_files=False)
    except (KeyError, ValueError, AssertionError):
        raise InputError(
            f"tfds:{name_and_split}: no split {parts['split']!r}. "
            f"The dataset has {', '.join(map(str, builder.info.splits))}."
        ) from None
    if parts["shards"]:
        dataset = dataset.shard(max(int(parts["shards"]), 1), 0)
    if parts["take"]:
        dataset = dataset.take(int(parts["take"]))
    classes = dict(_class_names(builder.info.features, ""))
    classes |= {alias: classes[name] for alias, name in aliases.items() if name in classes}
    for number, example in enumerate(dataset.as_numpy_iterator(), 1):
        values = dict(_flatten(example))
        values |= {k: x.tolist() for k in classes if isinstance(x := values.get(k), np.ndarray)}
        named = {alias: values[name] for alias, name in aliases.items() if name in values}
        yield Row(named | values, f"tfds:{name_and_split}, example {number}", classes=classes)


def _class_names(
    feature: Any, path: str, *, listed: bool = False
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yields the path and the names of each ClassLabel.

    A single label's classes are named by their numbers, which is how saved models know them.
    """
    from tensorflow_datasets import features

    if isinstance(feature, features.Sequence):
        yield from _class_names(feature.feature, path, listed=True)
    elif isinstance(feature, features.FeaturesDict):
        for name, inner in feature.items():
            yield from _class_names(inner, f"{path}/{name}" if path else name, listed=listed)
    elif isinstance(feature, features.ClassLabel) and feature.num_classes:
        yield path, tuple(map(str, feature.names if listed else range(feature.num_classes)))


def prepared_builder(name_and_split: str) -> Any:
    import tensorflow_datasets as tfds  # Slow to import, and most runs do not need it.

    name = _parse_name(name_and_split)["name"]
    # TFDS would otherwise ask its public bucket about every dataset, local ones included.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    try:
        builder = tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR"))
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise InputError(
            f"TFDS cannot find {name!r}: {str(error).splitlines()[0]} "
            "Check the name, and set TFDS_DATA_DIR to the folder that it was built in."
        ) from None
    if not builder.is_prepared():
        raise InputError(
            f"The TFDS dataset {name!r} is not in {builder.data_dir}. Set TFDS_DATA_DIR, or build "
            f"it in Python: tensorflow_datasets.builder({name!r}).download_and_prepare()"
        )
    return builder


def _flatten(example: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in example.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}/")
        else:
            is_text_list = isinstance(value, np.ndarray) and value.dtype == object
            is_plain = is_text_list or isinstance(value, np.number | np.bool_)
            yield prefix + key, value.tolist() if is_plain else value
