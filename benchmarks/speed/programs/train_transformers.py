"""Trains for one epoch with transformers, and prints each step's number of real tokens.

A generator is trained with Adafactor. A classifier is trained with fused AdamW and clipping.
"""

import argparse
import json
import random
from typing import Any

import torch
import transformers


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("max_input_len", "max_target_len", "batch_size"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    return parser.parse_args()


def grouped_batches(examples: list[dict[str, Any]], size: int) -> list[list[dict[str, Any]]]:
    """Does what the Trainer's group_by_length does to a large file. It skips a small one."""
    random.shuffle(examples)
    whole_batches = examples[: len(examples) - len(examples) % size]
    ordered = sorted(whole_batches, key=lambda example: len(example["input_ids"]))
    batches = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    random.shuffle(batches)
    return batches


def main() -> None:
    options = parse_options()
    random.seed(0)
    with open(options.data) as file:
        rows = [json.loads(line) for line in file]
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)

    def tokenize(column: str, limit: int) -> list[list[int]]:
        return tokenizer([row[column] for row in rows], max_length=limit, truncation=True).input_ids

    generates = transformers.AutoConfig.from_pretrained(options.model).is_encoder_decoder
    if generates:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(options.model, use_cache=False)
        optimizer = transformers.Adafactor(model.parameters(), lr=1e-3, relative_step=False)
        collate = transformers.DataCollatorForSeq2Seq(tokenizer)
        labels = tokenize("targets", options.max_target_len)
    else:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(options.model)
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)
        collate = transformers.DataCollatorWithPadding(tokenizer)
        labels = [int(row["targets"]) for row in rows]
    inputs = tokenize("inputs", options.max_input_len)
    examples = [{"input_ids": x, "labels": y} for x, y in zip(inputs, labels, strict=True)]

    model.train()
    for batch in map(collate, grouped_batches(examples, options.batch_size)):
        with torch.autocast("cpu", torch.bfloat16, enabled=options.precision == "bfloat16"):
            loss = model(**batch).loss
        loss.backward()
        tokens = int(batch["attention_mask"].sum())
        if generates:
            tokens += int((batch["labels"] >= 0).sum())
        else:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"tokens": tokens}), flush=True)


if __name__ == "__main__":
    main()
