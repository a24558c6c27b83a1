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

_STILL_IN_THE_RUNNING = 0.9


def in_turn(contenders: Contenders, rounds: int) -> dict[str, list[Result]]:
    """So that a busy spell falls on each. Settings of transformers that lose clearly run once."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, once in contenders.items():
            results[name].append(once())
            print(name, results[name][-1][:-1], file=sys.stderr)
        rates = {n: max(x.rate for x in results[n]) for n in results if "transformers" in n}
        least = _STILL_IN_THE_RUNNING * max(rates.values())
        contenders = {n: once for n, once in contenders.items() if rates.get(n, least) >= least}
    return results


def print_table(results: dict[str, list[Result]], unit: str, peak: dict[str, float]) -> None:
    medians = {
        name: Result(*map(statistics.median_low, zip(*runs, strict=True)))
        for name, runs in results.items()
    }
    best = max((x for name, x in medians.items() if "transformers" in name), key=lambda x: x.rate)
    peers = {"transformers": best} | {n: x for n, x in medians.items() if n == "CTranslate2"}
    heads = [
        f"{unit} (range)",
        *(f"x {name}" for name in peers),
        "Of peak",
        "First",
        "Whole",
        "GiB",
    ]
    heads += ["Same text", "Words"] if best.outputs else []
    print(f"| | {' | '.join(heads)} |\n|---{'|---' * len(heads)}|")
    for name, x in medians.items():
        shown = ("{:,.0f}" if x.rate > 100 else "{:.2f}").format
        rates = sorted(run.rate for run in results[name])
        cells = [shown(x.rate) + f" ({shown(rates[0])}-{shown(rates[-1])})" * (len(rates) > 1)]
        cells += [f"{x.rate / peer.rate:.2f}" for peer in peers.values()]
        cells += [f"{x.operations / peak[x.precision]:.0%}"]
        cells += [f"{x.first:.1f} s", f"{x.whole:.0f} s", f"{x.peak_gib:.1f}"]
        if best.outputs:
            cells.append(f"{sum(map(str.__eq__, x.outputs, best.outputs))}")
            cells.append(f"{statistics.mean(len(text.split()) for text in x.outputs):.1f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def starting(cases: Cases) -> None:
    help_line = [cases.pythons["distribute"], "-m", "seqsmith.pipeline", "--help"]
    print(f"`--help`: {statistics.median(watch(help_line).seconds for _ in range(5)):.2f} s")
    for runtime in cases.pythons:
        cases.train(runtime, cases.summaries(), "--train_steps=2")
        run = cases.train(runtime, cases.summaries(), "--train_steps=3", resume=True)
        print(f"First step after resuming, {runtime}: {run.times[0]:.1f} s")


def profiling(cases: Cases) -> None:
    for name, mode, rows, setting in (
        ("training", "train", cases.summaries(), "train.batch_size=8"),
        ("packing", "train", cases.translations(), "train.pack=true"),
        ("greedy", "predict", cases.abstracts(), "train.batch_size=16"),
    ):
        limits = [
            f"data.max_{x}_len={n}" for x, n in zip(("input", "target"), rows.limits, strict=True)
        ]
        line = [sys.executable, HERE / "by_op.py", mode, cases.model.folder, rows.path, setting]
        print(name, watch([*line, *limits]).lines[0], flush=True)


def preparing(cases: Cases) -> None:
    print("| Rows | Seconds | GiB |\n|-|-|-|")
    for count in (100_000, 1_000_000, 100_000):
        path = write_pairs(cases.scratch / "many.jsonl", multi30k(cases.data, count))
        run = watch([sys.executable, HERE / "probes.py", "prepare", cases.model.folder, path])
        print(f"| {count:,} | {run.lines[0]['seconds']:.1f} | {run.peak_gib:.2f} |", flush=True)


def main() -> None:
    def against_peers(contenders: Contenders, unit: str) -> None:
        print_table(in_turn(contenders, options.rounds), unit, peak)

    parts = {
        "training": lambda: against_peers(cases.training(), "Tokens/s"),
        "packing": lambda: against_peers(cases.packing(), "Tokens/s"),
        "greedy": lambda: against_peers(cases.decoding(1), "Rows/s"),
        "beam": lambda: against_peers(cases.decoding(4), "Rows/s"),
        "starting": lambda: starting(cases),
        "profiling": lambda: profiling(cases),
        "preparing": lambda: preparing(cases),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=pathlib.Path, required=True, help="Has scitldr/, multi30k/")
    parser.add_argument("--peers", required=True, help="The peers' Python")
    parser.add_argument("--distribute", default=sys.executable, help="That runtime's Python")
    options = parser.parse_args()
    pythons = {"estimator": sys.executable, "distribute": options.distribute}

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
