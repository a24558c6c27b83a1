"""The long runs behind the encoder tasks' figures. Each prints one JSON object for each result.

python benchmarks/encoder_results.py glue|every_glue|gb1|proteins DATA_FOLDER NEW_FOLDER
"""

import collections
import csv
import gzip
import json
import math
import pathlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.preprocessing import OneHotEncoder

from seqsmith import pipeline
from seqsmith.data.formats.glue import TASKS
from seqsmith.data.readers import read_rows

Results = Iterator[dict[str, Any]]
BERT = "hf:google/bert_uncased_L-2_H-128_A-2"


def _glue(name: str, data: pathlib.Path, folder: pathlib.Path, *flags: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "seqsmith.pipeline", "glue", f"--task_name={name}", *flags]
    command += [f"--data_dir={data}/glue", f"--model_dir={folder}", f"--init_checkpoint={BERT}"]
    return json.loads(subprocess.check_output([*command, "--learning_rate=1e-4"]))


def glue(data: pathlib.Path, runs: pathlib.Path) -> Results:
    for name, metrics in (("MRPC", ("accuracy", "f1")), ("STS-B", ("pearson", "spearman"))):
        seeds = [_glue(name, data, runs / f"{name}-{n}", f"--seed={n}") for n in range(3)]
        for metric in metrics:
            values = [result[metric] for result in seeds]
            yield {"task": name, metric: statistics.median(values), "seeds": values}


def every_glue(data: pathlib.Path, runs: pathlib.Path) -> Results:
    """A few steps of each task, to count the rows that go in and come out."""
    for task in TASKS:
        result = _glue(task.name, data, runs / task.name, "--train_steps=20")
        written = [pathlib.Path(path) for path in result.pop("files") if path.endswith(".tsv")]
        yield result | {path.name: path.read_text().count("\n") - 1 for path in written}


def gb1(data: pathlib.Path, runs: pathlib.Path) -> Results:
    splits = collections.defaultdict(list)
    with gzip.open(data / "protein-gb1/sampled.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            name = "validation" if row["validation"] else row["set"]
            splits[name].append({"inputs": row["sequence"], "targets": float(row["target"])})
    x, y = {}, {}
    for name, rows in splits.items():
        x[name], y[name] = [list(r["inputs"]) for r in rows], [r["targets"] for r in rows]
    one_hot = OneHotEncoder(handle_unknown="ignore").fit(x["train"])
    ridge = Ridge().fit(one_hot.transform(x["train"]), y["train"])
    guesses = ridge.predict(one_hot.transform(x["test"]))
    yield {"model": "one-hot ridge", "spearman": spearmanr(guesses, y["test"])[0]}

    # The domain that varies is the first 56 of the 265 residues.
    settings = {"warm_start.preset": "protein-tiny", "data.max_input_len": 58}
    settings |= {"train.batch_size": 64, "train.epochs": 30, "eval.metric": "spearman"}
    start, held_out = time.monotonic(), splits["validation"]
    pipeline.train(runs, splits["train"], eval_data=held_out, task="regression", settings=settings)
    yield {"seconds": time.monotonic() - start} | pipeline.evaluate(runs, splits["test"])


def proteins(data: pathlib.Path, runs: pathlib.Path) -> Results:
    """Of the sequences under 255 residues, every twentieth is held out."""
    rows = [dict(row) for row in read_rows(data / "protein-fasta/sequences.fasta.gz")]
    rows = [row for row in rows if len(row["inputs"]) < 255]
    held_out, train = rows[::20], [row for number, row in enumerate(rows) if number % 20]
    settings = {"warm_start.preset": "protein-tiny", "data.max_input_len": 256}
    settings |= {"train.batch_size": 16, "train.epochs": 3, "optimizer.learning_rate": 3e-3}
    for task, end in (("causal_lm", "$"), ("masked_lm", "")):
        counts = collections.Counter("".join(row["inputs"] + end for row in train))
        text = "".join(row["inputs"] + end for row in held_out)
        frequencies = np.exp(-np.mean([math.log(counts[c] / counts.total()) for c in text]))
        start = time.monotonic()
        pipeline.train(runs / task, train, task=task, settings=settings)
        result = {"task": task, "seconds": time.monotonic() - start, "rows": len(train)}
        scores = list(pipeline.score(runs / task, held_out))
        nats, tokens = (
            sum(score[key] for score in scores) for key in ("log_prob", "target_tokens")
        )
        result |= {"held_out": len(held_out), "residue_frequencies": frequencies}
        yield result | {"perplexity": math.exp(-nats / tokens)}


if __name__ == "__main__":
    case = {run.__name__: run for run in (glue, every_glue, gb1, proteins)}[sys.argv[1]]
    for found in case(*map(pathlib.Path, sys.argv[2:])):
        print(json.dumps(found), flush=True)
