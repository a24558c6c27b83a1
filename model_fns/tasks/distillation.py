"""Distillation (Hinton, Vinyals and Dean, 2015, arXiv:1503.02531) around any task with logits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.row import Row
from seqsmith.data.settings import Section, setting
from seqsmith.model_fns.context import Context
from seqsmith.model_fns.measures import Loss, Mean
from seqsmith.model_fns.task import Prediction, Task
from seqsmith.model_fns.weights import Borrowed, Weight

_SCOPE = "teacher/"


@dataclass(frozen=True, kw_only=True)
class DistillConfig(Section):
    """Learning from a teacher's logits as well as from the targets."""

    section = "distill"

    teacher: str | None = setting(None, "A model directory, checkpoint, folder or hf:OWNER/NAME.")
    teacher_config: str | None = setting(None, "As warm_start.model_config, for the teacher.")
    teacher_vocab: str | None = setting(None, "The teacher's vocabulary, if it has none beside it.")
    task_balance: float = setting(
        0.5, "The share of the task's own loss. The rest is the teacher's.", least=0, most=1
    )
    temperature: float = setting(2.0, "Divides both models' logits.", least=0.01, most=100)


def divergence(student: tf.Tensor, teacher: tf.Tensor, temperature: float) -> tf.Tensor:
    """KL(teacher || student) of the softened logits: [..., classes] twice, to [...]."""
    wanted = tf.nn.log_softmax(tf.stop_gradient(teacher) / temperature)
    shares = tf.exp(wanted)
    entropy = -tf.reduce_sum(tf.math.multiply_no_nan(wanted, shares), -1)
    return tf.nn.softmax_cross_entropy_with_logits(shares, student / temperature) - entropy


class Distillation(Task):
    """The student, with one more loss. Its checkpoints and predictions are the student's alone."""

    def __init__(
        self, student: Task, teacher: Task, checkpoint: str, config: DistillConfig
    ) -> None:
        self.student = student
        self.corpus_metrics = student.corpus_metrics
        self._teacher = teacher
        self._checkpoint = checkpoint
        self._config = config

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        balance, temperature = self._config.task_balance, self._config.temperature
        means: dict[str, Mean] = {}
        for name, mean in self.student.measure(context, batch).items():
            if isinstance(mean, Loss):
                mean = replace(mean, coefficient=balance * mean.coefficient)
            means["task_loss" if name == "loss" else name] = mean
        # The teacher's own losses and metrics are not used, so the graph is pruned of them.
        fixed = context._fixed(_SCOPE)
        self._teacher.measure(fixed, batch)
        widths, theirs = ([x.logits.shape[-1] for x in c._logits] for c in (context, fixed))
        if not widths:
            raise InputError(
                f"{type(self.student).__name__} has no logits to distil. "
                "Call context.mark_logits() in its measure()."
            )
        if widths != theirs:
            raise InputError(
                f"The student has logits over {widths} classes, and the teacher over {theirs}. "
                "Give both the same labels, or the same model.vocab_size."
            )
        total = weight = 0.0
        for (logits, mask, to_batch), wanted in zip(context._logits, fixed._logits, strict=True):
            inner = list(range(1, mask.shape.rank))
            gaps = to_batch(divergence(logits, wanted.logits, temperature))
            total += tf.reduce_sum(gaps * mask, inner)
            weight += tf.reduce_sum(mask, inner)
        soft = Loss(total, weight, coefficient=(1 - balance) * temperature**2)
        return means | {"distillation_loss": soft}

    def _borrowed(self) -> Borrowed:
        return Borrowed(self._checkpoint, _SCOPE, self._teacher.weights())

    def features(self) -> Mapping[str, Feature]:
        return self.student.features()

    def weights(self) -> Mapping[str, Weight]:
        return self.student.weights()

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        return self.student.predict(context, batch)

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        return self.student.score(context, batch)

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        return self.student.encode(row, targets=targets)

    def decode(self, prediction: Prediction) -> dict[str, Any]:
        return self.student.decode(prediction)

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, float]:
        return self.student.compare(results)

    def _optional_scopes(self) -> tuple[str, ...]:
        return self.student._optional_scopes()

    def _token_features(self) -> list[str]:
        return self.student._token_features()

    def _why_not_packed(self) -> str | None:
        return self.student._why_not_packed() or self._teacher._why_not_packed()

    def _may_reorder(self) -> bool:
        return self.student._may_reorder()

    def _encoding_key(self) -> str | None:
        return self.student._encoding_key()
