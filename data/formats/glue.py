"""Reads GLUE's tasks (Wang et al., 2019, arXiv:1804.07461) from TSV folders or from TFDS."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from seqsmith.data import storage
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
    """The metrics and column names of one task."""

    name: str
    metrics: tuple[str, ...]
    labels: tuple[str, ...] = _BINARY  # In TFDS's order. Empty for regression.
    texts: tuple[str, ...] = _SENTENCES
    target: str = "label"
    tfds_texts: tuple[str, ...] = ()
    parts: tuple[str, ...] = ("",)  # Suffixes of the names of the dev and test splits.

    @property
    def tfds_name(self) -> str:
        return _normal_name(self.name)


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


def _normal_name(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def find_task(name: str) -> GlueTask:
    for task in TASKS:
        if _normal_name(task.name) == _normal_name(name):
            return task
    raise InputError(f"GLUE has no task {name!r}. It has {', '.join(t.name for t in TASKS)}.")


def read_split(task: GlueTask, data_dir: str, split: str) -> list[Row] | None:
    """Returns rows with `index`, `inputs`, `pair` if any, and `targets` unless it is a test split.

    `split` is a file's stem, such as `dev_matched`. The result is None for a missing test split.
    """
    is_test = split.startswith("test")
    if data_dir == TFDS:
        return sorted(_from_tfds(task, split, is_test), key=lambda row: row["index"])
    folder = absolute(data_dir)
    inner = [name for name in list_names(folder) if _normal_name(name) == _normal_name(task.name)]
    path = os.path.join(folder, *inner[:1], f"{split}.tsv")
    found = next(filter(storage.exists, (path, f"{path}.gz")), None)
    if found is None and is_test:
        return None
    header = _COLA_COLUMNS if task.name == "CoLA" and not is_test else ()
    rows = []
    for number, row in enumerate(map(checked_row, read_unquoted_tsv(found or path, header))):
        index = int(row.number("index")) if "index" in row else number
        rows.append(_standard_row(row, index, task.texts, None if is_test else row[task.target]))
    return rows


def _from_tfds(task: GlueTask, split: str, is_test: bool) -> Iterator[Row]:
    for row in read_tfds(f"glue/{task.tfds_name}-{split.replace('dev', 'validation')}"):
        label = None if is_test else row["label"]
        if task.labels and label is not None:
            label = task.labels[label]
        yield _standard_row(row, row["idx"], task.tfds_texts or task.texts, label)


def _standard_row(row: Row, index: int, texts: tuple[str, ...], target: object) -> Row:
    values: dict[str, object] = dict(zip(("inputs", "pair"), map(row.text, texts), strict=False))
    values["index"] = index
    if target is not None:
        values["targets"] = target
    return Row(values, row.place)
