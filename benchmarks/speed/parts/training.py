"""How fast Seqsmith and transformers train, and how soon they take their first step."""

import functools
import pathlib
import re
import statistics
import sys

from bench import PROGRAMS, Bench
from tables import figure, median_and_range, print_table
from trainings import Training, packed_translations, sentiments, summaries
from watch import Watched, watch

_UNSTEADY_STEPS = 2
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}


def training(bench: Bench) -> None:
    precisions = ["float32"]
    if _BFLOAT16_FLAGS & set(pathlib.Path("/proc/cpuinfo").read_text().split()):
        precisions.append("bfloat16")
    [peaks] = watch([sys.executable, PROGRAMS / "probes.py", "peak", *precisions]).lines
    listed = ", ".join(f"{peak / 1e9:.0f} GFLOP/s in {name}" for name, peak in peaks.items())
    print(f"The machine's peak is {listed}.\n", flush=True)
    for make_job in (summaries, packed_translations, sentiments):
        with bench.attempt(f"training on {make_job.__name__}"):
            _compare(make_job(bench), peaks)


def _compare(job: Training, peaks: dict[str, float]) -> None:
    """`peaks` has the machine's operations per second in each precision that it has."""
    bench = job.bench
    # This run also fills the caches.
    log = job.with_seqsmith("distribute", "--train_steps=1").log
    our_precision = re.search("bfloat16|float32", log)[0]
    examples = job.batch_size
    title = f"{job.model.name}, {len(job.rows)} rows of {job.name}, batch {job.batch_size}"
    if packed := re.search(r"packed into (\d+)", log):
        examples = round(job.batch_size * len(job.rows) / int(packed[1]))
        title += f" packed, and {examples} for transformers"

    trainers = {}
    for runtime in bench.pythons:
        train = functools.partial(job.with_seqsmith, runtime, "--train_epochs=1")
        trainers[f"Seqsmith, {runtime}", our_precision] = train
    for precision in peaks:
        train = functools.partial(job.with_transformers, precision, examples)
        trainers["transformers", precision] = train
    runs: dict[tuple[str, str], list[Watched]] = {key: [] for key in trainers}
    for _ in range(bench.rounds(1)):
        for key, train in trainers.items():
            runs[key].append(train())

    rates = {key: [_tokens_per_second(run) for run in runs[key]] for key in runs}
    best = max(statistics.median(rates["transformers", precision]) for precision in peaks)
    rows = {}
    for (name, precision), own_runs in runs.items():
        rate = statistics.median(rates[name, precision])
        rows[f"{name}, {precision}"] = {
            "Tokens/s": median_and_range(rates[name, precision]),
            "x transformers": f"{rate / best:.2f}",
            "Of peak": f"{rate * job.operations_per_token() / peaks[precision]:.0%}",
            "First step, s": median_and_range([run.times[0] for run in own_runs]),
            "GiB": figure(statistics.median(run.peak_gib for run in own_runs)),
        }
    print_table(title, rows)


def _tokens_per_second(run: Watched) -> float:
    tokens = sum(line["tokens"] for line in run.lines[_UNSTEADY_STEPS:])
    return tokens / (run.times[-1] - run.times[_UNSTEADY_STEPS - 1])
