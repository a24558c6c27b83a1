"""Runs a model on ONNX Runtime: any model in int8, and an ONNX export in its own precision."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from seqsmith.data.examples import Examples
from seqsmith.model_fns.core.task import Prediction
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.onnx import cache
from seqsmith.pipeline.onnx.batching import Arrays, by_tokens, decoding_sizes, stacked
from seqsmith.pipeline.onnx.methods import SUMS, Method
from seqsmith.pipeline.runtimes import machine
from seqsmith.pipeline.runtimes.engine import Devices, Engine
from seqsmith.pipeline.runtimes.in_flight import map_in_flight

# Small ops gain little from threads, so the cores are first shared among batches. Each batch in
# flight takes memory of its own.
_MOST_IN_FLIGHT = 4
_FATAL_ONLY = 4


class OnnxEngine(Engine):
    """Converts the task's graphs when they are first needed, and runs several batches at once."""

    @classmethod
    def suits(cls, job: Job, devices: Devices) -> bool:
        return job.runs_on_onnx

    def load(self, model: Model) -> None:
        self._file = functools.cache(functools.partial(cache.model_file, model))
        self._session = functools.cache(self._open)
        self._cores = machine.cores()
        if self.devices.is_serving:
            self._session("predict", self._cores)  # So that the first call does not wait.

    def predict(self, examples: Examples, *, score: bool) -> Iterator[Prediction]:
        for outputs in self._each_batch("score" if score else "predict", examples):
            for row in zip(*outputs.values(), strict=True):
                yield dict(zip(outputs, row, strict=True))

    def measure(self, examples: Examples, advance: Callable[[int], None]) -> dict[str, float]:
        sums = np.zeros([])
        for outputs in self._each_batch("measure", examples):
            sums = sums + outputs[SUMS].sum(0, np.float64)
            advance(len(outputs[SUMS]))
        metrics = _run(self._session("finish", 1), {SUMS: sums.astype(np.float32)})
        return {name: float(value) for name, value in metrics.items()}

    def _open(self, method: Method, threads: int) -> Any:
        return _open_session(self._file(method), threads)

    def _each_batch(self, method: Method, examples: Examples) -> Iterator[Arrays]:
        """Yields the outputs of each batch in order."""
        import onnxruntime

        workers = min(self._cores, _MOST_IN_FLIGHT)
        batches = self._batches(method, examples, workers)
        first = list(itertools.islice(batches, workers))
        # A session's threads serve all the calls that are in it, and each caller works too. Each
        # session holds its own copy of the weights, so there are only two kinds.
        session = self._session(method, self._cores - (workers - 1 if first[1:] else 0))
        # A thread would add to a served row's latency. Without one, Ctrl-C waits for the row.
        if examples.count == 1 and self.devices.is_serving:
            yield _run(session, first[0])
            return
        options = onnxruntime.RunOptions()
        yield from map_in_flight(
            lambda batch: _run(session, batch, options),
            itertools.chain(first, batches),
            workers,
            interrupt=lambda: setattr(options, "terminate", True),
        )

    def _batches(self, method: Method, examples: Examples, workers: int) -> Iterator[Arrays]:
        built_in, rows = self.job.built_in, examples.arrays()
        assert built_in is not None
        generates = built_in.model.num_decoder_layers and built_in.footprint().generates
        if generates and method == "predict":
            sizes = decoding_sizes(
                examples.count, self.batch_size, workers, streams=not self.devices.is_serving
            )
            return stacked((list(itertools.islice(rows, n)) for n in sizes), examples.features)
        return stacked(by_tokens(rows, self.job.config.eval.batch_size), examples.features)


def _open_session(path: str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY  # Its errors are raised as well.
    # The converter has done what its optimizer would, which would only delay the start.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # It would plan the memory for each new shape, and shapes seldom recur.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(os.fspath(path), options, ["CPUExecutionProvider"])


def _run(session: Any, batch: Arrays, options: Any = None) -> Arrays:
    names = [output.name for output in session.get_outputs()]
    inputs = {wanted.name: batch[wanted.name] for wanted in session.get_inputs()}
    return dict(zip(names, session.run(names, inputs, options), strict=True))
