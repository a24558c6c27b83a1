"""Trains a trial's control: the same model on the targets alone, for the same wall time."""

from experiments import Settings
from search import dev_scores
from workspace import Record, Workspace, training_seconds

from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.config.parsing import select_sections

_PROBE_STEPS = (10, 60)
# A tiny model needs more steps before their time shows beside that of building its graph.
_QUICK_PROBE_STEPS = (1, 300)
_START_KEYS = tuple(
    f"warm_start.{name}" for name in ("checkpoint", "preset", "encoder_layers", "decoder_layers")
)


def run_control(workspace: Workspace, trial: Record, changes: Settings) -> Record:
    """Returns the result of a control with these changes to the trial's settings."""
    identity = {"role": "control", "of": trial["model_dir"], "changes": changes}
    if done := workspace.records(**identity):
        return done[0]
    settings = _without_teacher_or_reward(trial) | changes
    steps = changes.get("train.steps") or _steps_within(workspace, settings, trial["seconds"])
    folder = workspace.train("train", settings | {"train.steps": steps})
    record = {"model_dir": str(folder), "steps": steps, "seconds": training_seconds(folder)}
    return workspace.append(identity | record | dev_scores(workspace, str(folder)))


def _without_teacher_or_reward(trial: Record) -> Settings:
    """Returns settings that start from the trial's first weights, with its optimizer and batch."""
    saved = ModelDir(trial["model_dir"]).manifest().settings
    chosen = trial["recipe"] | trial["settings"]
    dropped = ("distill.", "reward.", "eval.", "train.steps", "train.epochs")
    settings = {key: value for key, value in chosen.items() if not key.startswith(dropped)}
    settings |= {key: saved[key] for key in _START_KEYS if saved[key]}
    settings |= {f"optimizer.{x}": saved[f"optimizer.{x}"] for x in ("learning_rate", "schedule")}
    # A student that does not start from its teacher still inherits these sections from it.
    settings |= select_sections(saved, ["data", "decode"])
    if not saved["warm_start.checkpoint"]:
        # A run from scratch needs a preset, though the saved network replaces all of it.
        settings = {"warm_start.preset": "tiny"} | settings
        settings |= select_sections(saved, ["model", "vocab"])
    return settings


def _steps_within(workspace: Workspace, settings: Settings, seconds: float) -> int:
    """Returns how many steps take that long. Two short runs tell a step's cost from the start's.

    A run cannot simply be stopped on time, because its schedule must know the last step.
    """
    few, many = _QUICK_PROBE_STEPS if workspace.quick else _PROBE_STEPS
    shorter, longer = (
        training_seconds(workspace.train("train", settings | {"train.steps": steps}))
        for steps in (few, many)
    )
    if longer <= shorter:
        raise SystemExit(
            f"{many} steps took no longer than {few}, so a step's time is unknown. Give the "
            "control's steps with --set train.steps=N."
        )
    return max(few + round((seconds - shorter) * (many - few) / (longer - shorter)), 1)
