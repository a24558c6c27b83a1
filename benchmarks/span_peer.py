"""The transformers side of span_results.py, which runs it. It needs torch and seqeval too.

It reads one job as JSON from its argument, and prints seqeval's metrics or the predicted answers.
"""

import gzip
import json
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from seqeval import metrics

JOB = json.loads(sys.argv[1])
TOKENIZER = transformers.AutoTokenizer.from_pretrained(JOB["model"])
IGNORED = -100
LONGEST_ANSWER = 30
CANDIDATES = 20

Example = dict[str, Any]


def batch_of(examples: list[Example]) -> dict[str, torch.Tensor]:
    is_tagged = "labels" in examples[0]
    collate = (
        transformers.DataCollatorForTokenClassification(TOKENIZER)
        if is_tagged
        else transformers.DataCollatorWithPadding(TOKENIZER)
    )
    return collate(examples)


def fine_tune(model: Any, examples: list[Example]) -> None:
    size = JOB["batch_size"]
    steps = math.ceil(JOB["epochs"] * len(examples) / size)
    groups = [{"params": [], "weight_decay": decay} for decay in (0.01, 0.0)]
    for name, weight in model.named_parameters():
        groups["LayerNorm" in name or "bias" in name]["params"].append(weight)
    optimizer = torch.optim.AdamW(groups, lr=JOB["learning_rate"], eps=1e-6)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, steps)
    order = torch.cat([torch.randperm(len(examples)) for _ in range(JOB["epochs"])])
    model.train()
    for indices in order.split(size):
        model(**batch_of([examples[i] for i in indices])).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def outputs(model: Any, examples: list[Example]) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
    """Yields the index and the logits of each example, shortest first, which saves padding."""
    order = sorted(range(len(examples)), key=lambda i: len(examples[i]["input_ids"]))
    model.eval()
    for start in range(0, len(order), 16):
        indices = order[start : start + 16]
        with torch.no_grad():
            found = model(**batch_of([examples[i] for i in indices]))
        for row, index in enumerate(indices):
            yield index, {name: x[row] for name, x in found.items() if name != "loss"}


def sentences(path: str) -> list[tuple[list[str], list[str]]]:
    with gzip.open(path, "rt") as file:
        blocks = file.read().strip().split("\n\n")
    tables = [[x.split("\t") for x in block.split("\n") if x[0] != "#"] for block in blocks]
    return [([cells[1] for cells in table], [cells[2] for cells in table]) for table in tables]


def tagged(words: list[str], tags: list[str], ids: dict[str, int]) -> Example:
    encoded = TOKENIZER(words, is_split_into_words=True)
    owners = encoded.word_ids()
    labels = [
        IGNORED if word in (None, before) else ids[tags[word]]
        for before, word in zip([None, *owners], owners, strict=False)
    ]
    return {**encoded, "labels": labels}


def tagging() -> dict[str, float]:
    load = transformers.AutoModelForTokenClassification.from_pretrained
    if "train" in JOB:
        train = sentences(JOB["train"])
        names = sorted({tag for _, tags in train for tag in tags})
        model = load(JOB["model"], id2label=dict(enumerate(names)))
    else:
        train, model = [], load(JOB["model"])
    names = model.config.id2label
    ids = {name: number for number, name in names.items()}
    if train:
        fine_tune(model, [tagged(*sentence, ids) for sentence in train])
    examples = [tagged(*sentence, ids) for sentence in sentences(JOB["test"])]
    expected, predicted = [], []
    for index, output in outputs(model, examples):
        pairs = zip(examples[index]["labels"], output["logits"].argmax(-1).tolist(), strict=False)
        kept = [(label, guess) for label, guess in pairs if label != IGNORED]
        expected.append([names[label] for label, _ in kept])
        predicted.append([names[guess] for _, guess in kept])
    scorers = {name: getattr(metrics, f"{name}_score") for name in ("precision", "recall", "f1")}
    return {name: scorer(expected, predicted) for name, scorer in scorers.items()}


def windows(path: str) -> Iterator[tuple[Example, str, str, dict[int, tuple[int, int]]]]:
    """Yields each window's features, question id, context, and the offsets of its tokens."""
    with open(path) as file:
        paragraphs = [x for article in json.load(file)["data"] for x in article["paragraphs"]]
    for paragraph in paragraphs:
        for question in paragraph["qas"]:
            encoded = TOKENIZER(
                question["question"].lstrip(),
                paragraph["context"],
                truncation="only_second",
                max_length=JOB["max_input_len"],
                stride=JOB["overlap"],
                return_overflowing_tokens=True,
                return_offsets_mapping=True,
            )
            answer = question["answers"][0]
            first, last = answer["answer_start"], answer["answer_start"] + len(answer["text"])
            for window, pairs in enumerate(encoded["offset_mapping"]):
                sides = encoded.sequence_ids(window)
                offsets = {i: pair for i, pair in enumerate(pairs) if sides[i] == 1}
                starts = [i for i, (start, _) in offsets.items() if start <= first]
                ends = [i for i, (_, end) in offsets.items() if end >= last]
                start, end = (starts[-1], ends[0]) if starts and ends else (0, 0)
                example = {name: encoded[name][window] for name in TOKENIZER.model_input_names}
                example |= {"start_positions": start, "end_positions": end}
                yield example, question["id"], paragraph["context"], offsets


def question_answering() -> dict[str, str]:
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(JOB["model"])
    if "train" in JOB:
        fine_tune(model, [window[0] for window in windows(JOB["train"])])
    test = list(windows(JOB["test"]))
    best: dict[str, tuple[float, str]] = {}
    for index, output in outputs(model, [window[0] for window in test]):
        _, name, context, offsets = test[index]
        starts, ends = output["start_logits"].tolist(), output["end_logits"].tolist()
        best_ends = sorted(offsets, key=ends.__getitem__)[-CANDIDATES:]
        for start in sorted(offsets, key=starts.__getitem__)[-CANDIDATES:]:
            for end in best_ends:
                if 0 <= end - start < LONGEST_ANSWER:
                    span = starts[start] + ends[end], context[offsets[start][0] : offsets[end][1]]
                    best[name] = max(best.get(name, span), span)
    return {name: text for name, (_, text) in best.items()}


if __name__ == "__main__":
    transformers.set_seed(JOB.get("seed", 0))
    print(json.dumps({"tagging": tagging, "question_answering": question_answering}[JOB["task"]]()))
