"""Prints the tables in docs/speed.md. `make bench` runs it; keep the machine idle meanwhile."""

import argparse
import os
import pathlib
import statistics
import sys
import tempfile

from cases import HERE, Cases, Contenders, Result
from watch import watch
from workloads import Model, multi30k, write_pairs


def compare(contenders: Contenders, unit: str, rounds: int, peak: dict[str, float]) -> None:
    """Runs all in turn, so that a busy spell falls on each. Of transformers, the best goes on."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, once in contenders.items():
            results[name].append(once())
            print(name, results[name][-1], file=sys.stderr)
        rates = {name: statistics.median(x.rate for x in runs) for name, runs in results.items()}
        best = max((name for name in contenders if name.startswith("transformers")), key=rates.get)
        contenders = {
            name: once
            for name, once in contenders.items()
            if name == best or not name.startswith("transformers")
        }
    print(
        f"| | {unit} (range) | Ratio | Share of peak | First, s | Whole, s | GiB |\n|-{'|-' * 6}|"
    )
    for name, runs in results.items():
        x = Result(*map(statistics.median_low, zip(*runs, strict=True)))
        shown = "{:,.0f}" if x.rate > 100 else "{:.2f}"
        low, high = (shown.format(pick(run.rate for run in runs)) for pick in (min, max))
        cells = [shown.format(x.rate) + f" ({low}-{high})" * (len(runs) > 1)]
        cells += [f"{x.rate / rates[best]:.2f}", f"{x.operations / peak[x.precision]:.0%}"]
        cells += [f"{x.first:.1f}", f"{x.whole:.0f}", f"{x.peak_gib:.1f}"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def starting(cases: Cases) -> None:
    help_line = [cases.pythons["distribute"], "-m", "seqsmith.pipeline", "--help"]
    print(f"`--help`: {statistics.median(watch(help_line).seconds for _ in range(5)):.2f} s")
    for runtime in cases.pythons:
        cases.train(runtime, cases.summaries(), "--train_steps=2")
        run = cases.train(runtime, cases.summaries(), "--train_steps=3", resume=True)
        print(f"First step after resuming, {runtime}: {run.times[0]:.1f} s")


def preparing(cases: Cases) -> None:
    print("| Rows | Seconds | GiB |\n|-|-|-|")
    for count in (100_000, 1_000_000):
        path = write_pairs(cases.scratch / "many.jsonl", multi30k(cases.data, count))
        run = watch([sys.executable, HERE / "probes.py", "prepare", cases.model.folder, path])
        print(f"| {count:,} | {run.lines[0]['seconds']:.1f} | {run.peak_gib:.2f} |", flush=True)


def main() -> None:
    def against_peers(contenders: Contenders, unit: str) -> None:
        compare(contenders, unit, options.rounds, peak)

    parts = {
        "training": lambda: against_peers(cases.training(), "Tokens/s"),
        "packing": lambda: against_peers(cases.packing(), "Tokens/s"),
        "greedy": lambda: against_peers(cases.decoding(1), "Rows/s"),
        "beam": lambda: against_peers(cases.decoding(4), "Rows/s"),
        "starting": lambda: starting(cases),
        "preparing": lambda: preparing(cases),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=pathlib.Path, required=True, help="Has scitldr/, multi30k/")
    parser.add_argument("--peers", required=True, help="The peers' Python")
    parser.add_argument("--distribute", default=sys.executable, help="That runtime's Python")
    options = parser.parse_args()
    pythons = {"estimator": sys.executable} if sys.version_info < (3, 12) else {}
    pythons["distribute"] = options.distribute

    os.environ["NO_GCE_CHECK"] = "true"
    peak = watch([sys.executable, HERE / "probes.py", "peak"]).lines[0]
    print("Peak:", ", ".join(f"{x / 1e9:.0f} GFLOP/s in {name}" for name, x in peak.items()))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SEQSMITH_CACHE_DIR"] = scratch
        cases = Cases(Model(), options.data, pathlib.Path(scratch), pythons, options.peers)
        cold = cases.train("distribute", cases.summaries(), "--train_steps=1")
        print(f"First step with empty caches: {cold.times[0]:.1f} s")
        for name in options.only:
            print(f"\n## {name}\n", flush=True)
            parts[name]()


if __name__ == "__main__":
    main()
