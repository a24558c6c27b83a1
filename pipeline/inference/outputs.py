"""Turns encoded examples into results and metrics, for inference and for training."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples
from seqsmith.data.ordering import in_order, sorted_copy
from seqsmith.data.readers import Data, read_rows, skip_count, source_name
from seqsmith.data.row import Row
from seqsmith.data.traits import Purpose, data_traits_of
from seqsmith.model_fns.core.task import Prediction, Task
from seqsmith.pipeline.progress import row_progress
from seqsmith.pipeline.runtimes.engine import Engine

RowObserver = Callable[[Row, dict[str, Any]], None]
"""Receives each row of an evaluation, and its decoded prediction."""


def results_in_order(
    engine: Engine, data: Data, examples: Examples, purpose: Purpose
) -> Iterator[dict[str, Any]]:
    """Yields each row's prediction or score as JSON values. `examples` holds `data` encoded."""
    task, score = engine.job.task, purpose == "score"
    windows_of = data_traits_of(task).windows
    with contextlib.closing(_outputs_in_order(engine, examples, score=score)) as outputs:
        if windows_of is None:
            yield from (Task.decode(task, x) if score else task.decode(x) for x in outputs)
            return
        changed = InputError(f"{source_name(data)} changed while it was in use. Run this again.")
        # Reading the rows again spares keeping every text and its offsets in memory.
        for row in read_rows(data):
            windows = windows_of(row, purpose)
            parts = list(itertools.islice(outputs, len(windows)))
            if len(parts) < len(windows):
                raise changed
            yield windows.join_scores(parts) if score else windows.join(parts)
        if next(outputs, None) is not None:
            raise changed


def _outputs_in_order(
    engine: Engine, examples: Examples, *, score: bool
) -> Generator[Prediction, None, None]:
    task = engine.job.task
    with contextlib.ExitStack() as stack:
        indices: Sequence[int] = range(examples.count)
        # Sorting by length saves padding, except on a TPU, whose shapes are static.
        if data_traits_of(task).may_reorder and not engine.job.config.runtime.use_tpu:
            examples, indices = stack.enter_context(sorted_copy(examples, engine.batch_size))
        yield from in_order(indices, engine.predict(examples, score=score))


def compute_metrics(
    engine: Engine,
    data: Data,
    examples: Examples,
    observe: RowObserver | None = None,
    on_progress: Callable[[], None] = lambda: None,
    *,
    signatures: bool = False,
) -> dict[str, Any]:
    """Returns every loss and metric of the task on `data`, which `examples` holds encoded.

    With `signatures`, it also returns the texts that say how a metric such as BLEU was computed.
    """
    task = engine.job.task
    predicted = examples.rows if task.corpus_metrics else 0
    with row_progress("evaluating", examples.count + predicted) as show:

        def advance(rows: int) -> None:
            show(rows)
            on_progress()

        def rows_with_results() -> Generator[tuple[Any, dict[str, Any]], None, None]:
            results = results_in_order(engine, data, examples, "evaluate")
            for result, row in zip(results, read_rows(data), strict=True):
                if observe:
                    observe(row, result)
                yield row, result
                advance(1)

        metrics: dict[str, Any] = engine.measure(examples, advance)
        if task.corpus_metrics:
            with contextlib.closing(rows_with_results()) as pairs:
                for name, value in task.compare(pairs).items():
                    if not name.endswith("_signature"):
                        metrics[name] = float(value)
                    elif signatures:
                        metrics[name] = value
    return {"examples": examples.rows, **skip_count(data), **metrics}
