"""How long Seqsmith takes to start and to resume training, and to prepare a large file."""

import os
import statistics
import sys
import tempfile
from unittest import mock

from bench import PROGRAMS, Bench
from models import T5
from tables import figure, print_table
from trainings import summaries
from watch import Watched, watch
from workloads import multi30k, write_rows


def starting(bench: Bench) -> None:
    asking_for_help = [watch(bench.seqsmith("--help")).seconds for _ in range(bench.rounds(5))]
    seconds = {"`seqsmith --help`": statistics.median(asking_for_help)}
    job = summaries(bench)
    for runtime in bench.pythons:
        with (
            tempfile.TemporaryDirectory(dir=bench.scratch) as empty_cache,
            mock.patch.dict(os.environ, SEQSMITH_CACHE_DIR=empty_cache),
        ):
            cold = job.with_seqsmith(runtime, "--train_steps=1")
            resumed = job.with_seqsmith(runtime, "--train_steps=2", resume=True)
        seconds[f"First step with empty caches, {runtime}"] = cold.times[0]
        seconds[f"First step after resuming, {runtime}"] = resumed.times[0]
    rows = {name: {"Seconds": figure(value)} for name, value in seconds.items()}
    print_table(f"Starting to train {T5.name}, which is already downloaded", rows)


def preparing(bench: Bench) -> None:
    def prepare(count: int) -> Watched:
        path = write_rows(bench.scratch / "rows/large.jsonl", multi30k(bench.data, count))
        return watch([sys.executable, PROGRAMS / "probes.py", "prepare", T5.folder, path])

    # The first run may convert the checkpoint, which takes more memory than the rows do.
    prepare(1)
    rows = {}
    for count in (bench.size(50_000, quick=100), bench.size(250_000, quick=500)):
        run = prepare(count)
        seconds = run.lines[0]["seconds"]
        rows[f"{count:,} rows"] = {"Seconds": figure(seconds), "GiB": figure(run.peak_gib)}
    print_table("Reading, tokenising and caching rows of Multi30k", rows)
