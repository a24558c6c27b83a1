"""Encodes a whole data source ahead of time, into files that core ops can read."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import logging
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from seqsmith.data import files, readers, storage
from seqsmith.data.coverage import LackingCharacters
from seqsmith.data.errors import InputError
from seqsmith.data.features import (
    Feature,
    RowEncoder,
    deserialize,
    needed_features,
    segments_of,
    serialize,
)
from seqsmith.data.formats.records import serialized_records
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.packing import pack, packed_features
from seqsmith.data.readers import Data, map_rows, skipped_rows, source_name
from seqsmith.data.row import Row, state_of
from seqsmith.data.spool import Spool
from seqsmith.data.streams import Stream, cut, ordered_steps
from seqsmith.data.traits import Purpose, data_traits_of, row_encoder

log = logging.getLogger(__name__)

# Training shuffles within a shard and among shards, so this bounds memory and the cost of resuming.
SHARD_BYTES = 8 << 20
_MAX_OPEN_SHARDS = 256
_SUMMARY = "summary.json"
_CHECKSUM = "checksum"
# Raise it whenever the same file would give other examples, as after a change to a reader.
_LAYOUT_VERSION = 5


@dataclasses.dataclass(frozen=True)
class Examples:
    """Encoded examples, in the TFRecord files of `folder`, or else in a spool.

    Attributes:
        shard_sizes: Examples in each file.
        digest: Identifies the examples and their order, whatever file they came from.
        rates: What the task counted, such as the fraction of truncated rows.
        made_from: The number of rows in the data, if those were packed, copied or cut up.
        stream: If not None, the examples are the blocks of a corpus, in order and in one file.
        spool: The records, if there is no folder.
        warning: What to tell the user each time that the examples are used, if anything.
    """

    folder: str | None
    features: Mapping[str, Feature]
    shard_sizes: list[int]
    digest: str
    rates: dict[str, float]
    made_from: int | None = None
    stream: Stream | None = None
    spool: Iterable[bytes] = ()
    warning: str = ""

    @property
    def count(self) -> int:
        return sum(self.shard_sizes)

    @property
    def rows(self) -> int:
        return self.made_from or self.count

    def steps(self, batch_size: int) -> int:
        """Returns the number of batches in one ordered pass."""
        if self.stream:
            return ordered_steps(batch_size, self.count, self.stream.parts)
        return math.ceil(self.count / batch_size)

    @property
    def paths(self) -> list[str]:
        shards = range(len(self.shard_sizes))
        return [_shard_path(self.folder, shard) for shard in shards] if self.folder else []

    def records(self) -> Iterator[bytes]:
        yield from self.spool
        for path in self.paths:
            yield from serialized_records(path)

    def arrays(self) -> Iterator[dict[str, np.ndarray]]:
        """Yields each example's values in order, flat and without padding. They are read-only."""
        return (deserialize(record, self.features) for record in self.records())


def scratch_for(*, spooled: bool) -> contextlib.AbstractContextManager[str | None]:
    """Returns a context that gives a temporary folder for examples, or None if `spooled`."""
    if spooled:
        return contextlib.nullcontext()
    return tempfile.TemporaryDirectory(prefix="seqsmith-")


def store_records(records: Iterable[bytes], folder: str | None, shard: int = 0) -> Iterable[bytes]:
    """Writes the records as one shard in `folder`. Without a folder, spools them instead."""
    if folder is None:
        return Spool(records)
    with tf.io.TFRecordWriter(_shard_path(folder, shard)) as writer:
        for record in records:
            writer.write(record)
    return []


