"""Writes the same text files as PEGASUS's evaluate.py."""

import contextlib
import itertools
import logging
import os
import re
from typing import Any

import numpy as np

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data
from seqsmith.data.row import Row
from seqsmith.model_fns.metrics.text import TextMetrics, is_repetitive
from seqsmith.pipeline.inference.session import Session

log = logging.getLogger(__name__)

_TEXTS = ("inputs", "targets", "predictions")
_SEPARATOR = "-----:"
_RESAMPLES = 1000


def evaluate_and_write(session: Session, data: Data, folder: str, tag: str) -> dict[str, Any]:
    """Evaluates, and writes `{inputs,targets,predictions,text_metrics}-STEP-TAG.txt`."""
    refusal = "Text files are written for seq2seq only. Use --checkpoint alone."
    task = session.model.job.text_to_text(refusal)
    if not task.corpus_metrics:
        raise InputError(
            f"Evaluating {session.model.job.task_name} generates no text, so there are no text "
            "files to write. Leave out --output_dir, and use --checkpoint alone."
        )
    ending = f"-{session.model.step or 0}-{tag}.txt"
    metrics = TextMetrics(session.model.job.config.metrics)
    columns: dict[str, list[float]] = {}
    with files.scratch_folder(folder) as scratch:
        with contextlib.ExitStack() as stack:
            paths = (os.path.join(scratch, kind + ending) for kind in _TEXTS)
            outputs = [stack.enter_context(storage.open_file(path, "w")) for path in paths]

            def observe(row: Row, result: dict[str, Any]) -> None:
                pair = task.pair(row)
                number = len(columns.get("bleu", ()))
                references, prediction = pair.references(), result["prediction"]
                texts = (pair.input_text(), references[0], prediction)
                for output, text in zip(outputs, texts, strict=True):
                    # A space keeps a line of the text from passing for a separator.
                    kept = re.sub(f"(^|[\r\n])(?={_SEPARATOR})", r"\1 ", text)
                    output.write(f"{_SEPARATOR}{number}\n{kept}\n")
                for name, value in _row_metrics(metrics, prediction, references).items():
                    columns.setdefault(name, []).append(value)

            results = session.evaluate(data, observe)
        files.write_atomically(os.path.join(scratch, f"text_metrics{ending}"), _intervals(columns))
        _back_up_earlier(scratch, folder)
        files.publish(scratch, folder, last=f"text_metrics{ending}")
    return results


def _back_up_earlier(scratch: str, folder: str) -> None:
    """Adds a number to the files about to be replaced, unless the new ones are identical."""
    present = set(files.list_names(folder))
    names = [name for name in files.list_names(scratch) if name in present]
    old, new = ([files.digest(os.path.join(f, name)) for name in names] for f in (folder, scratch))
    if old == new:
        return
    free = next(n for n in itertools.count(1) if not any(f"{x}.{n}" in present for x in names))
    for path in (os.path.join(folder, name) for name in names):
        storage.replace(path, f"{path}.{free}")
    log.warning("The earlier %s now end in .%d.", ", ".join(names), free)


def _row_metrics(metrics: TextMetrics, prediction: str, references: list[str]) -> dict[str, float]:
    values: dict[str, float] = {}
    for kind, score in sorted(metrics.rouge(prediction, references).items()):
        values |= {f"{kind}-R": score.recall, f"{kind}-P": score.precision}
        values[f"{kind}-F"] = score.fmeasure
    values["bleu"] = metrics.translation.sentence_bleu(prediction, references).score
    values["repetitive_rate"] = is_repetitive(prediction)
    for unit, split in (("char", list), ("word", str.split)):
        target, predicted = len(split(references[0])), len(split(prediction))
        values |= {f"{unit}-T": target, f"{unit}-P": predicted}
        values[f"{unit}-R"] = predicted / max(target, 1)
    return values


def _intervals(columns: dict[str, list[float]]) -> str:
    """Returns lines of `name,low,mid,high`: each mean's bootstrap median and 95% interval."""
    table = np.array(list(columns.values()), np.float64)
    random = np.random.RandomState(0)
    rows = table.shape[1]
    means = [table[:, random.randint(rows, size=rows)].mean(1) for _ in range(_RESAMPLES)]
    bounds = zip(columns, *np.percentile(means, [2.5, 50, 97.5], axis=0), strict=True)
    return "".join(f"{name},{low:f},{mid:f},{high:f}\n" for name, low, mid, high in bounds)
