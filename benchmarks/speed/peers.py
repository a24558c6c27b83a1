"""transformers and CTranslate2 on one case of the benchmark. Runs in the peers' environment.

Training prints a line after each step, and decoding a line for each row.
"""

import argparse
import json
import os
import pathlib
import random
import sys
from collections.abc import Callable
from typing import Any

Decoder = Callable[[list[str]], list[str]]


def say(**values: object) -> None:
    print(json.dumps(values), flush=True)


def in_batches(rows: list[Any], size: int) -> list[list[Any]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def train(options: argparse.Namespace, rows: list[dict[str, str]]) -> None:
    import torch
    import transformers

    random.seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(options.model).train()
    inputs, labels = (
        tokenizer([row[column] for row in rows], max_length=limit, truncation=True).input_ids
        for column, limit in (("inputs", options.input_len), ("targets", options.target_len))
    )
    examples = [{"input_ids": x, "labels": y} for x, y in zip(inputs, labels, strict=True)]
    random.shuffle(examples)
    del examples[len(examples) - len(examples) % options.batch_size :]
    if options.grouped:
        # What the Trainer's group_by_length does to a large file; it leaves a small one unsorted.
        examples.sort(key=lambda example: len(example["input_ids"]))
    batches = in_batches(examples, options.batch_size)
    random.shuffle(batches)
    optimizer = transformers.Adafactor(model.parameters(), lr=1e-3, relative_step=False)
    for batch in map(transformers.DataCollatorForSeq2Seq(tokenizer), batches):
        with torch.autocast("cpu", torch.bfloat16, enabled=options.bfloat16):
            loss = model(**batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        say(tokens=int(batch["attention_mask"].sum() + (batch["labels"] >= 0).sum()))
    model.save_pretrained(options.output)


def transformers_decoder(options: argparse.Namespace) -> Decoder:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(options.model).eval()

    def decode(texts: list[str]) -> list[str]:
        limits = {"max_length": options.input_len, "truncation": True, "padding": True}
        outputs = model.generate(
            **tokenizer(texts, **limits, return_tensors="pt"),
            max_new_tokens=options.target_len,
            num_beams=options.beam_size,
        )
        as_is = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return tokenizer.batch_decode(outputs, **as_is)

    return decode


def ctranslate2_decoder(options: argparse.Namespace) -> Decoder:
    # Its users need no PyTorch, which it would import for its converter if it found it.
    sys.modules |= {"torch": None, "transformers": None}
    import ctranslate2
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor(os.path.join(options.model, "spiece.model"))
    translator = ctranslate2.Translator(
        options.converted, compute_type="float32", intra_threads=len(os.sched_getaffinity(0))
    )

    def decode(texts: list[str]) -> list[str]:
        split = pieces.encode(texts, out_type=str)
        sources = [[*x[: options.input_len - 1], "</s>"] for x in split]
        results = translator.translate_batch(
            sources,
            beam_size=options.beam_size,
            max_decoding_length=options.target_len,
        )
        return [pieces.decode(result.hypotheses[0]) for result in results]

    return decode


def main() -> None:
    decoders = {"transformers": transformers_decoder, "ctranslate2": ctranslate2_decoder}
    parser = argparse.ArgumentParser()
    parser.add_argument("job", choices=["train", *decoders])
    for name in ("model", "converted", "data", "output"):
        parser.add_argument(f"--{name}")
    for name in ("input_len", "target_len", "batch_size", "beam_size"):
        parser.add_argument(f"--{name}", type=int)
    for name in ("bfloat16", "grouped"):
        parser.add_argument(f"--{name}", action="store_true")
    options = parser.parse_args()
    rows = [json.loads(line) for line in pathlib.Path(options.data).read_text().splitlines()]
    if options.job == "train":
        train(options, rows)
        return
    decode = decoders[options.job](options)
    for texts in in_batches([row["inputs"] for row in rows], options.batch_size):
        for prediction in decode(texts):
            say(prediction=prediction)


if __name__ == "__main__":
    main()
