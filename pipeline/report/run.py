"""Reads a run from its model directory, without loading weights or importing its task."""

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.model_fns.warm_start import REPORT
from seqsmith.pipeline.checkpoints import history
from seqsmith.pipeline.checkpoints.model_dir import (
    EVALUATIONS,
    INVOCATIONS,
    MANIFEST,
    METRICS,
    SAMPLES,
    ModelDir,
)
from seqsmith.pipeline.checkpoints.onnx_export import refuse_export
from seqsmith.pipeline.config.parsing import build_config
from seqsmith.pipeline.config.sections import Config
from seqsmith.pipeline.report.predictions import Predictions, read_predictions

Record = dict[str, Any]
"""One logged line: an int `step`, and a float for each scalar (NaN where the file has null)."""
# Larger values count as not finite, since they would overflow a chart's axis.
_LARGEST = 1e300
_LONGEST_SECONDS = 1e9
_WARM_START: dict[str, Any] = {"source": str, "share_of_parameters_loaded": int | float}
_WARM_START |= {"loaded": dict, "new": list, "unused": list}


@dataclass(frozen=True)
class Run:
    """A snapshot of one model directory.

    Attributes:
        name: The shortest end of its path that no other run of the report shares.
        steps: The steps that have a checkpoint, in ascending order.
        samples: The saved predictions, by the step of their evaluation.
        command: The command line that started the run, unless Python did or it is not recorded.
        seconds: How long it has trained, over all resumes, or 0 if that is not recorded.
    """

    name: str
    folder: ModelDir
    task: str
    config: Config
    steps: list[int]
    training: list[Record]
    evaluations: list[Record]
    samples: dict[int, Predictions]
    command: str | None
    seconds: float
    warm_start: dict[str, Any] | None

    @property
    def step(self) -> int:
        """Returns the number of updates made. Metrics logged at step t come from update t + 1."""
        logged = [record["step"] + 1 for record in self.training[-1:]]
        return max([0, *self.steps, *logged, *(record["step"] for record in self.evaluations)])

    @property
    def best(self) -> Record | None:
        return history.best(self.evaluations, self.config.eval)

    @property
    def best_step(self) -> int | None:
        return self.best["step"] if self.best else None

    @property
    def state(self) -> str:
        last = self.config.train.steps
        if last is None:
            return "weights only"
        if self.step >= last:
            return "finished"
        stopped = history.out_of_patience(self.evaluations, self.config.eval)
        return "stopped early" if stopped else "unfinished"


def read_runs(paths: Sequence[str]) -> list[Run]:
    if not all(paths):
        raise InputError("--model_dir is empty. Name the folder of a run.")
    distinct = list(dict.fromkeys(map(files.absolute, paths)))
    return [_read_run(ModelDir(path), _short_name(path, distinct)) for path in distinct]


def _short_name(path: str, paths: Sequence[str]) -> str:
    parts = path.split("/")
    ends = ("/".join(parts[-count:]) for count in range(1, len(parts)))
    others = [other for other in paths if other != path]
    return next((end for end in ends if not any(x.endswith(f"/{end}") for x in others)), path)


def _read_run(folder: ModelDir, name: str) -> Run:
    refuse_export(folder.path)
    _require_model_dir(folder)
    manifest = folder.manifest()
    # Training writes the samples first, so in this order a live run's evaluation has its samples.
    evaluations = _read_scalars(folder, EVALUATIONS)
    samples = {r["step"]: read_predictions(r) for r in _read_records(folder, SAMPLES)}
    invocations = _read_records(folder, INVOCATIONS)
    words = invocations[0].get("command") if invocations else None
    durations = [_to_float(record.get("seconds")) for record in invocations]
    return Run(
        name=name,
        folder=folder,
        task=manifest.task,
        config=build_config(manifest.settings),
        steps=folder.steps(),
        training=_read_scalars(folder, METRICS),
        evaluations=evaluations,
        samples={step: found for step, found in samples.items() if found.rows},
        command=shlex.join(["seqsmith", *map(str, words)]) if isinstance(words, list) else None,
        seconds=sum(seconds for seconds in durations if 0 < seconds < _LONGEST_SECONDS),
        warm_start=_read_warm_start(folder.file(REPORT)),
    )


def _require_model_dir(folder: ModelDir) -> None:
    path, fix = folder.path, "Name a folder that seqsmith train was given as --model_dir."
    if not tf.io.gfile.exists(path):
        raise InputError(f"{path} does not exist. {fix}")
    if not tf.io.gfile.isdir(path):
        raise InputError(f"{path} is a file, not a model directory. {fix}")
    if not folder.has_manifest():
        inside = (os.path.join(path, name) for name in files.list_names(path))
        if run := next((child for child in inside if ModelDir(child).has_manifest()), None):
            fix = f"Name the runs in it, such as {run}."
        raise InputError(f"{path} is not a model directory: it has no {MANIFEST}. {fix}")


def _read_records(folder: ModelDir, name: str) -> list[dict[str, Any]]:
    """Returns the last record of each step in a JSON Lines file, sorted by step."""
    by_step = {record["step"]: record for record in folder.read_records(name)}
    return [by_step[step] for step in sorted(by_step)]


def _read_scalars(folder: ModelDir, name: str) -> list[Record]:
    return [
        {key: _to_float(value) for key, value in record.items()} | {"step": record["step"]}
        for record in _read_records(folder, name)
    ]


def _to_float(value: Any) -> float:
    return float(value) if isinstance(value, int | float) and abs(value) < _LARGEST else math.nan


def _read_warm_start(path: str) -> dict[str, Any] | None:
    if not tf.io.gfile.exists(path):
        return None
    stored = files.read_json_object(path)
    if not all(isinstance(stored.get(key), kind) for key, kind in _WARM_START.items()):
        raise InputError(
            f"{path} is damaged: it must hold {', '.join(_WARM_START)}. Restore it from a copy."
        )
    return stored
