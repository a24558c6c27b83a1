"""Prints an experiment's Markdown tables: its trials on dev rows, and the best on test rows."""

import sys
from collections.abc import Mapping

from control import run_control
from experiments import Experiment, Settings
from scoring import estimate
from search import best_trial, dev_scores, trials_of
from workspace import Record, Workspace

from seqsmith.pipeline.distil.speed import rows_per_second
from seqsmith.pipeline.jobs.loading import open_model

Table = dict[str, dict[str, str]]

_TIMED_ROWS = {"seq2seq": 128, "classification": 872}
_TIMED_ROUNDS = 3
_GREATEST_TIME_GAP = 0.1


def print_trials(workspace: Workspace, experiment: Experiment) -> None:
    trials, metric = trials_of(workspace, experiment), workspace.corpus.metric
    chosen = best_trial(experiment, trials)
    start = dev_scores(workspace, workspace.teacher)
    table = {_start_name(experiment): _dev_cells(start, metric)}
    for number, trial in enumerate(trials, 1):
        changes = {k: v for k, v in trial["settings"].items() if experiment.base.get(k) != v}
        name = f"{number}, chosen" if trial is chosen else str(number)
        table[name] = _dev_cells(trial, metric) | {"Changes": _listed(changes)}
    title = f"Trials on {len(workspace.rows('dev'))} dev rows, from {_listed(experiment.base)}"
    _print_table(title, table)


def print_test(workspace: Workspace, experiment: Experiment) -> None:
    """Scores the best trial and its best control. It trains a control if there is none."""
    trial = best_trial(experiment, trials_of(workspace, experiment))
    if not workspace.records(of=trial["model_dir"]):
        run_control(workspace, trial, {})

    def takes_as_long(control: Record) -> bool:
        return abs(control["seconds"] / trial["seconds"] - 1) <= _GREATEST_TIME_GAP

    controls = workspace.records(of=trial["model_dir"])
    control = max(controls, key=lambda record: (takes_as_long(record), record["dev"]))
    if not takes_as_long(control):
        steps = round(control["steps"] * trial["seconds"] / control["seconds"])
        advice = f"Run `control --set train.steps={steps}` for a closer one."
        print(f"warning: The control's time is not its trial's. {advice}", file=sys.stderr)

    start = _start_name(experiment)
    names = ("Reward", "Cross-entropy") if experiment.has_reward else ("Student", "Targets alone")
    runs = dict(zip(names, (trial, control), strict=True))
    models = {start: workspace.teacher} | {name: run["model_dir"] for name, run in runs.items()}
    table: Table = {name: {} for name in models}
    _add_quality(table, workspace, models, sampled=False)
    if experiment.has_reward:
        _add_quality(table, workspace, models, sampled=True)
    else:
        _add_speed(table, workspace, models)
    for name, run in runs.items():
        table[name]["Training"] = _training_cell(run)

    rows = len(workspace.rows("test"))
    _print_table(f"On {rows} test rows, with paired 95% bootstrap intervals", table)
    print(f"{names[0]}: {_listed(trial['recipe'] | trial['settings'])}.")
    # Every look at the test rows is recorded, so that a reader can tell how many there were.
    workspace.append({"role": "test", "trial": trial["model_dir"], "table": table})


def _add_quality(
    table: Table, workspace: Workspace, models: Mapping[str, str], *, sampled: bool
) -> None:
    """Adds columns of scores. `models` has the starting model, the trial and the control."""
    metric, rows = workspace.corpus.metric, workspace.rows("test")
    texts = {name: workspace.predictions(x, "test", sampled=sampled) for name, x in models.items()}
    scores = {name: estimate(metric, texts[name], rows) for name in models}
    start, trial, control = models
    label = f"{metric} of samples" if sampled else metric
    for name, score in scores.items():
        table[name][label] = score.with_interval()
        if not sampled:
            share = score.percent_of(scores[start]).with_interval("{:.1f}%")
            table[name]["Share"] = "100%" if name == start else share
        lead = score.minus(scores[control]).with_interval("{:+.2f}")
        table[name][f"{label} over the control's"] = lead if name == trial else ""
        if workspace.corpus.task == "seq2seq" and not sampled:
            repetitive = estimate("Repetitive", texts[name], rows)
            table[name]["Repetitive"] = repetitive.with_interval("{:.1f}%")


def _add_speed(table: Table, workspace: Workspace, models: Mapping[str, str]) -> None:
    opened = {name: open_model(checkpoint, None, None) for name, checkpoint in models.items()}
    rows = workspace.rows("test")[: _TIMED_ROWS[workspace.corpus.task]]
    speeds = rows_per_second(opened, rows, _TIMED_ROUNDS)
    of_teacher = next(iter(speeds.values()))
    for name, speed in speeds.items():
        table[name]["Rows/s"] = f"{speed:,.1f} ({speed / of_teacher:.2f} x)"


def _start_name(experiment: Experiment) -> str:
    return "Starting model" if experiment.has_reward else "Teacher"


def _dev_cells(record: Record, metric: str) -> dict[str, str]:
    cells = {metric: f"{record['dev']:.2f}"}
    if "repetitive" in record:
        cells["Repetitive"] = f"{record['repetitive']:.1f}%"
    if "speedup" in record:
        cells["Speed"] = f"{record['speedup']:.2f} x"
    if "seconds" in record:
        cells["Training"] = _training_cell(record)
    return cells


def _training_cell(record: Record) -> str:
    return f"{record['steps']:,} steps, {record['seconds']:,.0f} s"


def _listed(settings: Settings) -> str:
    return ", ".join(f"`{key}={value}`" for key, value in settings.items())


def _print_table(title: str, table: Table) -> None:
    headings = list(dict.fromkeys(heading for cells in table.values() for heading in cells))
    lines = [f"| | {' | '.join(headings)} |", "|---" * (1 + len(headings)) + "|"]
    for name, cells in table.items():
        lines.append(f"| {name} | {' | '.join(cells.get(x, '') for x in headings)} |")
    print(f"{title}:", "", *lines, "", sep="\n", flush=True)
