"""Trains an experiment's trials, and chooses among them on the dev rows alone."""

import json

from experiments import Experiment, Settings
from scoring import estimate
from workspace import Record, Workspace, training_seconds

from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.distil import comparison

# `distil` compares on these few rows only to give the speed. One evaluation at the end makes the
# last checkpoint the best one, as it is for a control.
_BRIEF_COMPARISON = {"eval.rows": 64, "eval.every_steps": 10**9}


def dev_scores(workspace: Workspace, checkpoint: str) -> dict[str, float]:
    predictions, rows = workspace.predictions(checkpoint, "dev"), workspace.rows("dev")
    scores = {"dev": estimate(workspace.corpus.metric, predictions, rows).value}
    if workspace.corpus.task == "seq2seq":
        scores["repetitive"] = estimate("Repetitive", predictions, rows).value
    return scores


def trials_of(workspace: Workspace, experiment: Experiment) -> list[Record]:
    return workspace.records(role=_role(experiment))


def _role(experiment: Experiment) -> str:
    return "reward" if experiment.has_reward else "student"


def run_trial(workspace: Workspace, experiment: Experiment, settings: Settings) -> Record:
    """Returns the result of these settings, and trains with them only if there is none yet."""
    if done := workspace.records(role=_role(experiment), settings=settings):
        return done[0]
    record: Record = {"role": _role(experiment), "settings": settings}
    if experiment.has_reward:
        folder = workspace.train("train", {"warm_start.checkpoint": workspace.teacher} | settings)
    else:
        inputs = {"distill.teacher": workspace.teacher, "eval.data": str(workspace.file("dev"))}
        folder = workspace.train("distil", inputs | _BRIEF_COMPARISON | settings)
        record["speedup"] = json.loads((folder / comparison.FILE).read_text())["speedup"]
    # The defaults may change later, so the record keeps what they were.
    manifest = ModelDir(str(folder)).manifest()
    by_default = [key for key, origin in manifest.origins.items() if origin == "command"]
    record["recipe"] = {key: manifest.settings[key] for key in by_default}
    record |= {"model_dir": str(folder), "seconds": training_seconds(folder)}
    record["steps"] = manifest.settings["train.steps"]
    return workspace.append(record | dev_scores(workspace, str(folder)))


def best_trial(experiment: Experiment, trials: list[Record]) -> Record:
    """Returns the trial with the best dev score, among those within the limits if there are any."""

    def is_within_limits(trial: Record) -> bool:
        return (
            trial["seconds"] <= 60 * experiment.most_minutes
            and trial.get("speedup", 0) >= experiment.least_speedup
            and trial.get("repetitive", 0) <= 100 * experiment.most_repetitive
        )

    return max(trials, key=lambda trial: (is_within_limits(trial), trial["dev"]))


def search(workspace: Workspace, experiment: Experiment, fixed: Settings) -> None:
    """Runs the stages in turn. The `fixed` settings override those of every trial."""
    trials = [run_trial(workspace, experiment, experiment.base | fixed)]
    for stage in experiment.stages:
        best = best_trial(experiment, trials)["settings"]
        trials += [run_trial(workspace, experiment, best | change | fixed) for change in stage]
