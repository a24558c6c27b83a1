"""Resident memory over a long use of t5-small, on rows of varied lengths. It needs Linux.

python benchmarks/memory.py train --precision bfloat16
python benchmarks/memory.py predict
python benchmarks/memory.py predictor

It prints the memory and the CPU time so far after every 25 steps, batches or calls.
"""

import argparse
import concurrent.futures
import os
import pathlib
import random
import tempfile
import time
from collections.abc import Iterator

os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true"}

from seqsmith import pipeline

MODEL = "hf:google-t5/t5-small"
# Each is one token.
WORDS = ["the", "house", "of", "green", "water", "and", "people", "in", "small", "city"]
EVERY = 25


def make_rows(count: int) -> list[dict[str, str]]:
    generator = random.Random(0)

    def text(most: int) -> str:
        return " ".join(generator.choices(WORDS, k=generator.randint(4, most)))

    return [{"inputs": text(400), "targets": text(60)} for _ in range(count)]


def resident_megabytes() -> float:
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def train(count: int, batch_size: int, precision: str) -> Iterator[int]:
    """Yields the number of steps made, as each is logged."""
    # The steps after `count` keep the last checkpoint's copy of the weights out of the figures.
    settings = {"steps": count + 3, "batch_size": batch_size, "precision": precision}
    with tempfile.TemporaryDirectory() as folder, concurrent.futures.ThreadPoolExecutor() as pool:
        rows = make_rows(count * batch_size)
        run = pool.submit(
            pipeline.train, folder, rows, init_checkpoint=MODEL, settings={"train": settings}
        )
        metrics, done = pathlib.Path(folder, "metrics.jsonl"), 0
        while not run.done():
            time.sleep(0.1)
            logged = min(metrics.read_text().count("\n"), count) if metrics.exists() else 0
            yield from range(done + 1, logged + 1)
            done = logged
        run.result()


def predict(count: int, batch_size: int, precision: str) -> Iterator[int]:
    """Yields the number of batches that one call of `predict` has returned."""
    settings = {"eval": {"batch_size": batch_size, "precision": precision}}
    settings["decode"] = {"max_decode_len": 2}
    results = pipeline.predict(MODEL, make_rows(count * batch_size), settings=settings)
    for number, _ in enumerate(results, 1):
        if number % batch_size == 0:
            yield number // batch_size


def predictor(count: int, batch_size: int, precision: str) -> Iterator[int]:
    """Yields the number of calls that a `Predictor` has answered, of 1 to `batch_size` rows."""
    settings = {"eval.precision": precision, "decode.max_decode_len": 2}
    model, rows = pipeline.Predictor(MODEL, settings=settings), make_rows(count * batch_size)
    for call in range(count):
        model.predict(rows[call * batch_size :][: 1 + call % batch_size])
        yield call + 1


if __name__ == "__main__":
    uses = {"train": train, "predict": predict, "predictor": predictor}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("use", choices=uses)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--batch_size", type=int, default=2)
    given = parser.parse_args()
    for done in uses[given.use](given.count, given.batch_size, given.precision):
        if done % EVERY == 0:
            line = f"{done:5} {resident_megabytes():7,.0f} MB {time.process_time():7.1f} CPU s"
            print(line, flush=True)
