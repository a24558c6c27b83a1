"""Refuses the settings of distillation that a student and its teacher cannot meet."""

from typing import cast

from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.distillation.config import DistillConfig
from seqsmith.model_fns.tasks.distillation.relations import relation_heads
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask
from seqsmith.model_fns.tasks.wrapper import built_in_of


def require_supported(student: Task, teacher: Task, config: DistillConfig) -> None:
    extras = config.extras()
    if not extras:
        return
    ours, theirs = built_in_of(student), built_in_of(teacher)
    if ours is None or theirs is None:
        raise InputError(f"distill.{next(iter(extras))} is only for built-in tasks. Leave it out.")
    is_seq2seq = ours.is_text_to_text
    for key in ("on_policy_weight", "share_encoder"):
        if key in extras and not is_seq2seq:
            raise InputError(f"distill.{key} is only for --task seq2seq. Leave it out.")
    if config.share_encoder and (config.relation_weight or cast(Seq2SeqTask, ours).masking.weight):
        key = "distill.relation_weight" if config.relation_weight else "masking.weight"
        raise InputError(
            f"{key} trains the encoder, which distill.share_encoder freezes. Leave out one."
        )
    if config.hidden_weight and ours.data_traits().stream:
        raise InputError("--task lm is distilled only by logits. Leave out distill.hidden_weight.")
    if config.relation_weight:
        _require_relations(ours, theirs, config)
    if config.allow_unlabelled and not ours.takes_unlabelled_rows:
        raise InputError(
            "This task makes its own targets from the text, so every row has one. Leave out "
            "distill.allow_unlabelled."
        )
    if config.allow_unlabelled and is_seq2seq and not config.on_policy_weight:
        raise InputError(
            "A seq2seq row without a target can be learned only from the student's samples. Set "
            "distill.on_policy_weight, or let `seqsmith data distil` write the teacher's outputs."
        )


def _require_relations(student: BuiltInTask, teacher: BuiltInTask, config: DistillConfig) -> None:
    if "encoder" not in student.stacks:
        raise InputError("distill.relation_weight needs a model with an encoder. Leave it out.")
    if any(task.model.is_sparse_at(task.data.max_input_len) for task in (student, teacher)):
        raise InputError(
            "distill.relation_weight compares every pair of tokens, which block-sparse attention "
            "is there to avoid. Use distill.hidden_weight instead."
        )
    depth = teacher.model.num_encoder_layers
    if (config.relation_layer or depth) > depth:
        raise InputError(
            f"distill.relation_layer is {config.relation_layer}, but the teacher's encoder has "
            f"{depth} layer(s). Choose one from 1 to {depth}."
        )
    relation_heads(student.model, teacher.model, config)
