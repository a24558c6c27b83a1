"""The cache of tokenised data."""

import pathlib

import pytest

from seqsmith.data.examples import encode_cached, encode_in_order
from seqsmith.data.traits import DataTraits, HasDataTraits
from tests.support import POINTS, Line, write_jsonl


class CachedLine(Line, HasDataTraits):
    encoded = 0

    def data_traits(self):
        return DataTraits(cache_key="line")

    def encode(self, row, *, targets):
        self.encoded += 1
        return super().encode(row, targets=targets)


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "deleted": pathlib.Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_made_again(tmp_path, damage):
    task, data = CachedLine(), write_jsonl(tmp_path / "points.jsonl", POINTS)
    expected = list(encode_in_order(task, data, None, "train").records())
    folder = encode_cached(task, data, training=True, root=str(tmp_path)).folder
    for path in sorted(pathlib.Path(folder).iterdir()):
        DAMAGE[damage](path)
        examples = encode_cached(task, data, training=True, root=str(tmp_path))
        assert (examples.count, list(examples.records())) == (len(POINTS), expected), path.name
    task.encoded = 0
    encode_cached(task, data, training=True, root=str(tmp_path))
    assert task.encoded == 0
