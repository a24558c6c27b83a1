"""GLUE's nine tasks (Wang et al., 2019, arXiv:1804.07461), from their TSV folders or from TFDS."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.files import absolute, list_names
from seqsmith.data.formats.records import read_tfds
from seqsmith.data.formats.tables import read_unquoted_tsv
from seqsmith.data.row import Row, checked_row

TFDS = "tfds"
_BINARY, _ENTAILS = ("0", "1"), ("entailment", "not_entailment")
_SENTENCES = ("sentence1", "sentence2")
_COLA_COLUMNS = ("source", "label", "mark", "sentence")


@dataclass(frozen=True)
class GlueTask:
    """`labels` are in TFDS's order, and none for regression. `parts` end its splits' names."""

    name: str
    metrics: tuple[str, ...]
    labels: tuple[str, ...] = _BINARY
    texts: tuple[str, ...] = _SENTENCES
    target: str = "label"
    tfds_texts: tuple[str, ...] = ()
    parts: tuple[str, ...] = ("",)

    @property
    def tfds_name(self) -> str:
        return _folded(self.name)


_WITH_F1 = ("accuracy", "f1", "accuracy_and_f1")
TASKS = (
    GlueTask("CoLA", ("mcc",), texts=("sentence",)),
    GlueTask("SST-2", ("accuracy",), texts=("sentence",)),
    GlueTask("MRPC", _WITH_F1, _BINARY, ("#1 String", "#2 String"), "Quality", _SENTENCES),
    GlueTask("STS-B", ("pearson", "spearman", "pearson_and_spearman"), (), target="score"),
    GlueTask("QQP", _WITH_F1, texts=("question1", "question2"), target="is_duplicate"),
    GlueTask(
        "MNLI",
        ("accuracy",),
        ("entailment", "neutral", "contradiction"),
        target="gold_label",
        tfds_texts=("premise", "hypothesis"),
        parts=("_matched", "_mismatched"),
    ),
    GlueTask("QNLI", ("accuracy",), _ENTAILS, ("question", "sentence")),
    GlueTask("RTE", ("accuracy",), _ENTAILS),
    GlueTask("WNLI", ("accuracy",)),
)


def _folded(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def find_task(name: str) -> GlueTask:
    for task in TASKS:
        if _folded(task.name) == _folded(name):
            return task
    raise InputError(f"GLUE has no task {name!r}. It has {', '.join(t.name for t in TASKS)}.")


def read_split(task: GlueTask, data_dir: str, split: str) -> list[Row] | None:
    """Rows of `index`, `inputs`, any `pair` and, outside a test split, `targets`.

    Args:
        split: As its file is named, such as `dev_matched`. Only a test split may be missing.
    """
    is_test = split.startswith("test")
    if data_dir == TFDS:
        return sorted(_from_tfds(task, split, is_test), key=lambda row: row["index"])
    folder = absolute(data_dir)
    inner = [name for name in list_names(folder) if _folded(name) == _folded(task.name)]
    path = os.path.join(folder, *inner[:1], f"{split}.tsv")
    found = next(filter(tf.io.gfile.exists, (path, f"{path}.gz")), None)
    if found is None and is_test:
        return None
    header = _COLA_COLUMNS if task.name == "CoLA" and not is_test else ()
    return [
        _renamed(row, _index(row, number), task.texts, None if is_test else row[task.target])
        for number, row in enumerate(map(checked_row, read_unquoted_tsv(found or path, header)))
    ]


def _index(row: Row, number: int) -> int:
    return int(row.number("index")) if "index" in row else number


def _from_tfds(task: GlueTask, split: str, is_test: bool) -> Iterator[Row]:
    for row in read_tfds(f"glue/{task.tfds_name}-{split.replace('dev', 'validation')}"):
        label = None if is_test else task.labels[row["label"]] if task.labels else row["label"]
        yield _renamed(row, row["idx"], task.tfds_texts or task.texts, label)


def _renamed(row: Row, index: int, texts: tuple[str, ...], target: object) -> Row:
    values: dict[str, object] = dict(zip(("inputs", "pair"), map(row.text, texts), strict=False))
    return Row(
        values | {"index": index} | ({} if target is None else {"targets": target}), row.place
    )
