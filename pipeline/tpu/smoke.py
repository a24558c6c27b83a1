"""Turns a job's settings into those of `tpu submit --smoke`."""

from seqsmith.data.settings import Settings
from seqsmith.launch.script import SMOKE_STEPS

_MOST_ROWS = 256


def smoke_settings(settings: Settings) -> Settings:
    """Returns settings that train for a few steps, and then save once and evaluate once.

    The model, the batch and the lengths stay, so that the try needs the memory that the job will.
    """
    return {
        **{key: value for key, value in settings.items() if key != "train.epochs"},
        "train.steps": SMOKE_STEPS,
        "train.save_checkpoints_steps": SMOKE_STEPS,
        "eval.data": settings.get("eval.data") or settings.get("train.data"),
        "eval.rows": min(settings.get("eval.rows") or _MOST_ROWS, _MOST_ROWS),
        "eval.every_steps": SMOKE_STEPS,
        "eval.at_start": False,
        "eval.patience": None,
    }
