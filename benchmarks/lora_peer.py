"""The side of benchmarks/lora.py that runs PEFT: trains an adapter, or scores rows with two."""

import argparse
import json
import random
from typing import Any

import peft
import torch
import transformers


def train(model: Any, batches: list[Any], options: argparse.Namespace) -> None:
    """Adapts queries and values with Adam, as Seqsmith does. Prints each step's real tokens."""
    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", r=options.rank, lora_alpha=options.rank)
    model = peft.get_peft_model(model, config).train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(trained, lr=5e-4, fused=True)
    for batch in batches:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        tokens = int(batch["attention_mask"].sum() + (batch["labels"] >= 0).sum())
        print(json.dumps({"tokens": tokens}), flush=True)
    model.save_pretrained(options.adapter)


@torch.no_grad()
def score(model: Any, batches: list[Any], options: argparse.Namespace) -> None:
    """Prints the log-probability of each row's target, under each adapter."""
    model = peft.PeftModel.from_pretrained(model, options.adapter, "adapter")
    model.load_adapter(options.other_adapter, "other")
    found = {}
    for name in ("adapter", "other"):
        model.set_adapter(name)
        model.eval()
        found[name] = [-model(**x).loss.item() * x["labels"].numel() for x in batches]
    print(json.dumps(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("train", "score"))
    for name in ("model", "data", "adapter", "other_adapter"):
        parser.add_argument(f"--{name}")
    for name in ("max_input_len", "max_target_len", "rank", "rows"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--batch_size", type=int, default=1)
    parser.add_argument("--precision", default="float32", help="The type of the frozen weights.")
    options = parser.parse_args()
    with open(options.data) as file:
        rows = [json.loads(line) for line in file][: options.rows]
    if options.action == "train":
        random.Random(0).shuffle(rows)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)

    def ids(text: str, limit: int) -> list[int]:
        return tokenizer(text, max_length=limit, truncation=True).input_ids

    examples = [
        {
            "input_ids": ids(row["inputs"], options.max_input_len),
            "labels": ids(row["targets"], options.max_target_len),
        }
        for row in rows
    ]
    collate, size = transformers.DataCollatorForSeq2Seq(tokenizer), options.batch_size
    batches = [collate(examples[start : start + size]) for start in range(0, len(rows), size)]
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        options.model, use_cache=False, dtype=options.precision
    )
    {"train": train, "score": score}[options.action](model, batches, options)


if __name__ == "__main__":
    main()
