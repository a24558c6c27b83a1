"""Runs `seqsmith predict`, `score` and `embed`, which give one result for each row."""

import logging
import os
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.pipeline.cli.arguments import Arguments, Results
from seqsmith.pipeline.json_lines import to_json

log = logging.getLogger(__name__)

_OTHER_FORMATS = (".csv", ".tsv", ".xlsx", ".parquet", ".npy", ".npz", ".gz")


def predict(arguments: Arguments) -> Results:
    return _print_or_write(arguments)


def score(arguments: Arguments) -> Results:
    return _print_or_write(arguments, score=True)


def embed(arguments: Arguments) -> Results:
    arguments = Arguments(arguments.settings, {**arguments.options, "task": "embedding"})
    if not arguments.options.get("output", "").lower().endswith(".npy"):
        yield from _print_or_write(arguments)
        return
    if "keep_columns" in arguments.options:
        raise InputError("A .npy file has no place for --keep_columns. Write a .jsonl file.")
    output = arguments.new_file()
    array = _as_array(arguments.open_session().results(arguments.options["data"]))
    folder, name = os.path.split(output)
    with files.scratch_folder(folder) as scratch:
        with storage.open_file(os.path.join(scratch, name), "wb") as file:
            # Given a real file, NumPy would hide the reason for a failed write.
            np.save(types.SimpleNamespace(write=file.write), array)
        files.publish(scratch, folder, last=name)
    yield {"output": output, "rows": len(array), "width": array.shape[1]}


def _as_array(results: Iterable[Mapping[str, Any]]) -> np.ndarray:
    """Returns float32 [rows, width]. A skipped row is NaN, so that later rows keep their place."""
    rows = [np.array(result.get("embedding", [np.nan]), np.float32) for result in results]
    width = max(map(len, rows))
    if skipped := sum(len(row) < width for row in rows):
        log.warning("%d skipped rows are NaN in the array.", skipped)
    return np.stack([np.broadcast_to(row, width) for row in rows])


def _print_or_write(arguments: Arguments, *, score: bool = False) -> Results:
    options = arguments.options
    output = arguments.new_file() if "output" in options else None
    if output and output.lower().endswith(_OTHER_FORMATS):
        raise InputError(f"The output is JSON Lines, so name a .jsonl file in place of {output}.")
    keep = options.get("keep_columns", ())
    results = arguments.open_session().results(options["data"], score=score, keep=keep)
    if output is None:
        yield from results
        return
    folder, name = os.path.split(output)
    rows = 0
    with files.scratch_folder(folder) as scratch:
        with storage.open_file(os.path.join(scratch, name), "w") as file:
            for result in results:
                file.write(to_json(result) + "\n")
                rows += 1
        files.publish(scratch, folder, last=name)
    yield {"output": output, "rows": rows}
