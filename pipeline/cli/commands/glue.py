"""Runs `seqsmith glue`, which fine-tunes, evaluates on the dev set and predicts the test set."""

import logging
import os
from typing import Any

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.formats.glue import GlueTask, find_task, read_split
from seqsmith.data.row import Row
from seqsmith.data.settings import Settings
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.config.parsing import section_of, select_sections
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.inference import api
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings
from seqsmith.pipeline.jobs.resolve import named_source
from seqsmith.pipeline.runtimes.select import find_devices
from seqsmith.pipeline.training import prepare

log = logging.getLogger(__name__)

_LENGTH = 128
_BATCH_SIZE = 16
_HIGHEST_SCORE = 5.0
_FILE_SUFFIXES = {"": "", "_matched": "-m", "_mismatched": "-mm"}


def glue(arguments: Arguments) -> Results:
    task, given = find_task(arguments.options["task_name"]), arguments.settings
    # Every split is read first, so that a bad row is reported before training starts.
    names = ["train", *(split + part for split in ("dev", "test") for part in task.parts)]
    splits = {name: read_split(task, arguments.options["data_dir"], name) for name in names}
    if empty := [name for name, rows in splits.items() if not (rows or name.startswith("test"))]:
        raise InputError(f"{task.name}'s {empty[0]} split has no rows. Check --data_dir.")
    kind = "classification" if task.labels else "regression"
    outcome = prepare.train(None, splits["train"], task=kind, settings=_add_recipe(task, given))

    checkpoint, used = outcome["checkpoint"], select_sections(given, ["eval", "runtime"])
    results: dict[str, Any] = {"task": task.name, "step": outcome["step"]}
    results["train_examples"] = len(splits["train"] or ())
    texts = {}
    for part in task.parts:
        metrics = api.evaluate(checkpoint, splits[f"dev{part}"] or [], settings=used)
        for name in ("examples", "loss", *task.metrics):
            values = [metrics[single] for single in name.split("_and_")]
            results[name + part] = sum(values) / len(values) if len(values) > 1 else values[0]
        if rows := splits[f"test{part}"]:
            predictions = list(api.predict(checkpoint, rows, settings=used))
            texts[f"{task.name}{_FILE_SUFFIXES[part]}.tsv"] = _submission_text(rows, predictions)
        else:
            log.warning("There is no test%s.tsv with rows, so no submission is written.", part)
    texts["eval_results.txt"] = "".join(f"{key} = {results[key]}\n" for key in sorted(results))
    paths = {os.path.join(os.path.dirname(checkpoint), name): text for name, text in texts.items()}
    if find_devices(section_of(RuntimeConfig, given)).is_chief:
        for path, text in paths.items():
            files.write_atomically(path, text)
    yield results | {"files": list(paths)}


def _add_recipe(task: GlueTask, given: LayeredSettings) -> LayeredSettings:
    """Adds BERT's fine-tuning recipe as defaults. The task chooses the optimizer and schedule."""
    recipe: Settings = {"data.inputs_column": "inputs", "data.targets_column": "targets"}
    recipe["data.pair_column"] = "pair" if len(task.texts) > 1 else None
    if task.labels:
        recipe |= {"heads.labels": task.labels, "heads.regression_column": None}
    if not ModelDir(given["train.model_dir"]).steps():
        source = named_source(given)
        limit = source.settings.get("model.max_positions", _LENGTH) if source else _LENGTH
        recipe |= {"train.batch_size": _BATCH_SIZE, "data.max_input_len": min(limit, _LENGTH)}
        recipe["heads.one_logit"] = False
        # Five tasks name their classes 0 and 1, so equal labels do not prove that a head fits.
        if source and task.labels and "classifier/bias" in source.shapes:
            recipe["warm_start.new"] = ("^classifier/",)
    if "heads.labels" in given:
        raise InputError("A submission file holds GLUE's own label words. Leave out heads.labels.")
    return given.add(Layer.COMMAND, recipe)


def _submission_text(rows: list[Row], predictions: list[dict[str, Any]]) -> str:
    lines = ["index\tprediction"]
    for row, result in zip(rows, predictions, strict=True):
        value = result["prediction"]
        # GLUE's server refuses a score outside its range.
        text = value if isinstance(value, str) else f"{min(max(value, 0), _HIGHEST_SCORE):.3f}"
        lines.append(f"{row['index']}\t{text}")
    return "\n".join(lines) + "\n"
