"""Distillation (Hinton, Vinyals and Dean, 2015, arXiv:1503.02531) around any task with logits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.settings import Section, setting
from seqsmith.data.traits import DataTraits, data_traits_of
from seqsmith.model_fns.core.context import Context, forward_pass
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import StepTraits, step_traits_of
from seqsmith.model_fns.core.weights import CARRIED, ExternalWeights
from seqsmith.model_fns.tasks.wrapper import Wrapper

_SCOPE = "teacher/"


@dataclass(frozen=True, kw_only=True)
class DistillConfig(Section):
    """Learning from a teacher's logits as well as from the targets."""

    section = "distill"

    teacher: str | None = setting(None, "A model directory, checkpoint, folder or hf:OWNER/NAME.")
    teacher_config: str | None = setting(None, "The teacher's JSON, like warm_start.model_config.")
    teacher_vocab: str | None = setting(None, "The teacher's vocabulary, if it has none beside it.")
    task_balance: float = setting(
        0.5, "Weight of the task's own loss. Distillation gets 1 minus this.", least=0, most=1
    )
    temperature: float = setting(2.0, "Divides both models' logits.", least=0.01, most=100)


def kl_divergence(student: tf.Tensor, teacher: tf.Tensor, temperature: float) -> tf.Tensor:
    """Returns KL(teacher || student), [...], from logits [..., classes] at a temperature."""
    log_probs = tf.nn.log_softmax(tf.stop_gradient(teacher) / temperature)
    probs = tf.exp(log_probs)
    entropy = -tf.reduce_sum(tf.math.multiply_no_nan(log_probs, probs), -1)
    return tf.nn.softmax_cross_entropy_with_logits(probs, student / temperature) - entropy


class Distillation(Wrapper):
    """Adds a distillation loss. Checkpoints and predictions are those of the student alone."""

    def __init__(
        self, student: Task, teacher: Task, checkpoint: str, config: DistillConfig
    ) -> None:
        super().__init__(student)
        self._teacher = teacher
        self._checkpoint = checkpoint
        self._config = config

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        balance, temperature = self._config.task_balance, self._config.temperature
        means = self.measure_inner(context, batch, balance)
        teacher_context = forward_pass(context).frozen(_SCOPE)
        student, teacher = forward_pass(context), forward_pass(teacher_context)
        carried = step_traits_of(self._teacher).carried_shapes
        state = {CARRIED + name: batch[CARRIED + _SCOPE + name] for name in carried}
        # The teacher's own losses and metrics are not used, so they are pruned from the graph.
        self._teacher.measure(teacher_context, {**batch, **state})
        student.carried.update({_SCOPE + name: x for name, x in teacher.carried.items()})
        widths = [marked.logits.shape[-1] for marked in student.logits]
        teacher_widths = [marked.logits.shape[-1] for marked in teacher.logits]
        if not widths:
            raise InputError(
                f"{type(self.inner).__name__} has no logits to distil. "
                "A regressor has none; a task of your own must call context.mark_logits()."
            )
        if widths != teacher_widths:
            raise InputError(
                f"The student has logits over {widths} classes, and the teacher over "
                f"{teacher_widths}. Give both the same labels, or the same model.vocab_size."
            )
        total = weight = 0.0
        for (logits, mask, to_batch), target in zip(student.logits, teacher.logits, strict=True):
            axes = list(range(1, mask.shape.rank))
            kl = to_batch(kl_divergence(logits, target.logits, temperature))
            total += tf.reduce_sum(kl * mask, axes)
            weight += tf.reduce_sum(mask, axes)
        soft = Loss(total, weight, coefficient=(1 - balance) * temperature**2)
        return means | {"distillation_loss": soft}

    def data_traits(self) -> DataTraits:
        traits = super().data_traits()
        refusal = traits.packing_refusal or data_traits_of(self._teacher).packing_refusal
        return replace(traits, packing_refusal=refusal)

    def step_traits(self) -> StepTraits:
        traits = super().step_traits()
        of_teacher = step_traits_of(self._teacher).carried_shapes
        carried = {_SCOPE + name: shape for name, shape in of_teacher.items()}
        return replace(
            traits,
            external_weights=ExternalWeights(self._checkpoint, _SCOPE, self._teacher.weights()),
            carried_shapes={**traits.carried_shapes, **carried},
        )
