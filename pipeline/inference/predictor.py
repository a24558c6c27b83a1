"""A model that is loaded once and answers many calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import EXAMPLE_INDEX, needed_features, parse, serialize
from seqsmith.data.ordering import by_length, in_order
from seqsmith.data.readers import read_rows
from seqsmith.data.traits import data_traits_of
from seqsmith.pipeline.jobs.job import Path, TaskChoice
from seqsmith.pipeline.jobs.loading import open_model
from seqsmith.pipeline.runtimes.base import eval_batch_size
from seqsmith.pipeline.runtimes.grappler import function_options
from seqsmith.pipeline.runtimes.traced import Served


class Predictor:
    """Gives the results of `predict`, on one device. The arguments are `evaluate`'s."""

    def __init__(
        self,
        checkpoint: Path,
        *,
        task: TaskChoice = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        model = open_model(checkpoint, task, settings)
        self._job, self._served = model.job, Served(model)
        specs = {**self._served.specs, EXAMPLE_INDEX: tf.TensorSpec([None], tf.int32)}
        traced = tf.function(self._served.predict, autograph=False)
        self._predict = traced.get_concrete_function(specs)

    def predict(self, rows: Sequence[str | Mapping[str, Any]]) -> list[dict[str, Any]]:
        """One result for each row. A row is a dict of columns, or for seq2seq just its text."""
        if isinstance(rows, str | Mapping):
            raise InputError("predict takes a list of rows. For one, write predict([row]).")
        task, config = self._job.task, self._job.config
        features, size = needed_features(task, targets=False), eval_batch_size(config, 1)
        named = [{config.data.inputs_column: r} if isinstance(r, str) else r for r in rows]
        records = [serialize(task.encode(r, targets=False), features, r) for r in read_rows(named)]
        pairs = list(
            by_length(records, size) if data_traits_of(task).may_reorder else enumerate(records)
        )
        results = []
        for start in range(0, len(pairs), size):
            indices, part = zip(*pairs[start : start + size], strict=True)
            batch = parse(tf.constant(part), features, static=False)
            with function_options(config.runtime):
                outputs = self._predict({**batch, EXAMPLE_INDEX: tf.constant(indices)})
            arrays = {name: output.numpy() for name, output in outputs.items()}
            results += [task.decode({k: x[i] for k, x in arrays.items()}) for i in range(len(part))]
        return list(in_order((index for index, _ in pairs), results))
