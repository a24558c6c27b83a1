"""What stands in for TensorFlow on local files gives what TensorFlow would."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

from seqsmith.data import files, notes, storage
from seqsmith.data.features import to_record
from seqsmith.data.spool import Spool

pytestmark = pytest.mark.every_tensorflow


def test_a_record_has_the_bytes_of_tensorflows_example():
    names = ["targets", "inputs/segments", "inputs", "input_ids", "é", "a", "ab"]
    arrays = {name: np.arange(40 * n, dtype=np.int32) for n, name in enumerate(names)}
    example = tf.train.Example()
    for name, array in arrays.items():
        example.features.feature[name].bytes_list.value.append(array.tobytes())
    assert to_record(arrays) == example.SerializeToString(deterministic=True)


@pytest.mark.parametrize("pattern", ["*", "*/*.txt", "a/[^x].txt", "a/[!x].t?t", "*/y.txt", "b/*"])
def test_a_local_glob_matches_what_tensorflows_does(tmp_path, pattern):
    for name in ("a/x.txt", "a/y.txt", "a/z.csv", ".hidden/y.txt", "top.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    pattern = f"{tmp_path}/{pattern}"
    assert sorted(storage.glob(pattern)) == sorted(tf.io.gfile.glob(pattern))


@pytest.mark.parametrize("is_remote", [False, True])
def test_files_are_published_alike_here_and_on_remote_storage(tmp_path, is_remote):
    folder = f"ram://{tmp_path.name}/out" if is_remote else f"{tmp_path}/out"
    with files.scratch_folder(folder) as scratch:
        files.write_atomically(f"{scratch}/text", "é\r\n")
        files.publish(scratch, folder, last="text")
    assert files.list_names(folder) == ["text"]
    assert files.read_bytes(f"{folder}/text") == "é\r\n".encode()


def test_a_spool_keeps_its_order_and_little_memory():
    def records():
        return (number.to_bytes(4, "big") * 1000 for number in range(10_000))

    tracemalloc.start()
    try:
        spool = Spool(records())
        assert all(a == b == c for a, b, c in zip(spool, spool, records(), strict=True))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 15e6  # The records take 40e6.


def test_a_note_is_used_until_it_is_damaged_and_needs_no_writable_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path))
    assert notes.remembered("question", lambda: 1) == 1
    assert notes.remembered("question", lambda: 2) == 1
    (note,) = (tmp_path / "notes").iterdir()
    note.write_text('{"ans')
    assert notes.remembered("question", lambda: 3) == 3
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(note))
    assert notes.remembered("question", lambda: 4) == 4
