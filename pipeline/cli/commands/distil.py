"""Runs `seqsmith distil`, which trains a student by a recipe and compares it with its teacher."""

import logging

from seqsmith.data import files
from seqsmith.data.errors import InputError, nearest
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.config.parsing import section_of, select_sections
from seqsmith.pipeline.config.sections import TASKS, RuntimeConfig
from seqsmith.pipeline.distil import comparison
from seqsmith.pipeline.distil.recipes import with_recipe
from seqsmith.pipeline.distil.table import format_table
from seqsmith.pipeline.jobs.precedence import LayeredSettings
from seqsmith.pipeline.json_lines import to_json
from seqsmith.pipeline.runtimes.select import find_devices
from seqsmith.pipeline.training import prepare

log = logging.getLogger(__name__)

_NEEDED = {
    "distill.teacher": "--teacher_checkpoint",
    "train.data": "--train_data",
    "eval.data": "--eval_data",
}


def distil(arguments: Arguments) -> Results:
    settings, task = arguments.settings, arguments.options.get("task")
    if not settings.get("train.model_dir"):
        raise InputError("Say where to save the student, with --model_dir.")
    _require_built_in(task)
    folder = ModelDir(settings["train.model_dir"])
    is_resumed = folder.has_manifest() and bool(folder.steps())
    _require_inputs(settings, folder if is_resumed else None)
    # Devices can be set up only before the first op, and opening a teacher may run one.
    devices = find_devices(section_of(RuntimeConfig, settings))
    # A resumed run has saved its recipe, which may be that of an earlier version.
    prepare.train(task=task, settings=settings if is_resumed else with_recipe(settings, task))

    result = comparison.compare(folder, select_sections(settings, ["runtime"]), devices)
    if devices.is_chief:
        files.write_atomically(folder.file(comparison.FILE), to_json(result) + "\n")
    log.info("\n%s", format_table(result))
    yield result


def _require_built_in(task: str | None) -> None:
    if task is None or task in TASKS:
        return
    raise InputError(
        f"distil has recipes for the built-in tasks only, and {task} is none.{nearest(task, TASKS)}"
        " For a task of your own, use `seqsmith train --teacher_checkpoint`."
    )


def _require_inputs(given: LayeredSettings, resumed: ModelDir | None) -> None:
    settings = {**(resumed.manifest().settings if resumed else {}), **given}
    if missing := [flag for key, flag in _NEEDED.items() if not settings.get(key)]:
        raise InputError(f"This command needs {' and '.join(missing)}.")
