"""What a model directory says about its run. No weight is read, and no task imported."""

import math
import os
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
    MANIFEST,
    METRICS,
    SAMPLES,
    ModelDir,
)
from seqsmith.pipeline.config.parsing import build_config
from seqsmith.pipeline.config.sections import Config
from seqsmith.pipeline.training.samples import PARTS, Sample

Record = dict[str, Any]
"""An int under `step`, and a float under every other name: NaN where the file has null."""
# Beyond this the arithmetic of an axis would overflow.
_LARGEST = 1e300
_WARM_START: dict[str, Any] = {"source": str, "share_of_parameters_loaded": int | float}
_WARM_START |= {"loaded": dict, "new": list, "unused": list}


@dataclass(frozen=True)
class Run:
    """One model directory, as it was when read.

    Attributes:
        name: The shortest end of its path that no other run of the report shares.
        steps: Those that have a checkpoint, rising.
        samples: By the step of their evaluation.
    """

    name: str
    folder: ModelDir
    task: str
    config: Config
    steps: list[int]
    training: list[Record]
    evaluations: list[Record]
    samples: dict[int, list[Sample]]
    warm_start: dict[str, Any] | None

    @property
    def step(self) -> int:
        """The updates made. A line of metrics is about the update that starts at its step."""
        logged = [record["step"] + 1 for record in self.training[-1:]]
        return max([0, *self.steps, *logged, *(record["step"] for record in self.evaluations)])

    @property
    def best(self) -> Record | None:
        return history.best(self.evaluations, self.config.eval)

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
    return [_read(ModelDir(path), _short_name(path, distinct)) for path in distinct]


def _short_name(path: str, paths: Sequence[str]) -> str:
    parts = path.split("/")
    ends = ("/".join(parts[-count:]) for count in range(1, len(parts)))
    others = [other for other in paths if other != path]
    return next((end for end in ends if not any(x.endswith(f"/{end}") for x in others)), path)


def _read(folder: ModelDir, name: str) -> Run:
    _require_model_dir(folder)
    manifest = folder.manifest()
    # In the reverse of the order of writing, so that a live run's evaluation has its samples.
    evaluations = _numbers(folder, EVALUATIONS)
    samples = {r["step"]: _samples(r.get("rows")) for r in _stepped(folder, SAMPLES)}
    return Run(
        name=name,
        folder=folder,
        task=manifest.task,
        config=build_config(manifest.settings),
        steps=folder.steps(),
        training=_numbers(folder, METRICS),
        evaluations=evaluations,
        samples={step: rows for step, rows in samples.items() if rows},
        warm_start=_warm_start(folder.file(REPORT)),
    )


def _require_model_dir(folder: ModelDir) -> None:
    path, fix = folder.path, "Name a folder that seqsmith train was given as --model_dir."
    if not tf.io.gfile.exists(path):
        raise InputError(f"{path} does not exist. {fix}")
    if not tf.io.gfile.isdir(path):
        raise InputError(f"{path} is a file, not a model directory. {fix}")
    if not folder.has_manifest():
        inside = (os.path.join(path, name) for name in files.list_names(path))
        if run := next((x for x in inside if ModelDir(x).has_manifest()), None):
            fix = f"Name the runs in it, such as {run}."
        raise InputError(f"{path} is not a model directory: it has no {MANIFEST}. {fix}")


def _stepped(folder: ModelDir, name: str) -> list[dict[str, Any]]:
    """The last record of each step, in the order of the steps."""
    by_step = {record["step"]: record for record in folder.read_records(name)}
    return [by_step[step] for step in sorted(by_step)]


def _numbers(folder: ModelDir, name: str) -> list[Record]:
    return [
        {key: _number(value) for key, value in record.items()} | {"step": record["step"]}
        for record in _stepped(folder, name)
    ]


def _number(value: Any) -> float:
    return float(value) if isinstance(value, int | float) and abs(value) < _LARGEST else math.nan


def _samples(rows: Any) -> list[Sample]:
    return [
        row
        for row in (rows if isinstance(rows, list) else [])
        if isinstance(row, dict) and all(isinstance(row.get(part), list) for part in PARTS)
    ]


def _warm_start(path: str) -> dict[str, Any] | None:
    if not tf.io.gfile.exists(path):
        return None
    stored = files.read_json_object(path)
    if not all(isinstance(stored.get(key), kind) for key, kind in _WARM_START.items()):
        raise InputError(
            f"{path} is damaged: it must hold {', '.join(_WARM_START)}. Restore it from a copy."
        )
    return stored
