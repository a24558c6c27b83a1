"""Distillation (Hinton, Vinyals and Dean, 2015, arXiv:1503.02531) around any task with logits."""

from collections.abc import Mapping
from dataclasses import dataclass

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch
from seqsmith.data.settings import Section, setting
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.weights import CARRIED, ExternalWeights
from seqsmith.model_fns.tasks.wrapper import Wrapper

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


class Distillation(Wrapper):
    """The student, with one more loss. Its checkpoints and predictions are the student's alone."""

    def __init__(
        self, student: Task, teacher: Task, checkpoint: str, config: DistillConfig
    ) -> None:
        super().__init__(student)
        self.taught_by = teacher
        self._checkpoint = checkpoint
        self._config = config

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        balance, temperature = self._config.task_balance, self._config.temperature
        means = self._inner_means(context, batch, balance)
        # The teacher's own losses and metrics are not used, so the graph is pruned of them.
        fixed = context._fixed(_SCOPE)
        state = {CARRIED + k: batch[CARRIED + _SCOPE + k] for k in self.taught_by._carried()}
        self.taught_by.measure(fixed, {**batch, **state})
        context._kept |= {_SCOPE + name: value for name, value in fixed._kept.items()}
        widths, theirs = ([x.logits.shape[-1] for x in c._logits] for c in (context, fixed))
        if not widths:
            raise InputError(
                f"{type(self.inner).__name__} has no logits to distil. "
                "A regressor has none; a task of your own must call context.mark_logits()."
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

    def _borrowed(self) -> ExternalWeights:
        return ExternalWeights(self._checkpoint, _SCOPE, self.taught_by.weights())

    def _why_not_packed(self) -> str | None:
        return self.inner._why_not_packed() or self.taught_by._why_not_packed()

    def _carried(self) -> Mapping[str, tuple[int, ...]]:
        theirs = {_SCOPE + name: shape for name, shape in self.taught_by._carried().items()}
        return {**self.inner._carried(), **theirs}
