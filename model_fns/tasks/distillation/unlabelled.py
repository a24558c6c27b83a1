"""Training rows that have no target, and so learn from the teacher alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.row import Row
from seqsmith.data.traits import DataTraits, Purpose, WrittenText, row_encoder
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.wrapper import Wrapper

_HAS_TARGET = "has_target"


class PartlyLabelled(Wrapper):
    """Accepts training rows without a target, and leaves them out of the task's own measures."""

    inner: BuiltInTask

    def features(self) -> Mapping[str, Feature]:
        return {**self.inner.features(), _HAS_TARGET: Feature("float32", target=True)}

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        def if_labelled(x: tf.Tensor | float) -> tf.Tensor:
            return tf.cast(x, tf.float32) * batch[_HAS_TARGET]

        return {
            name: replace(mean, total=if_labelled(mean.total), weight=if_labelled(mean.weight))
            for name, mean in self.inner.measure(context, batch).items()
        }

    def data_traits(self) -> DataTraits:
        traits = super().data_traits()
        if written := traits.written_text:
            read = written.read
            written = WrittenText(
                lambda row: "" if self.inner.lacks_target(row) else read(row), written.vocabulary
            )
        return replace(traits, examples=self._examples, written_text=written)

    def _examples(self, row: Row, purpose: Purpose) -> Sequence[Mapping[str, Any]]:
        is_unlabelled = purpose == "train" and self.inner.lacks_target(row)
        if is_unlabelled:
            examples = self.inner.encode_unlabelled(row)
        else:
            examples = row_encoder(self.inner, purpose)(row)
        row.count("rows without a target", is_unlabelled)
        return [{**example, _HAS_TARGET: not is_unlabelled} for example in examples]
