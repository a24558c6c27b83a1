"""Checks that the weights of several models mean the same, before they are averaged."""

import logging
import re
import reprlib

from seqsmith.data.errors import InputError
from seqsmith.pipeline.jobs.loading import Model

log = logging.getLogger(__name__)

# These say how a model was trained, or where its data lay. They cannot change a prediction.
_OF_TRAINING = re.compile(
    r"model\.(.*dropout.*|model_type)|vocab\.(file|size)|(loss|masking|pretrain)\..*"
    r"|\w+\.(\w+_column|column_names|\w+_weight)|lm\.(span_penalty|eval_streams)"
    r"|heads\.(decimal_commas|per_class|separator|pooler_stddev)|metrics\..*"
)
# These change predictions, but the same weights serve any value. Any other key must agree, so a
# new setting is safe.
_OF_INFERENCE = re.compile(r"decode\..*|data\.max_\w+_len")


def require_agreement(one: Model, other: Model) -> None:
    """Refuses two models whose tasks, vocabularies, weights or settings differ, and names which.

    Where only their lengths or decoding differ, it warns that those of `other` are kept.
    """
    ours, theirs = one.job.manifest(), other.job.manifest()
    differences = {
        key: f"{key} ({reprlib.repr(value)} and {reprlib.repr(theirs.settings.get(key))})"
        for key, value in ours.settings.items()
        if value != theirs.settings.get(key) and not _OF_TRAINING.fullmatch(key)
    }
    conflicts = [text for key, text in differences.items() if not _OF_INFERENCE.fullmatch(key)]
    if ours.fingerprints != theirs.fingerprints:
        conflicts.insert(0, "their vocabularies")
    if ours.task != theirs.task:
        conflicts.insert(0, f"their tasks ({ours.task} and {theirs.task})")
    if conflicts := conflicts or _differing_weights(one, other):
        raise InputError(
            f"{one.name} and {other.name} differ in {', '.join(conflicts)}, so cannot be averaged. "
            "Average checkpoints of one run, or of runs that were set up alike."
        )
    if differences:
        log.warning(
            "%s and %s differ in %s. The average takes the second's.",
            *(one.name, other.name, ", ".join(differences.values())),
        )


def _differing_weights(one: Model, other: Model) -> list[str]:
    ours, theirs = (
        {(name, weight.shape) for name, weight in model.job.task.weights().items()}
        for model in (one, other)
    )
    names = sorted({name for name, _ in ours ^ theirs})
    return [f"the weights {', '.join(names[:4])}"] if names else []
