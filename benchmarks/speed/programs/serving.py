"""The flags and the main loop that the benchmark's inference programs share.

With `--data FILE`, a program prints a line of JSON for each row, as `seqsmith predict` does.
Without it, each line of standard input is a JSON list of texts, and is answered by a line with
their `predictions` and the `seconds` that they took.
"""

import argparse
import json
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

Predict = Callable[[list[str]], list[str]]


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", required=True, help="The model's folder.")
    parser.add_argument("--data", help="A JSON Lines file with the column `inputs`.")
    parser.add_argument("--batch_size", type=int, default=16)
    parser.add_argument("--max_input_len", type=int, default=256)
    parser.add_argument("--max_decode_len", type=int, default=48)
    parser.add_argument("--beam_size", type=int, default=1)
    return parser


def batches_by_length(rows: list[list[Any]], size: int) -> list[list[int]]:
    """Returns the indices of the rows in each batch, longest rows first."""
    order = sorted(range(len(rows)), key=lambda index: -len(rows[index]))
    return [order[start : start + size] for start in range(0, len(order), size)]


def serve(predict: Predict, path: str | None, start_up: Callable[[], object] | None = None) -> None:
    """Runs the main loop. `start_up` does work that each call repeats and that is not counted."""
    if path:
        with open(path) as file:
            texts = [json.loads(line)["inputs"] for line in file]
        answer = _timed(predict, texts, start_up)
        for prediction in answer["predictions"]:
            print(json.dumps({"prediction": prediction}), flush=True)
        print(f"{len(texts) / answer['seconds']:.2f} rows/s after loading", file=sys.stderr)
        return
    for line in sys.stdin:
        print(json.dumps(_timed(predict, json.loads(line), start_up)), flush=True)


def _timed(
    predict: Predict, texts: list[str], start_up: Callable[[], object] | None
) -> dict[str, Any]:
    start = time.perf_counter()
    predictions = predict(texts)
    seconds = time.perf_counter() - start
    if start_up:
        seconds -= timeit.timeit(start_up, setup="gc.enable()", number=1)
    return {"seconds": seconds, "predictions": predictions}
