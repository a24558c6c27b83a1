"""Compares the student in a model directory with its teacher, on the run's evaluation data."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, first_rows
from seqsmith.data.settings import Settings
from seqsmith.pipeline.checkpoints import history
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.config.parsing import DEFAULTS, select_sections
from seqsmith.pipeline.config.sections import TASK_SECTIONS
from seqsmith.pipeline.distil import speed
from seqsmith.pipeline.inference.session import Session
from seqsmith.pipeline.jobs.loading import Model, open_model
from seqsmith.pipeline.runtimes.engine import Devices, eval_batch_size

log = logging.getLogger(__name__)

FILE = "comparison.json"
# The measures of quality for which the student's share is given, if the task reports them.
_QUALITY = (
    *("rouge1", "rouge2", "rougeL", "bleu", "chrf"),
    *("accuracy", "exact_match", "f1", "micro_f1", "macro_f1", "mcc"),
    *("pearson", "spearman", "mean_absolute_error"),
    *("token_accuracy", "perplexity", "masked_lm_accuracy", "masked_lm_perplexity"),
)
_MOST_TIMED_ROWS = 128
_BYTES_PER_WEIGHT = 4
# These sections describe a network. The others say how rows are read, decoded and scored.
_NETWORK_SECTIONS = ("model", "vocab", "heads", "lm")
_READING_KEYS = (
    *("heads.labels", "heads.threshold", "heads.separator", "heads.per_class"),
    *("lm.eval_streams", "lm.omit_labels"),
)
# Each of these adds a head, which the teacher has only if both models were trained with one.
_EXTRA_HEAD_KEYS = ("masking.weight", "masking.next_sentence", "heads.regression_column")
_EVALUATION_KEYS = ("eval.rows", "eval.batch_size", "eval.precision", "train.seed")


def compare(folder: ModelDir, runtime: Settings, devices: Devices) -> dict[str, Any]:
    """Returns the metrics, size and speed of `teacher` and `student`, and how they relate.

    Args:
        runtime: The settings of that section, which a model directory does not record.
    """
    manifest = folder.manifest()
    saved, data = manifest.settings, manifest.settings["eval.data"]
    shared = runtime | select_sections(saved, ["files"]) | {k: saved[k] for k in _EVALUATION_KEYS}
    student = open_model(folder.path, manifest.task, shared)
    teacher = open_model(saved["distill.teacher"], manifest.task, shared | _teacher_settings(saved))
    models = {"teacher": teacher, "student": student}

    result: dict[str, Any] = {
        name: Session(model, devices).evaluate(data) | _size(model)
        for name, model in models.items()
    }
    result["kept"] = shares_kept(result["teacher"], result["student"])
    config = student.job.config
    count = min(_MOST_TIMED_ROWS, result["student"]["examples"])
    speeds = _speeds(models, first_rows(config.files.read(data), count))
    for name in models:
        result[name]["rows_per_second"] = speeds.get(name)
    result["speedup"] = speeds["student"] / speeds["teacher"] if speeds else None
    result["timing"] = {
        "method": speed.timed_method(student.job.task),
        "rows": count,
        "batch_size": eval_batch_size(config, replicas=1),
        "precision": config.eval.precision,
    }
    return result


def shares_kept(teacher: Mapping[str, Any], student: Mapping[str, Any]) -> dict[str, float | None]:
    """Returns the student's share of each quality, which is above 1 if it beats its teacher.

    A share is None where a ratio would mean nothing, as it does with a teacher's score of 0.
    """
    shares = {}
    for name in _QUALITY:
        if name in teacher and name in student:
            part, whole = student[name], teacher[name]
            if not history.higher_by_name(name):
                part, whole = whole, part
            shares[name] = part / whole if whole > 0 else None
    return shares


def _teacher_settings(student: Settings) -> Settings:
    """Returns the settings with which the teacher reads, decodes and is scored as its student."""
    own = open_source(student["distill.teacher"], student["distill.teacher_config"]).settings
    sections = [name for name in TASK_SECTIONS if name not in _NETWORK_SECTIONS]
    settings = select_sections(student, sections) | {key: student[key] for key in _READING_KEYS}
    for key in _EXTRA_HEAD_KEYS:
        settings[key] = student[key] if own.get(key) else DEFAULTS[key]
    settings["data.weight_column"] = None
    return settings | _teacher_files(student, own)


def _teacher_files(student: Settings, teacher: Settings) -> Settings:
    """Returns the settings that name the teacher's config and vocabulary, if it needs them."""
    config, vocabulary = student["distill.teacher_config"], student["distill.teacher_vocab"]
    # As in training, a teacher without a vocabulary of its own uses its student's.
    if not (vocabulary or teacher.get("vocab.file")):
        vocabulary = student["vocab.file"]
    files = {"warm_start.model_config": config, "vocab.file": vocabulary}
    return {key: path for key, path in files.items() if path}


def _size(model: Model) -> dict[str, int]:
    count = sum(math.prod(weight.shape) for weight in model.job.task.weights().values())
    return {"parameters": count, "weight_bytes": _BYTES_PER_WEIGHT * count}


def _speeds(models: Mapping[str, Model], rows: Data) -> dict[str, float]:
    log.info("Timing the teacher and the student.")
    try:
        return speed.rows_per_second(models, rows)
    except InputError as error:
        # A stream's rows may be too long to score one by one. The rest of the table still holds.
        log.warning("The models are not timed: %s", error)
        return {}
