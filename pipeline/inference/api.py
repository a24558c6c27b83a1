"""Defines the public functions that evaluate, predict and score, and `Predictor`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data
from seqsmith.pipeline.config.python_advice import advice_for_python
from seqsmith.pipeline.inference.session import Session
from seqsmith.pipeline.jobs.job import Path, TaskChoice
from seqsmith.pipeline.jobs.loading import open_model
from seqsmith.pipeline.jobs.precedence import given_settings
from seqsmith.pipeline.runtimes import gpu
from seqsmith.pipeline.runtimes.engine import Devices
from seqsmith.pipeline.runtimes.select import needs_tensorflow


@advice_for_python()
def evaluate(
    checkpoint: Path,
    data: Data,
    *,
    task: TaskChoice = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Returns the `checkpoint` used, its `step`, the number of `examples`, and every metric.

    Args:
        checkpoint: A model directory (its best checkpoint, else its newest), a checkpoint
            prefix, a Hugging Face folder or `hf:OWNER/NAME`.
        data: A path, as the commands take it, or a list of dicts.
        task: Needed for a model of your own task, as it was for `train`.
        settings: Maps `section.key` to a value, or a section to a dict of its keys.
    """
    return Session.open(checkpoint, data, task, settings).evaluate(data)


def predict(
    checkpoint: Path,
    data: Data,
    *,
    task: TaskChoice = None,
    settings: Mapping[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields one prediction for each row, in order. The arguments are `evaluate`'s."""
    with advice_for_python():
        yield from Session.open(checkpoint, data, task, settings).results(data)


def score(
    checkpoint: Path,
    data: Data,
    *,
    task: TaskChoice = None,
    settings: Mapping[str, Any] | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields the score of each row's target, in order. The arguments are `evaluate`'s."""
    with advice_for_python():
        yield from Session.open(checkpoint, data, task, settings).results(data, score=True)


class Predictor:
    """Loads a model once, on one device, to answer many calls. The arguments are `evaluate`'s."""

    @advice_for_python()
    def __init__(
        self,
        checkpoint: Path,
        *,
        task: TaskChoice = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        if needs_tensorflow(checkpoint, given_settings(settings)):
            gpu.set_up()
        devices = Devices(None, is_serving=True)
        self._session = Session(open_model(checkpoint, task, settings), devices)
        # Making the engine loads the weights, after which their files are not needed.
        self._column = self._session.engine.job.config.data.inputs_column

    def predict(self, rows: Sequence[str | Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Returns a prediction for each row: a dict of columns, or a built-in task's input text."""
        return self._results(rows, "predict")

    def score(self, rows: Sequence[str | Mapping[str, Any]]) -> list[dict[str, Any]]:
        """Returns the score of each row's target, or of a language model's input text."""
        return self._results(rows, "score")

    @advice_for_python()
    def _results(self, rows: Sequence[Any], method: str) -> list[dict[str, Any]]:
        if isinstance(rows, str | Mapping):
            raise InputError(f"{method} takes a list of rows. For one, write {method}([row]).")
        named = [{self._column: row} if isinstance(row, str) else row for row in rows]
        return list(self._session.results(named, score=method == "score")) if named else []
