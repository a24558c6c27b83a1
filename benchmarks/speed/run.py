"""Prints the tables in docs/speed.md. `make bench` runs it; keep the machine idle meanwhile."""

import argparse
import os
import pathlib
import sys
import tempfile
import time

from bench import Bench
from parts import classifying, commands, decoding, profiling, quality, starting, training

PARTS = {
    "int8": decoding.int8,
    "latency": decoding.latency,
    "classifying": classifying.classifying,
    "quality": quality.quality,
    "commands": commands.commands,
    "float32": decoding.float32,
    "training": training.training,
    "starting": starting.starting,
    "preparing": starting.preparing,
    "int8_profile": profiling.int8_profile,
    "tensorflow_profile": profiling.tensorflow_profile,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=pathlib.Path, required=True, help="Has scitldr/, multi30k/ and glue/SST-2/.")
    add("--peers", required=True, help="The peers' Python.")
    add("--distribute", default=sys.executable, help="The Python for that runtime.")
    add("--only", nargs="+", choices=PARTS, default=PARTS, help="The parts to run.")
    add("--rounds", type=int, help="Turns for each program. Default: 1 to 5, by the part.")
    add("--quick", action="store_true", help="Use a few rows, to check that everything runs.")
    add(
        "--scratch",
        type=pathlib.Path,
        help="Keeps converted models between runs. Delete its seqsmith/ when Seqsmith changes.",
    )
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"--data (BENCH_DATA for make) is {options.data}, which is not a folder.")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1.")
    return options


def main() -> None:
    options = parse_options()
    pythons = {"estimator": sys.executable, "distribute": options.distribute}
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.scratch or pathlib.Path(temporary)).absolute()
        (scratch / "rows").mkdir(parents=True, exist_ok=True)
        os.environ["SEQSMITH_CACHE_DIR"] = f"{scratch}/seqsmith/cache"
        os.environ |= {"NO_GCE_CHECK": "true", "ORT_DISABLE_TELEMETRY": "1"}
        bench = Bench(options.data, scratch, pythons, options.peers, options.quick, options.rounds)
        for name in options.only:
            print(f"## {name}\n", flush=True)
            start = time.monotonic()
            with bench.attempt(name):
                PARTS[name](bench)
            print(f"{name} took {time.monotonic() - start:.0f} s.", file=sys.stderr)
    if bench.failures:
        sys.exit(f"These failed, and are missing from the tables: {'; '.join(bench.failures)}.")


if __name__ == "__main__":
    main()
