"""Runs `seqsmith data check`, `vocab` and `distil`."""

import logging
import os

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.readers import read_rows, skip_count
from seqsmith.data.vocabulary import Vocabulary, build_vocabulary
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.config.catalog import DEFAULT_TASK
from seqsmith.pipeline.config.parsing import build_config
from seqsmith.pipeline.config.sections import TASKS
from seqsmith.pipeline.data_check.check import check_data
from seqsmith.pipeline.data_check.summary import readable_summary
from seqsmith.pipeline.jobs.task_settings import texts_of
from seqsmith.pipeline.json_lines import to_json

log = logging.getLogger(__name__)


def check(arguments: Arguments) -> Results:
    options = {name: arguments.options.get(name) for name in ("task", "checkpoint", "eval_data")}
    result = check_data(arguments.options["data"], arguments.settings, **options)
    log.info("%s", readable_summary(result))
    yield result


def vocab(arguments: Arguments) -> Results:
    config, output = build_config(arguments.settings), arguments.new_file()
    task = arguments.options.get("task", DEFAULT_TASK)
    if task not in TASKS:
        raise InputError(f"--task is {task!r}, but must be one of {', '.join(TASKS)}.")
    data = config.files.read(arguments.options["data"])
    model = build_vocabulary(texts_of(task, data, config), config.vocab)
    storage.make_folder(os.path.dirname(output))
    files.write_atomically(output, model)
    vocabulary = Vocabulary(model, config.vocab)
    sizes = {"pieces": vocabulary.pieces, "ids": vocabulary.size}
    yield {"output": output, **sizes, **skip_count(data)}


def distil(arguments: Arguments) -> Results:
    """Writes data for sequence-level distillation (Kim and Rush, 2016, arXiv:1606.07947)."""
    output = arguments.new_file()
    folder, name = os.path.split(output)
    if not name.endswith(".jsonl"):
        raise InputError(f"The output is JSON Lines, so {name} must end in .jsonl.")
    session = arguments.open_session()
    job = session.model.job
    task = job.text_to_text("Only a seq2seq model's decodes can become a training file.")
    inputs_column, targets_column = task.data.inputs_column, task.data.targets_column
    if inputs_column == targets_column:
        raise InputError(
            f"Inputs and decodes would both be written as {inputs_column!r}. "
            "Name the decodes' column with --targets_column."
        )
    data = job.config.files.read(arguments.options["data"])
    results = (result for result in session.results(data) if "skipped" not in result)
    counts = {"rows": 0, "empty": 0, "cut_off": 0}
    with files.scratch_folder(folder) as scratch:
        with storage.open_file(os.path.join(scratch, name), "w") as file:
            for result, row in zip(results, read_rows(data), strict=True):
                text, prediction = task.pair(row).input_text(), result["prediction"]
                file.write(to_json({inputs_column: text, targets_column: prediction}) + "\n")
                counts["rows"] += 1
                counts["empty"] += not prediction.strip()
                counts["cut_off"] += result["cut_off"]
        files.publish(scratch, folder, last=name)
    yield {"output": output, **counts, **skip_count(data)}
