"""Measures the rows per second of several models, as `Predictor` would run them."""

import dataclasses
import statistics
import time
from collections.abc import Mapping

from seqsmith.data import disk
from seqsmith.data.examples import encode_in_order, scratch_for
from seqsmith.data.readers import Data
from seqsmith.data.traits import Purpose, data_traits_of
from seqsmith.model_fns.core.task import Task
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.inference.outputs import results_in_order
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes.engine import Devices, Engine
from seqsmith.pipeline.runtimes.select import make_engine


def timed_method(task: Task) -> Purpose:
    """Returns "predict" if evaluation predicts too. A language model only scores its rows."""
    return "predict" if task.corpus_metrics else "score"


def rows_per_second(models: Mapping[str, Model], rows: Data, rounds: int = 3) -> dict[str, float]:
    """Returns each model's median speed, from text to results, on one device of this machine.

    The models take turns, so that a change in the machine's load affects all of them alike.
    """
    engines = {name: _local_engine(model) for name, model in models.items()}
    # The first pass is not counted, since it traces the graph and prepares kernels for each shape.
    for engine in engines.values():
        _time_one_pass(engine, rows)
    speeds: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(rounds):
        for name, engine in engines.items():
            speeds[name].append(_time_one_pass(engine, rows))
    return {name: statistics.median(values) for name, values in speeds.items()}


def _local_engine(model: Model) -> Engine:
    job = model.job.with_sections(runtime=RuntimeConfig())
    return make_engine(dataclasses.replace(model, job=job), Devices(None, is_serving=True))


def _time_one_pass(engine: Engine, rows: Data) -> float:
    """Returns the rows per second of one pass."""
    task = engine.job.task
    method = encoding = timed_method(task)
    # Encoding for `score` refuses a long text, which evaluation truncates.
    if method == "score" and not data_traits_of(task).stream:
        encoding = "evaluate"
    start = time.perf_counter()
    with disk.plain_errors(), scratch_for(spooled=True) as folder:
        examples = encode_in_order(task, rows, folder, encoding)
        count = sum(1 for _ in results_in_order(engine, rows, examples, method))
    return count / (time.perf_counter() - start)
