"""Checks that a run can start or resume in a model directory."""

import logging
import re
from collections.abc import Sequence

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.files import list_names, read_bytes
from seqsmith.data.settings import Settings
from seqsmith.pipeline.checkpoints import history, model_dir
from seqsmith.pipeline.checkpoints.model_dir import Manifest, ModelDir
from seqsmith.pipeline.checkpoints.tensors import list_checkpoints
from seqsmith.pipeline.config.parsing import DEFAULTS, select_sections
from seqsmith.pipeline.config.sections import TASK_SECTIONS
from seqsmith.pipeline.jobs.precedence import Layer

log = logging.getLogger(__name__)

# No key of a task's section may change, unless the section is named here. So a new one is safe.
_MAY_CHANGE = {"model", "vocab", "loss", "decode", "metrics", "heads", "masking", "lm"}
_ALL_FIXED = set(TASK_SECTIONS) - _MAY_CHANGE
# Maps patterns for the settings that a resumed run cannot change to the reason.
_FIXED = {
    r"model\.(?!.*dropout).*|vocab\.(?!file).*": "the weights belong to that network",
    r"lm\.(?!span_penalty|eval_streams).*": "the weights and the saved state depend on it",
    r"reward\.(metric|method|baseline)": "the losses and the critic depend on it",
    r"heads\.(?!.*_weight|per_class|threshold).*": "the heads were trained for it",
    r"masking\.next_sentence": "the heads were trained for it",
    r"optimizer\.(name|momentum|min_dim_size_to_factor|freeze)": "the saved slots depend on it",
    r"train\.(batch_size|seed|pack)": "the place in the data is computed from it",
    rf"({'|'.join(_ALL_FIXED)})\..*": "it decides what the examples are",
    r"warm_start\.(preset|rename|new|.*_layers)": "the run has already started",
}
# Paths may change when a run moves; what is in the files is compared instead.
SOURCE_KEYS = (
    "vocab.file",
    "lora.base",
    *("warm_start.checkpoint", "warm_start.model_config"),
    *("distill.teacher", "distill.teacher_config", "distill.teacher_vocab"),
)
_PATH_KEYS = ("train.data", "eval.data", *SOURCE_KEYS)


def require_usable(folder: ModelDir) -> None:
    """Refuses a folder that holds no run, but files that a run would overwrite or resume from."""
    # List before looking for the manifest, which another worker may write ahead of other files.
    names = list_names(folder.path)
    if folder.has_manifest():
        if "train.steps" not in folder.manifest().settings:
            raise InputError(
                f"{folder.path} holds weights, but no run to resume. Pass it as --init_checkpoint, "
                "and an empty folder as --model_dir."
            )
        return
    if found := list_checkpoints(folder.path):
        raise InputError(
            f"{folder.path} holds a checkpoint that is not from a Seqsmith run, so it cannot be "
            f"resumed. Pass --init_checkpoint {found[-1][1]}, and an empty folder as --model_dir."
        )
    if taken := [name for name in model_dir.RUN_FILES if name in names]:
        raise _would_overwrite(folder.file(taken[0]))


def require_own_vocabulary(folder: ModelDir, vocabulary: bytes) -> None:
    path = folder.file(model_dir.VOCABULARY)
    if not folder.has_manifest() and tf.io.gfile.exists(path) and read_bytes(path) != vocabulary:
        raise _would_overwrite(path)


def _would_overwrite(path: str) -> InputError:
    return InputError(f"Training would overwrite {path}. Move it, or choose another --model_dir.")


def inherited_settings(saved: Manifest, sections: Sequence[str]) -> Settings:
    """Returns the saved settings of these sections, but for what the task is asked for again."""
    settings = select_sections(saved.settings, sections)
    if saved.origins.get("eval.higher_is_better") == Layer.COMPUTED.value:
        del settings["eval.higher_is_better"]
    return settings


def inherit_provenance(saved: Manifest, now: Manifest) -> None:
    """Copies the saved fingerprints into `now`, and the origins of the unchanged settings."""
    now.fingerprints.update(saved.fingerprints)
    for key, value in saved.settings.items():
        if key in now.settings and now.settings[key] == value:
            now.origins[key] = saved.origins.get(key, Layer.SAVED_RUN.value)


def require_compatible(saved: Manifest, now: Manifest, folder: ModelDir) -> None:
    """Raises for changes that prevent resuming, and logs the other changes."""
    # A run that is older than a setting behaved as that setting's default does.
    before = DEFAULTS | saved.settings
    changed = [k for k, value in now.settings.items() if before[k] != value and k not in _PATH_KEYS]
    fixed = dict(_FIXED)
    if history.of_trained_steps(folder.read_records(model_dir.EVALUATIONS)):
        fixed[r"eval\.metric|metrics\..*"] = "it chose the checkpoint that is kept as best"
    problems = [
        f"{key} was {before[key]!r} and is now {now.settings[key]!r}, but {reason}."
        for key in changed
        for pattern, reason in fixed.items()
        if re.fullmatch(pattern, key)
    ]
    if saved.task.rpartition(":")[2] != now.task.rpartition(":")[2]:
        problems.append(f"--task was {saved.task} and is now {now.task}.")
    was, is_now = (manifest.settings.get("distill.teacher") for manifest in (saved, now))
    if bool(was) != bool(is_now):
        problems.append(f"The teacher was {was} and is now {is_now}, which is another loss.")
    if now.settings.get("distill.hidden_weight") and not before["distill.hidden_weight"]:
        problems.append("distill.hidden_weight was 0, and its loss may need weights of its own.")
    if not problems:
        problems = [
            f"The content of {key} is not what this run has used so far."
            for key, fingerprint in now.fingerprints.items()
            if saved.fingerprints.get(key, fingerprint) != fingerprint
        ]
    if problems:
        raise InputError(
            "\n  ".join([f"Cannot resume {folder.path}:", *problems])
            + f"\nUndo that, or start a new --model_dir with --init_checkpoint {folder.path}."
        )
    for key in changed:
        log.info("%s changes from %r to %r.", key, before[key], now.settings[key])
