"""How soon a whole command gives its first int8 prediction, and how much memory it takes."""

import pathlib
import statistics
import tempfile

from bench import Bench, Command
from contenders import Case, as_flags
from models import T5
from tables import figure, median_and_range, print_table
from watch import Watched, watch
from workloads import scitldr, write_rows


def commands(bench: Bench) -> None:
    case = Case(bench, T5, beam_size=1)
    examples = scitldr(bench.data, "dev", bench.size(96), T5.prefix)
    one = write_rows(bench.scratch / "rows/one.jsonl", examples[:1])
    batch = write_rows(bench.scratch / "rows/batch.jsonl", examples[:16])
    many = write_rows(bench.scratch / "rows/many.jsonl", examples)
    with tempfile.TemporaryDirectory(dir=bench.scratch) as empty_cache:
        ours = [
            *("env", f"SEQSMITH_CACHE_DIR={empty_cache}", *bench.seqsmith("predict")),
            *("--checkpoint", T5.folder, *as_flags(case.settings("int8"))),
        ]
        cold = watch([*ours, "--data", one])
        lines = {"Seqsmith, int8": ours} | {x.name: x.command for x in case.ctranslate2("int8")}
        on_one = _in_turns(lines, one, bench.rounds(5))
        on_batch = _in_turns(lines, batch, bench.rounds(3))
        on_many = _in_turns(lines, many, bench.rounds(1))

    rows = {}
    for name in lines:
        rows[name] = {
            "1 row: first prediction, s": median_and_range([run.times[0] for run in on_one[name]]),
            "1 row: MiB": _memory(on_one[name]),
            "16 rows: first, s": median_and_range([run.times[0] for run in on_batch[name]]),
            "16 rows: exit, s": median_and_range([run.seconds for run in on_batch[name]]),
            f"{len(examples)} rows: exit, s": median_and_range([x.seconds for x in on_many[name]]),
            f"{len(examples)} rows: MiB": _memory(on_many[name]),
        }
    print_table(f"{T5.name}, greedy, whole commands with warm caches", rows)
    print(
        f"With empty caches, Seqsmith first converts the model. Its first prediction then takes "
        f"{cold.times[0]:.0f} s and {_memory([cold])} MiB.\n",
        flush=True,
    )


def _in_turns(
    lines: dict[str, Command], path: pathlib.Path, rounds: int
) -> dict[str, list[Watched]]:
    runs: dict[str, list[Watched]] = {name: [] for name in lines}
    for _ in range(rounds):
        for name, line in lines.items():
            runs[name].append(watch([*line, "--data", path]))
    return runs


def _memory(runs: list[Watched]) -> str:
    return figure(1024 * statistics.median(run.peak_gib for run in runs))