def encode_in_order(task: RowEncoder, data: Data, folder: str | None, purpose: Purpose) -> Examples:
    """Encodes every row, into a file in `folder` or into a spool. A bad row raises InputError."""
    features, stream = features_for(task, purpose), _stream(task, purpose)
    traits, encode = data_traits_of(task), row_encoder(task, purpose)
    digest = hashlib.sha256()
    count = rows = 0
    counts: dict[str, np.ndarray] = {}
    written = None if purpose == "predict" else traits.written_text
    lacking = LackingCharacters(written.vocabulary, written=True) if written else None

    def encode_row(row: Row) -> list[Any]:
        """Returns a row's records; or, for a stream, its values before they are cut up."""
        nonlocal rows
        made, state = [], state_of(row)
        for copy in range(traits.copies(row) if purpose == "train" else 1):
            state.copy = copy
            made += [
                values if stream else serialize(values, features, row) for values in encode(row)
            ]
        truncated, _ = state.counts.get(f"{traits.scored_text} truncated", (0, 0))
        if purpose == "score" and truncated:
            flag = "--max_target_len" if traits.scored_text == "targets" else "--max_input_len"
            raise row.error(
                f"only its start would be scored. Raise {flag}, or shorten it. "
                "`seqsmith data check` gives the longest row's length."
            )
        if written and lacking:
            lacking.add(written.read(row))
        rows += 1
        for label, pair in state.counts.items():
            counts[label] = counts.get(label, 0) + np.array(pair)
        return made

    def tally(record: bytes) -> bytes:
        nonlocal count
        digest.update(record)
        count += 1
        return record

    records: Iterator[Any] = itertools.chain.from_iterable(map_rows(encode_row, data))
    if stream:
        whole = Row({}, source_name(data))
        records = (serialize(block, features, whole) for block in cut(records, stream.block))
    held = store_records(map(tally, records), folder)
    if not count:
        raise InputError(f"There {'is no text' if rows else 'are no rows'} in {source_name(data)}.")
    rates = {label: float(part / max(whole, 1)) for label, (part, whole) in counts.items()}
    made_from = rows if stream or rows != count else None
    warning = lacking.advice("targets") if lacking else ""
    return Examples(
        folder, features, [count], digest.hexdigest(), rates, made_from, stream, held, warning
    )


def features_for(task: RowEncoder, purpose: Purpose, *, packed: bool = False) -> dict[str, Feature]:
    """Returns the features of the stored examples: rows, packed rows, or a stream's blocks."""
    features = needed_features(task, targets=purpose != "predict")
    if stream := _stream(task, purpose):
        return {name: Feature(f.dtype, (stream.block,)) for name, f in features.items()}
    return packed_features(features) if packed else features


def _stream(task: RowEncoder, purpose: Purpose) -> Stream | None:
    return data_traits_of(task).stream if purpose in ("train", "evaluate") else None


def encode_cached(
    task: RowEncoder,
    data: Data,
    *,
    training: bool,
    targets: bool = True,
    packed: bool = False,
    root: str | None = None,
) -> Examples:
    """Encodes into the cache, unless the same files were encoded in the same way before.

    For training, the rows are spread over shards, so that each shard is a sample of the whole file.
    """
    root = os.path.join(root or files.cache_root(), "examples")
    ordered_purpose: Purpose = "evaluate" if targets else "predict"
    purpose: Purpose = "train" if training else ordered_purpose
    features, stream = features_for(task, purpose, packed=packed), _stream(task, purpose)
    layout = [_LAYOUT_VERSION, training, repr(features)]
    key = _source_key(task, data, layout)
    if key is None or not _is_intact(os.path.join(root, key)):
        with files.scratch_folder(root) as first, files.scratch_folder(root) as second:
            examples = encode_in_order(task, data, first, purpose)
            if training and not stream:
                examples = _split_into_shards(examples, second)
            if packed:
                examples = _pack(examples)
            assert examples.folder is not None
            kept = ("shard_sizes", "digest", "rates", "made_from", "warning")
            summary = {k: getattr(examples, k) for k in kept}
            files.write_json(os.path.join(examples.folder, _SUMMARY), summary)
            files.write_atomically(
                os.path.join(examples.folder, _CHECKSUM), _checksum(examples.folder)
            )
            key = key or _hash([layout, examples.digest])
            files.publish(examples.folder, os.path.join(root, key), last=_CHECKSUM)
    folder = os.path.join(root, key)
    summary = files.read_json_object(os.path.join(folder, _SUMMARY))
    return Examples(folder, features, **summary, stream=stream)


