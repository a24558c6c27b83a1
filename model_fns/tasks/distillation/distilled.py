"""Distillation (Hinton, Vinyals and Dean, 2015, arXiv:1503.02531) around any task with logits."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.traits import DataTraits, data_traits_of
from seqsmith.model_fns.core.context import Context, ForwardPass, forward_pass
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import StepTraits, step_traits_of
from seqsmith.model_fns.core.weights import CARRIED, TRAINING_ONLY, ExternalWeights, Weight
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.distillation import divergences, hidden
from seqsmith.model_fns.tasks.distillation.config import DistillConfig
from seqsmith.model_fns.tasks.distillation.on_policy import on_policy_loss
from seqsmith.model_fns.tasks.distillation.relations import relation_loss
from seqsmith.model_fns.tasks.distillation.requirements import require_supported
from seqsmith.model_fns.tasks.distillation.sides import Side
from seqsmith.model_fns.tasks.distillation.unlabelled import PartlyLabelled
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask
from seqsmith.model_fns.tasks.wrapper import Wrapper, built_in_of

SHARED_WEIGHTS = "^(encoder|embeddings)/"
"""Matches the weights that an encoder reads, which `distill.share_encoder` freezes."""
_SCOPE = "teacher/"


class Distillation(Wrapper):
    """Adds a teacher's losses. Predictions are those of the student alone.

    Evaluation adds only the loss on logits, so that `loss` can be compared between recipes.
    """

    def __init__(
        self, student: Task, teacher: Task, checkpoint: str, config: DistillConfig
    ) -> None:
        require_supported(student, teacher, config)
        super().__init__(PartlyLabelled(student) if config.allow_unlabelled else student)
        self._teacher = teacher
        self._checkpoint = checkpoint
        self._config = config
        names = teacher.weights() if config.share_encoder else ()
        self.shared_names = [name for name in names if re.match(SHARED_WEIGHTS, name)]

    def weights(self) -> Mapping[str, Weight]:
        weights = dict(self.inner.weights())
        for stack in self._matched_stacks():
            student, teacher = self._built_ins()
            weights |= hidden.projection_weights(student.model, teacher.model, stack)
        return weights

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        config = self._config
        teacher_context = forward_pass(context).frozen(_SCOPE, self.shared_names)
        student, teacher = forward_pass(context), forward_pass(teacher_context)
        if context.training:
            looks_inside = config.hidden_weight or config.relation_weight or config.on_policy_weight
            for side in (student, teacher):
                side.records_stacks = bool(looks_inside)
                side.needs_every_token = bool(config.hidden_weight)
        if config.share_encoder:
            memory = cast(Seq2SeqTask, self._teacher).memory(teacher_context, batch)
            student.given_memory = teacher.given_memory = memory.values
            student.stacks.update(teacher.stacks)
        means = self.measure_inner(context, batch, config.task_balance)
        carried = step_traits_of(self._teacher).carried_shapes
        state = {CARRIED + name: batch[CARRIED + _SCOPE + name] for name in carried}
        # The teacher's own losses and metrics are not used, so they are pruned from the graph.
        self._teacher.measure(teacher_context, {**batch, **state})
        student.carried.update({_SCOPE + name: x for name, x in teacher.carried.items()})
        if student.estimates and teacher.estimates:
            means["distillation_loss"] = self._estimates_loss(student, teacher)
        else:
            means["distillation_loss"] = self._logits_loss(student, teacher)
        if student.records_stacks:
            means |= self._inner_losses(context, teacher_context)
        return {name: _without_idle_gradient(mean) for name, mean in means.items()}

    def _logits_loss(self, student: ForwardPass, teacher: ForwardPass) -> Loss:
        config = self._config
        widths = [marked.logits.shape[-1] for marked in student.logits]
        teacher_widths = [marked.logits.shape[-1] for marked in teacher.logits]
        if not widths:
            raise InputError(
                f"{type(self.inner).__name__} has no logits to distil. "
                "A task of your own must call context.mark_logits()."
            )
        if widths != teacher_widths:
            raise InputError(
                f"The student has logits over {widths} classes, and the teacher over "
                f"{teacher_widths}. Give both the same labels, or the same model.vocab_size."
            )
        # A run on logits alone keeps the slower kernel, so that saved runs resume bit for bit.
        kl_divergence = divergences.forward_kl if config.extras() else divergences.fused_kl
        total = weight = 0.0
        for (logits, mask, to_batch), target in zip(student.logits, teacher.logits, strict=True):
            axes = list(range(1, mask.shape.rank))
            kl = to_batch(kl_divergence(logits, target.logits, config.temperature))
            total += tf.reduce_sum(kl * mask, axes)
            weight += tf.reduce_sum(mask, axes)
        return Loss(total, weight, coefficient=(1 - config.task_balance) * config.temperature**2)

    def _estimates_loss(self, student: ForwardPass, teacher: ForwardPass) -> Loss:
        """Returns a regressor's own loss, with the teacher's estimates in place of the targets."""
        ours, theirs = student.estimates, teacher.estimates
        assert ours and theirs
        error = tf.square(ours.values - theirs.values)
        coefficient = (1 - self._config.task_balance) * ours.coefficient
        return Loss(ours.weight * error, ours.weight, coefficient=coefficient)

    def _inner_losses(self, context: Context, teacher_context: Context) -> dict[str, Mean]:
        """Returns the losses that need more of the two models than their outputs."""
        config, (task, teacher_task) = self._config, self._built_ins()
        student, teacher = Side(context, task.model), Side(teacher_context, teacher_task.model)
        losses: dict[str, Mean] = {}
        for stack in self._matched_stacks():
            loss = hidden.hidden_loss(student, teacher, stack, config.hidden_weight)
            losses[f"{stack}_hidden_loss"] = loss
        if config.relation_weight:
            losses["relation_loss"] = relation_loss(student, teacher, config)
        if config.on_policy_weight:
            longest = task.data.max_target_len
            length = min(cast(Seq2SeqTask, task).decoding.max_decode_len or longest, longest)
            losses["on_policy_loss"] = on_policy_loss(student, teacher, config, length)
        return losses

    def _built_ins(self) -> tuple[BuiltInTask, BuiltInTask]:
        student, teacher = built_in_of(self.inner), built_in_of(self._teacher)
        assert student and teacher
        return student, teacher

    def _matched_stacks(self) -> list[str]:
        """Returns the stacks that get the loss on hidden states."""
        if not self._config.hidden_weight:
            return []
        stacks = ["decoder"] if self._config.share_encoder else ["encoder", "decoder"]
        models = [task.model for task in self._built_ins()]
        return [stack for stack in stacks if all(model.layer_scopes(stack) for model in models)]

    def data_traits(self) -> DataTraits:
        traits = super().data_traits()
        refusal = traits.packing_refusal or data_traits_of(self._teacher).packing_refusal
        if self._config.on_policy_weight:
            refusal = "distill.on_policy_weight draws one sample for each row"
        return replace(traits, packing_refusal=refusal)

    def step_traits(self) -> StepTraits:
        traits = super().step_traits()
        of_teacher = step_traits_of(self._teacher).carried_shapes
        carried = {_SCOPE + name: shape for name, shape in of_teacher.items()}
        shared = set(self.shared_names)
        own = {name: x for name, x in self._teacher.weights().items() if name not in shared}
        return replace(
            traits,
            external_weights=ExternalWeights(self._checkpoint, _SCOPE, own),
            carried_shapes={**traits.carried_shapes, **carried},
            optional_scopes=(*traits.optional_scopes, TRAINING_ONLY),
        )


def _without_idle_gradient(mean: Mean) -> Mean:
    """Turns a loss whose coefficient is 0 into a metric, which needs no backward pass."""
    if isinstance(mean, Loss) and not tf.is_tensor(mean.coefficient) and mean.coefficient == 0:
        return Mean(mean.total, mean.weight, transform=mean.transform, higher_is_better=False)
    return mean
