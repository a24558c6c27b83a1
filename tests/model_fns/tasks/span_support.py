"""A tiny vocabulary and network for the tests of tagging and question answering."""

from seqsmith import pipeline
from seqsmith.data import Row
from seqsmith.data.traits import data_traits_of

FILLERS = ["we", "saw", "in", "and", "then", "went", "to", ",", "."]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS]
PIECES += ["zoe", "bo", "##ris", "new", "york", "os", "##lo", "where", "who", "?", "北", "京"]
EAGER = {"runtime.name": "distribute", "runtime.eager": True}
TRAINING = {"train.batch_size": 16, "optimizer.learning_rate": 0.02, "model.dropout": 0.0}
TRAINING |= {"runtime.name": "distribute"}


def network(folder):
    path = folder / "vocab.txt"
    path.write_text("\n".join(PIECES) + "\n", encoding="utf-8")
    settings = {"warm_start.preset": "bert-tiny", "vocab.file": str(path), "data.max_input_len": 12}
    sizes = {"hidden_size": 16, "filter_size": 32, "num_heads": 2, "num_encoder_layers": 1}
    return settings | {f"model.{key}": size for key, size in sizes.items()}


def untrained(name, folder, settings=None):
    return pipeline.load_task(task=name, settings=network(folder) | (settings or {}))[0]


def windows(task, row, purpose="train"):
    return data_traits_of(task).windows(row if isinstance(row, Row) else Row(row, "row 1"), purpose)


def spelled(example):
    return " ".join(PIECES[number] for number in example["input_ids"])