def _checksum(folder: str) -> str:
    """Returns a hash of a cache entry's summary and of the shards that it lists."""
    summary = files.read_json_object(os.path.join(folder, _SUMMARY))
    shards = range(len(summary.get("shard_sizes", ())))
    return _hash([summary, [files.digest(_shard_path(folder, shard)) for shard in shards]])


def _is_intact(folder: str) -> bool:
    """Returns whether a cache entry is complete, and holds what was written to it."""
    path = os.path.join(folder, _CHECKSUM)
    if not storage.exists(path):
        return False
    with contextlib.suppress(InputError):  # A file is missing, or is no longer JSON.
        if files.read_bytes(path) == _checksum(folder).encode():
            return True
    log.warning("The tokenised data in %s is damaged, so it is made again.", folder)
    return False


def log_summary(examples: Examples, data: Data) -> None:
    rates = [f"{label} {100 * rate:.3g}%" for label, rate in examples.rates.items() if rate]
    rows = f"{examples.rows:,} rows"
    if examples.stream:
        rows += f" cut into {examples.count:,} blocks of {examples.stream.block} tokens"
    elif examples.made_from:
        is_packed = any(segments_of(name) in examples.features for name in examples.features)
        rows += f" {'packed' if is_packed else 'made'} into {examples.count:,}"
    log.info("%s: %s", source_name(data), ", ".join([rows, *rates]))
    if skipped := list(skipped_rows(data).values()):
        log.warning("Skipped %d bad row(s):\n  %s", len(skipped), "\n  ".join(skipped[:5]))
    if examples.warning:
        log.warning("%s", examples.warning)
    if examples.rates.get("targets equal to inputs", 0) > 0.5:
        log.warning("Most targets equal their inputs. Check the two column names.")


def _source_key(task: RowEncoder, data: Data, layout: list[object]) -> str | None:
    """Returns a cache key from the source files, or None if they do not determine the result."""
    paths, task_key = readers.source_files(data), data_traits_of(task).cache_key
    if not paths or task_key is None:
        return None
    digests = [files.digest(path) for path in paths]
    return _hash([layout, task_key, readers.reading_key(data), digests])


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _shard_path(folder: str, shard: int) -> str:
    return os.path.join(folder, f"{shard:05d}.tfrecord")


def _split_into_shards(examples: Examples, folder: str) -> Examples:
    """Splits one file into shards, giving each shard one record per round in a random order."""
    (path,) = examples.paths
    shards = min(math.ceil(storage.size(path) / SHARD_BYTES), examples.count)
    if shards == 1:
        return examples
    sizes = [0] * shards
    for first in range(0, shards, _MAX_OPEN_SHARDS):
        # NumPy promises that this generator's stream never changes, which resuming relies on.
        random = np.random.RandomState(0)
        with contextlib.ExitStack() as stack:
            writers = {
                shard: stack.enter_context(tf.io.TFRecordWriter(_shard_path(folder, shard)))
                for shard in range(first, min(first + _MAX_OPEN_SHARDS, shards))
            }
            for index, record in enumerate(serialized_records(path)):
                if index % shards == 0:
                    order = random.permutation(shards)
                if (shard := order[index % shards]) in writers:
                    writers[shard].write(record)
                    sizes[shard] += 1
    return dataclasses.replace(examples, folder=folder, shard_sizes=sizes)


def _pack(examples: Examples) -> Examples:
    """Packs each shard in place, after a shuffle so that a file's neighbours do not share rows."""
    sizes = []
    for shard, path in enumerate(examples.paths):
        records = list(serialized_records(path))
        order = np.random.RandomState(shard).permutation(len(records))
        rows = list(pack((records[index] for index in order), examples.features))
        store_records(rows, examples.folder, shard)
        sizes.append(len(rows))
    return dataclasses.replace(examples, shard_sizes=sizes, made_from=examples.rows)
