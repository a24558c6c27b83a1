"""Trains a language model on the Penn Treebank, and prints one JSON object for each split.

python benchmarks/penn_treebank.py PRESET DATA_FOLDER NEW_FOLDER
"""

import json
import pathlib
import sys
import time

from seqsmith import pipeline


def main(preset: str, data: pathlib.Path, folder: pathlib.Path) -> None:
    settings = {"warm_start.preset": preset, "train.epochs": 4}
    start, used = time.monotonic(), time.process_time()
    pipeline.train(folder, data / "ptb/ptb.train.txt.gz", task="lm", settings=settings)
    timing = {
        "seconds": round(time.monotonic() - start),
        "cpu_seconds": round(time.process_time() - used),
    }
    for split in ("valid", "test"):
        scores = pipeline.evaluate(folder, data / f"ptb/ptb.{split}.txt")
        print(json.dumps({"split": split} | timing | scores), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], *map(pathlib.Path, sys.argv[2:]))
