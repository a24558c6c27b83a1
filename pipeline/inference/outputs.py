"""Turns encoded examples into results and metrics, for inference and for training."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from seqsmith.data.examples import Examples
from seqsmith.data.ordering import in_order, sorted_copy
from seqsmith.data.readers import Data, read_rows, skip_count
from seqsmith.data.row import Row
from seqsmith.data.traits import data_traits_of
from seqsmith.model_fns.core.task import Task
from seqsmith.pipeline.progress import row_progress
from seqsmith.pipeline.runtimes.engine import Engine

RowObserver = Callable[[Row, dict[str, Any]], None]
"""Receives each row of an evaluation, and its decoded prediction."""


def results_in_order(
    engine: Engine, examples: Examples, *, score: bool = False
) -> Iterator[dict[str, Any]]:
    """Yields each example's prediction, or its score, as JSON values."""
    task = engine.job.task
    with contextlib.ExitStack() as stack:
        indices: Sequence[int] = range(examples.count)
        # Sorting by length saves padding, except on a TPU, whose shapes are static.
        if data_traits_of(task).may_reorder and not engine.job.config.runtime.use_tpu:
            examples, indices = stack.enter_context(sorted_copy(examples, engine.batch_size))
        for output in in_order(indices, engine.predict(examples, score=score)):
            yield Task.decode(task, output) if score else task.decode(output)


def compute_metrics(
    engine: Engine,
    data: Data,
    examples: Examples,
    observe: RowObserver | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Returns every loss and metric of the task on `data`, which `examples` holds encoded."""
    task = engine.job.task
    passes = 2 if task.corpus_metrics else 1
    with row_progress("evaluating", passes * examples.count) as show:

        def advance(rows: int) -> None:
            show(rows)
            on_progress()

        def rows_with_results() -> Generator[tuple[Any, dict[str, Any]], None, None]:
            results = results_in_order(engine, examples)
            for result, row in zip(results, read_rows(data), strict=True):
                if observe:
                    observe(row, result)
                yield row, result
                advance(1)

        metrics = engine.measure(examples, advance)
        if task.corpus_metrics:
            with contextlib.closing(rows_with_results()) as pairs:
                metrics |= {name: float(value) for name, value in task.compare(pairs).items()}
    return {"examples": examples.rows, **skip_count(data), **metrics}
