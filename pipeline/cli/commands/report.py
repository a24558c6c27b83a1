"""Runs `seqsmith report`, which writes one HTML page about runs."""

import os

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.report.page import render_page
from seqsmith.pipeline.report.run import read_runs

# An earlier report is recognised by these first lines of the template.
_OPENING = b'<!DOCTYPE html>\n<html lang="en" data-generator="seqsmith report">\n'


def report(arguments: Arguments) -> Results:
    runs = read_runs(arguments.options["model_dir"])
    path = files.absolute(arguments.options.get("output") or runs[0].folder.file("report.html"))
    _require_safe_to_write(path)
    content = render_page(runs).encode(errors="replace")
    try:
        storage.make_folder(os.path.dirname(path))
        files.write_atomically(path, content)
    except (OSError, tf.errors.OpError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.message.rpartition("; ")[2]
        raise InputError(f"Cannot write {path}: {reason}. Choose another --output.") from None
    summaries = [
        {"model_dir": x.folder.path, "state": x.state, "step": x.step, "best_step": x.best_step}
        for x in runs
    ]
    yield {"output": path, "runs": summaries}


def _require_safe_to_write(path: str) -> None:
    if storage.is_folder(path):
        raise InputError(f"{path} is a folder. Name a file as --output, such as report.html.")
    if storage.exists(path):
        with files.open_bytes(path) as stream:
            if stream.read(len(_OPENING)) != _OPENING:
                raise InputError(
                    f"{path} exists and is not an earlier report, so it is not overwritten. "
                    "Choose another --output."
                )
