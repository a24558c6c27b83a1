"""The long runs behind the figures of `lm` and of rewards. Each result is one JSON object.

python benchmarks/generative_results.py lstm|transformer|rewards DATA_FOLDER NEW_FOLDER
"""

import functools
import json
import pathlib
import sys
import time
from collections.abc import Iterator
from typing import Any

from seqsmith import pipeline

Results = Iterator[dict[str, Any]]
FINE_TUNING = {
    "data": {"inputs_column": "source", "targets_column": "target", "prefix": "summarize: "},
    "data.max_input_len": 256,
    "data.max_target_len": 48,
    "train.steps": 150,
}
FURTHER = {
    "cross-entropy": {},
    "self-critical": {"reward.metric": "rougeL"},
    "expected risk": {"reward.metric": "rougeL", "reward.method": "risk"},
}


def _timed_training(*arguments: Any, **keywords: Any) -> dict[str, int]:
    start, used = time.monotonic(), time.process_time()
    pipeline.train(*arguments, **keywords)
    return {
        "seconds": round(time.monotonic() - start),
        "cpu_seconds": round(time.process_time() - used),
    }


def penn_treebank(preset: str, data: pathlib.Path, runs: pathlib.Path) -> Results:
    settings = {"warm_start.preset": preset, "train.epochs": 4}
    timing = _timed_training(runs, data / "ptb/ptb.train.txt.gz", task="lm", settings=settings)
    for split in ("valid", "test"):
        yield {"split": split} | timing | pipeline.evaluate(runs, data / f"ptb/ptb.{split}.txt")


def rewards(data: pathlib.Path, runs: pathlib.Path) -> Results:
    train, dev = data / "scitldr/train.jsonl.gz", data / "scitldr/dev.jsonl.gz"
    first, quick = runs / "fine-tuned", {"eval.rows": 200}
    timing = _timed_training(
        first, train, init_checkpoint="hf:google-t5/t5-small", settings=FINE_TUNING
    )
    yield {"run": "fine-tuned"} | timing | pipeline.evaluate(first, dev, settings=quick)
    for name, reward in FURTHER.items():
        settings = {"train.steps": 50, "train.seed": 1} | reward
        timing = _timed_training(runs / name, train, init_checkpoint=first, settings=settings)
        yield {"run": name} | timing | pipeline.evaluate(runs / name, dev, settings=quick)


if __name__ == "__main__":
    case = {
        "lstm": functools.partial(penn_treebank, "lstm-small"),
        "transformer": functools.partial(penn_treebank, "lm-small"),
        "rewards": rewards,
    }[sys.argv[1]]
    for found in case(*map(pathlib.Path, sys.argv[2:])):
        print(json.dumps(found), flush=True)
