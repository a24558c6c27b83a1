"""Fine-tunes a small BERT on GoEmotions, here and in transformers, and compares F1 on the dev set.

    python benchmarks/multi_label_results.py PEER_PYTHON DATA_FOLDER NEW_FOLDER [--seeds 0 1]

PEER_PYTHON has torch, transformers and scikit-learn, and runs this file too. DATA_FOLDER holds
`goemotions`. Each result is one JSON object, with F1 from 0 to 1.

Both runs of a seed start from one folder: the hub's encoder with a new head, whose biases are the
log-odds of the labels in the training set. One epoch is then enough to learn more than those odds.
"""

import argparse
import gzip
import json
import math
import pathlib
import statistics
import subprocess
import time
from collections.abc import Iterator
from typing import Any

MODEL = "google/bert_uncased_L-2_H-128_A-2"
EPOCHS, BATCH_SIZE, LENGTH, LEARNING_RATE, WARMUP_STEPS = 1, 64, 48, 5e-4, 68
WEIGHT_DECAY, EPSILON, CLIP_NORM = 0.01, 1e-6, 1.0
THRESHOLD = 0.3  # As in the paper of GoEmotions.
METRICS = ("micro_f1", "macro_f1")

Rows = list[dict[str, str]]


def read_split(data: pathlib.Path, name: str) -> Rows:
    """Returns rows whose `targets` are as in the file: label numbers joined by commas."""
    with gzip.open(data / f"goemotions/{name}.tsv.gz", "rt", encoding="utf-8") as file:
        fields = [line.split("\t") for line in file]
    return [{"inputs": text, "targets": labels} for text, labels, _ in fields]


def label_names(data: pathlib.Path) -> list[str]:
    return (data / "goemotions/labels.txt").read_text().split()


def in_transformers(data: pathlib.Path, output: pathlib.Path, seed: int) -> dict[str, float]:
    """Trains and evaluates with transformers, and saves `output` and `output/start`."""
    import torch
    import transformers
    from sklearn.metrics import f1_score

    torch.manual_seed(seed)
    names, train, dev = label_names(data), read_split(data, "train"), read_split(data, "dev")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        MODEL, id2label=dict(enumerate(names)), problem_type="multi_label_classification"
    )

    def flags_of(rows: Rows) -> Any:
        labels = torch.zeros(len(rows), len(names))
        for flags, row in zip(labels, rows, strict=True):
            flags[[int(number) for number in row["targets"].split(",")]] = 1
        return labels

    def collate(rows: Rows) -> dict[str, Any]:
        texts = [row["inputs"] for row in rows]
        batch = tokenizer(
            texts, padding=True, truncation=True, max_length=LENGTH, return_tensors="pt"
        )
        return {**batch, "labels": flags_of(rows)}

    model.classifier.bias.data = flags_of(train).mean(0).logit()
    model.save_pretrained(output / "start")
    tokenizer.save_pretrained(output / "start")

    # As in Trainer, biases and norms are exempt from weight decay.
    groups = [
        {"params": [x for x in model.parameters() if x.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [x for x in model.parameters() if x.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, LEARNING_RATE, eps=EPSILON, fused=True)
    steps = EPOCHS * math.ceil(len(train) / BATCH_SIZE)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, WARMUP_STEPS, steps)
    model.train()
    for _ in range(EPOCHS):
        for batch in torch.utils.data.DataLoader(train, BATCH_SIZE, True, collate_fn=collate):
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.eval()
    model.save_pretrained(output)
    tokenizer.save_pretrained(output)

    batches = list(torch.utils.data.DataLoader(dev, BATCH_SIZE, collate_fn=collate))
    with torch.no_grad():
        predicted = torch.cat([model(**batch).logits.sigmoid() >= THRESHOLD for batch in batches])
    targets = torch.cat([batch["labels"] for batch in batches])
    return {
        name: f1_score(targets, predicted, average=name.removesuffix("_f1"), zero_division=0)
        for name in METRICS
    }


def train_here(data: pathlib.Path, start: pathlib.Path, output: pathlib.Path, seed: int) -> None:
    from seqsmith import pipeline

    optimizer = {"learning_rate": LEARNING_RATE, "schedule": "cosine", "warmup_steps": WARMUP_STEPS}
    optimizer |= {"weight_decay": WEIGHT_DECAY, "epsilon": EPSILON, "clip_norm": CLIP_NORM}
    settings = {
        "train": {"epochs": EPOCHS, "batch_size": BATCH_SIZE, "seed": seed},
        "optimizer": optimizer | {"bias_correction": True},
        "data.max_input_len": LENGTH,
    }
    pipeline.train(output, read_split(data, "train"), init_checkpoint=start, settings=settings)


def evaluate_here(data: pathlib.Path, checkpoint: pathlib.Path) -> dict[str, float]:
    from seqsmith import pipeline

    settings = {"heads.threshold": THRESHOLD, "data.max_input_len": LENGTH}
    settings["eval.batch_size"] = BATCH_SIZE
    found = pipeline.evaluate(checkpoint, read_split(data, "dev"), settings=settings)
    return {name: found[name] for name in METRICS}


def compare(peer: str, data: pathlib.Path, runs: pathlib.Path, seeds: list[int]) -> Iterator[dict]:
    found: dict[str, list[dict[str, float]]] = {}
    for seed in seeds:
        theirs, ours = runs / f"transformers-{seed}", runs / f"seqsmith-{seed}"
        command = [peer, __file__, peer, str(data), str(theirs), "--as_peer", f"--seeds={seed}"]
        results = {"transformers": json.loads(subprocess.check_output(command))}
        results["transformers' model, evaluated here"] = evaluate_here(data, theirs)
        start = time.process_time()
        train_here(data, theirs / "start", ours, seed)
        results["seqsmith"] = evaluate_here(data, ours)
        results["seqsmith"]["cpu_seconds"] = time.process_time() - start
        for name, result in results.items():
            found.setdefault(name, []).append(result)
            yield {"run": name, "seed": seed, **result}
    for name, of_seeds in found.items():
        means = {key: statistics.mean(result[key] for result in of_seeds) for key in METRICS}
        yield {"run": name, "mean_of_seeds": seeds, **means}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer")
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("runs", type=pathlib.Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--as_peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        result = in_transformers(options.data, options.runs, options.seeds[0])
        print(json.dumps(result | {"cpu_seconds": time.process_time()}))
        return
    for result in compare(options.peer, options.data, options.runs, options.seeds):
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
