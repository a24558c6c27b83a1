"""How rows are grouped for ONNX Runtime, and how many cores it gets."""

import os

import numpy as np
import pytest

from seqsmith.pipeline.onnx.batching import by_tokens, decoding_sizes
from seqsmith.pipeline.runtimes import machine


@pytest.mark.parametrize(
    ("lengths", "most_rows", "sizes"),
    [
        ([300, 128, 128, 10], None, [1, 2, 1]),
        ([10] * 60, None, [26, 26, 8]),
        ([10] * 9, 4, [4, 4, 1]),
        ([1, 1, 100, 1], None, [3, 1]),
    ],
)
def test_short_rows_make_larger_batches(lengths, most_rows, sizes):
    rows = [{"ids": np.ones(length), "label": np.ones(1)} for length in lengths]
    assert [len(group) for group in by_tokens(rows, most_rows)] == sizes


@pytest.mark.parametrize(
    ("count", "streams", "sizes"),
    [
        (64, False, [16] * 4),
        (51, False, [16, 16, 10, 9]),
        (16, False, [8, 8]),
        (32, True, [1, 15, 16]),
        (2, True, [1, 1]),
        (1, True, [1]),
    ],
)
def test_the_last_rows_are_shared_between_the_workers(count, streams, sizes):
    assert decoding_sizes(count, 16, 2, streams=streams) == sizes


@pytest.mark.parametrize(("quota", "cores"), [("max", 64), ("250000", 3), ("50000", 1)])
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, text in {
        "proc/self/cgroup": "0::/",
        "sys/fs/cgroup/cpu.max": f"{quota} 100000",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine.cores(tmp_path) == cores
