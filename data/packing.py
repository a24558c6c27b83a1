"""Packs several examples into one row, so that short examples need little padding."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from seqsmith.data.features import Feature, deserialize, segments_of, to_record

# Enough to fill most rows, and few enough that finding a place takes constant time.
_OPEN_ROWS = 64

Arrays = Mapping[str, np.ndarray]


def packed_features(features: Mapping[str, Feature]) -> dict[str, Feature]:
    return {**features, **{segments_of(name): feature for name, feature in features.items()}}


def pack(records: Iterable[bytes], features: Mapping[str, Feature]) -> Iterator[bytes]:
    """Puts each example, whole, into the first open row with room. All features must be padded."""
    limits = np.array([feature.shape[0] for feature in features.values()])
    rows: list[list[Arrays]] = [[] for _ in range(_OPEN_ROWS)]
    room = np.tile(limits, (_OPEN_ROWS, 1))
    for record in records:
        example = deserialize(record, features)
        lengths = [len(ids) for ids in example.values()]
        fits = (room >= lengths).all(1)
        place = fits.argmax() if fits.any() else (room / limits).sum(1).argmin()
        if not fits[place]:
            yield _join(rows[place])
            rows[place], room[place] = [], limits
        rows[place].append(example)
        room[place] -= lengths
    yield from map(_join, filter(None, rows))


def _join(examples: list[Arrays]) -> bytes:
    arrays, numbers = {}, np.arange(1, len(examples) + 1, dtype=np.int32)
    for name in examples[0]:
        parts = [example[name] for example in examples]
        arrays[name] = np.concatenate(parts)
        arrays[segments_of(name)] = np.repeat(numbers, list(map(len, parts)))
    return to_record(arrays)
