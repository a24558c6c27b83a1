"""Takes rows to results, for the commands, the public functions and `Predictor` alike."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seqsmith.data import disk
from seqsmith.data.examples import Examples, encode_in_order, log_summary, scratch_for
from seqsmith.data.readers import (
    Data,
    FilesConfig,
    first_rows,
    passed_over,
    require_readable,
    skipped_rows,
)
from seqsmith.data.traits import Purpose
from seqsmith.pipeline.config.parsing import section_of
from seqsmith.pipeline.config.sections import EvalConfig, RuntimeConfig
from seqsmith.pipeline.inference.kept_columns import require_columns, with_columns
from seqsmith.pipeline.inference.outputs import RowObserver, compute_metrics, results_in_order
from seqsmith.pipeline.jobs.job import Path, TaskChoice
from seqsmith.pipeline.jobs.loading import Model, open_model
from seqsmith.pipeline.jobs.precedence import given_settings
from seqsmith.pipeline.jobs.teacher import with_teacher_to_evaluate
from seqsmith.pipeline.onnx.methods import require_convertible
from seqsmith.pipeline.progress import row_progress
from seqsmith.pipeline.runtimes import memory
from seqsmith.pipeline.runtimes.engine import Devices, Engine
from seqsmith.pipeline.runtimes.select import find_devices, make_engine, needs_tensorflow

log = logging.getLogger(__name__)


class Session:
    """Evaluates, predicts and scores with one model, on files or on rows in memory."""

    def __init__(self, model: Model, devices: Devices) -> None:
        if model.job.runs_on_onnx:
            fix = "Use the original checkpoint." if model.job.export else "Leave out --precision."
            require_convertible(model.job, fix)
        self.model = model
        self._devices = devices
        self._most_that_fitted: dict[Purpose, int] = {}

    @classmethod
    def open(
        cls, checkpoint: Path, data: Data, task: TaskChoice, settings: Mapping[str, Any] | None
    ) -> "Session":
        """Opens a checkpoint on the devices that `settings` choose. `data` may supply defaults."""
        given = given_settings(settings)
        runtime, evaluation = section_of(RuntimeConfig, given), section_of(EvalConfig, given)
        devices = find_devices(runtime) if needs_tensorflow(checkpoint, given) else Devices(None)
        data = section_of(FilesConfig, given).read(data)
        # Opening a model may mean a long download, so a fault of the file is looked for first.
        require_readable(data, evaluation.rows)
        return cls(open_model(checkpoint, task, given, data), devices)

    @functools.cached_property
    def engine(self) -> Engine:
        """Loads the weights on first use, so that bad data is refused before that wait."""
        return make_engine(self.model, self._devices)

    @contextlib.contextmanager
    def encoded(self, data: Data, purpose: Purpose) -> Iterator[Examples]:
        """Yields the encoded rows, after checking that there is enough memory to run them."""
        # Only an engine that reads through `tf.data` needs TFRecord files.
        spooled = self._devices.is_serving or self.model.job.runs_on_onnx
        with disk.plain_errors(), scratch_for(spooled=spooled) as folder:
            examples = encode_in_order(self.model.job.task, data, folder, purpose)
            log_summary(examples, data)
            self._require_room(examples, purpose)
            with memory.advice_if_exhausted(self.model.job, purpose):
                yield examples

    def _require_room(self, examples: Examples, purpose: Purpose) -> None:
        # The check would be a noticeable part of each small call of a `Predictor`.
        if examples.count <= self._most_that_fitted.get(purpose, 0):
            return
        if memory.has_ample_room(self.model.job, self._devices, examples, purpose):
            self._most_that_fitted[purpose] = examples.count
        else:
            memory.require_room(self.model.job, self._devices, examples, purpose)

    def evaluate(self, data: Data, observe: RowObserver | None = None) -> dict[str, Any]:
        """Returns the task's metrics, with the distillation losses if there is a teacher."""
        model = dataclasses.replace(self.model, job=with_teacher_to_evaluate(self.model.job))
        session = Session(model, self._devices)
        data = first_rows(model.job.config.files.read(data), model.job.config.eval.rows)
        with session.encoded(data, "evaluate") as examples:
            metrics = compute_metrics(session.engine, data, examples, observe, signatures=True)
        return {"checkpoint": model.name, "step": model.step or 0, **metrics}

    def results(
        self, data: Data, *, score: bool = False, keep: Sequence[str] = ()
    ) -> Iterator[dict[str, Any]]:
        """Yields a result for each row in order, or `{"skipped": reason}` for a skipped row.

        Each result starts with the row's values of the columns in `keep`.
        """
        data = self.model.job.config.files.read(data)
        results = self._results(data, "score" if score else "predict")
        if keep:
            require_columns(data, keep)
            results = with_columns(results, data, keep)
        yield from _insert_skipped(results, passed_over(data))

    def _results(self, data: Data, purpose: Purpose) -> Iterator[dict[str, Any]]:
        cut_off = 0
        with (
            self.encoded(data, purpose) as examples,
            row_progress(
                "scoring" if purpose == "score" else "predicting", examples.rows
            ) as advance,
        ):
            results = results_in_order(self.engine, data, examples, purpose)
            for result in _insert_skipped(results, skipped_rows(data)):
                cut_off += result.get("cut_off") is True
                advance(1)
                yield result
        if cut_off:
            log.warning(
                "%d outputs were cut off at the length limit: see --max_decode_len.", cut_off
            )


def _insert_skipped(
    results: Iterator[dict[str, Any]], reasons: Mapping[int, str]
) -> Iterator[dict[str, Any]]:
    """Adds an entry for each skipped row, so that the results stay aligned with the file."""
    done = 0
    for place, reason in reasons.items():
        yield from itertools.islice(results, place - done)
        yield {"skipped": reason}
        done = place + 1
    yield from results
