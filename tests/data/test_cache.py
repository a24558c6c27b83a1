"""The cache of tokenised data."""

import pathlib

import pytest

from seqsmith.data.examples import encode_cached, encode_in_order, log_summary
from seqsmith.data.traits import DataTraits, HasDataTraits, WrittenText
from seqsmith.data.vocabulary import VocabConfig, Vocabulary, build_vocabulary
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


def test_characters_that_cannot_be_written_are_named_even_from_the_cache(tmp_path, caplog):
    config = VocabConfig(layout="plain")
    vocabulary = Vocabulary(build_vocabulary(["a cat sat on a mat"], config), config)

    class Writing(CachedLine):
        def data_traits(self):
            written = WrittenText(lambda row: row["text"], vocabulary)
            return DataTraits(cache_key="writing", written_text=written)

    task = Writing()
    data = write_jsonl(tmp_path / "rows.jsonl", [POINTS[0] | {"text": "a {cat\nsat"}])
    for _ in range(2):
        log_summary(encode_cached(task, data, training=True, root=str(tmp_path)), data)
    assert task.encoded == 1
    assert caplog.text.count("lacks: '{', a line break. The model can never write them") == 2
