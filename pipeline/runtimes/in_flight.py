"""Lets an engine run several batches at once on a CPU.

The ops of one decoding step are small and follow one another, so one batch leaves cores idle.
"""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from seqsmith.data.examples import Examples
from seqsmith.data.traits import Purpose
from seqsmith.pipeline.runtimes import machine, memory
from seqsmith.pipeline.runtimes.engine import Engine

Input = TypeVar("Input")
Result = TypeVar("Result")

_IN_FLIGHT = 2


def batches_in_flight(engine: Engine, examples: Examples, *, score: bool) -> int:
    """Returns how many batches TensorFlow runs at once: 1, unless more are likely to fit."""
    job, runtime = engine.job, engine.job.config.runtime
    # A user's own task may not be safe in threads, and its need for memory is unknown.
    if job.built_in is None or runtime.eager or examples.count <= engine.batch_size:
        return 1
    if not machine.runs_on_cpu(runtime) or machine.cores() < _IN_FLIGHT:
        return 1
    purpose: Purpose = "score" if score else "predict"
    fits = memory.has_ample_room(job, engine.devices, examples, purpose, batches=_IN_FLIGHT)
    return _IN_FLIGHT if fits else 1


def map_in_flight(
    function: Callable[[Input], Result],
    inputs: Iterable[Input],
    count: int,
    *,
    interrupt: Callable[[], None] | None = None,
) -> Iterator[Result]:
    """Yields the function's results in order, from up to `count` calls at once.

    After an error, Ctrl-C or an early close, it waits only for the calls that have begun. It first
    calls `interrupt`, which should make those return soon.
    """
    if count == 1 and not interrupt:
        yield from map(function, inputs)
        return
    pool = ThreadPoolExecutor(count)
    waiting: collections.deque[Future[Result]] = collections.deque()
    try:
        for item in inputs:
            waiting.append(pool.submit(function, item))
            # The queue keeps a thread busy when its call ends before an earlier one.
            if len(waiting) >= 2 * count:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        if interrupt:
            interrupt()
        pool.shutdown(cancel_futures=True)
