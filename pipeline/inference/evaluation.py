"""One evaluation of one checkpoint, for training and for the `evaluate` command alike."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

from seqsmith.data.examples import Examples
from seqsmith.data.readers import Data, read_rows, skip_count
from seqsmith.data.row import Row
from seqsmith.pipeline.progress import row_progress
from seqsmith.pipeline.runtimes.base import Runtime

RowObserver = Callable[[Row, dict[str, Any]], None]
"""Is shown each row, and its decoded prediction."""


def evaluate_checkpoint(
    runtime: Runtime,
    checkpoint: str,
    data: Data,
    examples: Examples,
    beat: Callable[[], None] = lambda: None,
    observe: RowObserver = lambda row, result: None,
) -> dict[str, Any]:
    """`examples` are `data`, encoded. `beat` is called whenever there has been progress."""
    task = runtime.job.task
    passes = 2 if task.corpus_metrics else 1
    with row_progress("evaluating", passes * examples.count) as show:

        def advance(rows: int) -> None:
            show(rows)
            beat()

        def results() -> Generator[tuple[Any, dict[str, Any]], None, None]:
            predictions = runtime.predict(examples, checkpoint, score=False)
            for prediction, row in zip(predictions, read_rows(data), strict=True):
                observe(row, result := task.decode(prediction))
                yield row, result
                advance(1)

        metrics = runtime.measure(examples, checkpoint, advance)
        if task.corpus_metrics:
            with contextlib.closing(results()) as pairs:
                metrics |= {name: float(value) for name, value in task.compare(pairs).items()}
    return {"examples": examples.rows, **skip_count(data), **metrics}
