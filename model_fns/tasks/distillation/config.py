"""The settings of distillation."""

from dataclasses import dataclass, fields, replace

from seqsmith.data.settings import Section, setting

_OF_LOGITS = ("teacher", "teacher_config", "teacher_vocab", "task_balance", "temperature")


@dataclass(frozen=True, kw_only=True)
class DistillConfig(Section):
    """Learning from a teacher as well as from the targets."""

    section = "distill"

    teacher: str | None = setting(None, "A model directory, checkpoint, folder or hf:OWNER/NAME.")
    teacher_config: str | None = setting(None, "The teacher's JSON, like warm_start.model_config.")
    teacher_vocab: str | None = setting(None, "The teacher's vocabulary, if it has none beside it.")
    task_balance: float = setting(
        0.5, "Weight of the task's own loss. Distillation gets 1 minus this.", least=0, most=1
    )
    temperature: float = setting(2.0, "Divides both models' logits.", least=0.01, most=100)
    hidden_weight: float = setting(
        0.0, "Weight of the squared error between the hidden states of matched layers.", least=0
    )
    relation_weight: float = setting(
        0.0, "Weight of the loss on the encoder's attention relations (MiniLMv2).", least=0
    )
    relation_heads: int | None = setting(
        None, "Relation heads. Default: the most, up to 48, that divide both widths.", least=1
    )
    relation_layer: int | None = setting(
        None, "The teacher's layer for relations, counted from 1. Default: its last.", least=1
    )
    on_policy_weight: float = setting(
        0.0, "Weight of the divergence from the teacher on the student's own samples.", least=0
    )
    on_policy_share: float = setting(1.0, "The share of steps that sample.", least=0.001, most=1)
    on_policy_temperature: float = setting(
        1.0,
        "Divides the student's logits when it samples, and not in the loss.",
        least=0.01,
        most=100,
    )
    on_policy_beta: float = setting(
        0.5,
        "The divergence on samples: 0 is forward KL, 1 is reverse KL, and a value between them "
        "is the generalised Jensen-Shannon divergence.",
        least=0,
        most=1,
    )
    share_encoder: bool = setting(
        False, "Freeze the encoder and its embeddings, and run them once for both models."
    )
    allow_unlabelled: bool = setting(
        False, "Accept training rows without a target, which get only the teacher's losses."
    )

    def extras(self) -> dict[str, object]:
        """Returns the default of each setting in use that goes beyond the loss on logits."""
        return {
            field.name: field.default
            for field in fields(self)
            if field.name not in _OF_LOGITS and getattr(self, field.name) != field.default
        }

    def idle_settings(self) -> dict[str, str]:
        """Maps each setting in use that belongs to a loss of weight 0 to that weight's name."""
        return {
            name: f"{loss}_weight"
            for name in self.extras()
            for loss in ("relation", "on_policy")
            if name.startswith(loss) and not getattr(self, f"{loss}_weight")
        }

    def without_extras(self) -> "DistillConfig":
        return replace(self, **self.extras())  # type: ignore[arg-type]
