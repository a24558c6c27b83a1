"""Runs the experiments on distillation and on rewards, and prints Markdown tables of them.

  search    Trains the experiment's trials, stage by stage, and scores them on the dev rows.
  try       Trains one more trial: the experiment's first, changed by --set.
  control   Trains one more control for the best trial, changed by --set.
  report    Scores the best trial, its teacher and its best control on the test rows.

Each result is appended to a results.jsonl under --runs, and is never computed again, so the same
command goes on after an interruption. A trial is known by the settings that it was given: after
changing Seqsmith's defaults, use a new --runs. Keep the machine idle, since runs are timed.
"""

import argparse
import dataclasses
import json
import os
import pathlib

os.environ.setdefault("NO_GCE_CHECK", "true")

import report
import search
from control import run_control
from experiments import EXPERIMENTS, Settings, shortened
from workspace import Workspace

from seqsmith.data import InputError
from seqsmith.pipeline.config.parsing import parse_assignments


def parse_options() -> tuple[argparse.Namespace, Settings]:
    """Returns the options, and the settings in --set as they would be read back from JSON."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("experiment", choices=EXPERIMENTS)
    add("action", choices=("search", "try", "control", "report"))
    add("--data", type=pathlib.Path, required=True, help="Has scitldr/, multi30k/ and glue/SST-2/.")
    add("--runs", type=pathlib.Path, required=True, help="Keeps the models and the results.")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="Any setting of Seqsmith.")
    add("--teacher", help="A checkpoint to use in place of the experiment's own teacher.")
    add("--quick", action="store_true", help="Use a tiny teacher, and a few rows and steps.")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"--data is {options.data}, which is not a folder.")
    if options.set and options.action == "report":
        parser.error("report takes no --set. Give it to search, try or control.")
    try:
        return options, json.loads(json.dumps(parse_assignments(options.set)))
    except InputError as error:
        parser.error(str(error))


def main() -> None:
    options, settings = parse_options()
    experiment = EXPERIMENTS[options.experiment]
    if options.quick:
        experiment = shortened(experiment)
    corpus = experiment.corpus
    if options.teacher:
        corpus = dataclasses.replace(corpus, teacher=options.teacher)
    workspace = Workspace(corpus, options.data, options.runs, options.quick)

    if options.action == "search":
        search.search(workspace, experiment, settings)
    elif options.action == "try":
        search.run_trial(workspace, experiment, experiment.base | settings)
    if not (trials := search.trials_of(workspace, experiment)):
        raise SystemExit(f"{workspace.folder} has no trial yet. Run search or try first.")
    if options.action == "control":
        print(json.dumps(run_control(workspace, search.best_trial(experiment, trials), settings)))
        return
    report.print_trials(workspace, experiment)
    if options.action == "report":
        report.print_test(workspace, experiment)


if __name__ == "__main__":
    main()
