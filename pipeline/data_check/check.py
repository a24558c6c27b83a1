"""Checks a data file before training on it."""

import dataclasses
import itertools
from collections import Counter
from typing import Any

import numpy as np

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.formats.headers import SAMPLED
from seqsmith.data.readers import Data, FilesConfig, read_rows, source_name
from seqsmith.data.row import MissingColumn, Row
from seqsmith.data.sources import split_format
from seqsmith.data.vocabularies.wordpiece import is_wordpiece_file
from seqsmith.model_fns.decoding.config import MAX_LENGTH
from seqsmith.pipeline.checkpoints.huggingface.folder import HUB_PREFIX
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import build_config, section_of
from seqsmith.pipeline.config.sections import TASKS
from seqsmith.pipeline.data_check.rows import CLASS_KINDS, RowInspector, TokenInspector
from seqsmith.pipeline.data_check.summary import FINDINGS, printable
from seqsmith.pipeline.data_check.tally import UNKNOWN, Tally
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings
from seqsmith.pipeline.jobs.resolve import (
    built_in_job,
    default_task,
    named_source,
    network_settings,
)
from seqsmith.pipeline.jobs.task_settings import add_data_defaults, settings_for_task

_LABELS_SHOWN = 20
_PERCENTILES = (50, 90, 95, 99)
_LENGTH_MULTIPLE = 8
_LIMIT_FLAGS = {"inputs": "max_input_len", "targets": "max_target_len"}
_UNITS = {"pieces": "words", "amino_acids": "residues"}


def check_data(
    path: str,
    given: LayeredSettings,
    *,
    task: str | None,
    checkpoint: str | None,
    eval_data: str | None,
) -> dict[str, Any]:
    """Reads every row of a data file, and returns its lengths, labels and faults."""
    reading = section_of(FilesConfig, given)
    data = dataclasses.replace(reading, skip_bad_rows=True).read(path)
    if checkpoint:
        given = given.add(Layer.COMPUTED, {"warm_start.checkpoint": _newest_checkpoint(checkpoint)})
    if not (sample := list(itertools.islice(read_rows(data), SAMPLED))):
        raise InputError(f"There are no rows in {source_name(data)}. Check --data.")
    typical = max(sample, key=len)  # The very first row may lack a column.
    source = named_source(given)
    # Training asks for an encoder's task, but here the checkpoint's heads may decide it.
    has_decoder = not source or source.settings.get("model.num_decoder_layers") != 0
    task = task or default_task(source, training=has_decoder)
    if task not in TASKS:
        raise InputError(f"--task is {task!r}, but this command knows only {', '.join(TASKS)}.")
    inspector = _make_inspector(task, given, source, data, typical)
    _require_columns(inspector, given, typical)

    tally = Tally(inspector, data)
    result: dict[str, Any] = {"rows": tally.rows, "data": source_name(data), "task": task}
    result |= {"unit": inspector.unit, "notes": _notes(inspector)}
    result |= _lengths(tally, inspector) | _targets(tally) | _findings(tally, inspector)
    if eval_data:
        result |= tally.overlap(reading.read(eval_data))
    return result


def _newest_checkpoint(name: str) -> str:
    """Returns a run's newest checkpoint. All share their settings, so no weights are read."""
    if name.startswith(HUB_PREFIX) or not (folder := ModelDir(name)).has_manifest():
        return name
    return folder.checkpoint(max(folder.steps())) if folder.steps() else name


def _make_inspector(
    task: str, given: LayeredSettings, source: Source | None, data: Data, typical: Row
) -> RowInspector:
    """Returns an inspector that counts tokens if there is a vocabulary, else plainer units."""
    kind = TASKS[task]
    vocab = given.get("vocab.file")
    inherited = LayeredSettings({})
    if source or given.get("warm_start.preset"):
        inherited = network_settings(given, source, None)
    elif vocab and is_wordpiece_file(files.read_bytes(vocab)):
        inherited = inherited.add(Layer.COMMAND, {"vocab.layout": "plain"})
    if not (source or vocab):
        settings = settings_for_task(task, inherited, given, None)
        config = build_config(add_data_defaults(task, settings, given, data, training=False))
        unit = config.vocab.unit
        if kind.holds_ids(typical, config.data):
            unit = "ids"
        elif split_format(source_name(data))[0] == "fasta" and "vocab.unit" not in given:
            unit = "amino_acids"
        return RowInspector(kind, config, typical, _UNITS.get(unit, unit))
    labels = given.get("heads.labels", ())
    given = given.add(Layer.COMMAND, {"data.weight_column": None})
    if (target := kind.target(build_config({}))) and target.kind in CLASS_KINDS:
        # The task cannot be made without classes, though it is never shown a label here.
        given = given.add(Layer.COMPUTED, {"heads.labels": ("0", "1")})
    job = built_in_job(task, inherited, given, source, data)
    config = job.config.with_sections(heads=dataclasses.replace(job.config.heads, labels=labels))
    assert job.built_in is not None
    return TokenInspector(job.built_in, config, typical)


def _require_columns(inspector: RowInspector, given: LayeredSettings, typical: Row) -> None:
    data = inspector.config.data
    inputs = None if inspector.kind.holds_ids(typical, data) else data.inputs_in(typical)
    # A file may lack targets, unless the user has named their column.
    targets = given.get("data.targets_column") if inspector.lacks_targets else None
    for column in (inputs, data.pair_column, targets):
        if column and column not in typical:
            raise MissingColumn(column, typical)


def _notes(inspector: RowInspector) -> list[str]:
    notes = []
    if inspector.lacks_targets:
        notes.append(
            f"There is no column {inspector.config.data.targets_column!r}, so this file serves "
            "only to predict. If it has targets, name them with --targets_column."
        )
    if not isinstance(inspector, TokenInspector):
        notes.append(
            f"Lengths are in {inspector.unit}, not a model's tokens. For those, give "
            "--checkpoint or --vocab."
        )
    notes += filter(None, (lacking.advice(name) for name, lacking in inspector.lacking.items()))
    return notes


def _lengths(tally: Tally, inspector: RowInspector) -> dict[str, Any]:
    lengths = {name: _length_statistics(histogram) for name, histogram in tally.lengths.items()}
    suggested = {}
    model = inspector.config.model
    most = model.max_positions if model.positions == "learned" else MAX_LENGTH
    for name in filter(inspector.limits.get, lengths):
        lengths[name]["limit"] = inspector.limits[name]
        wanted = max(int(lengths[name]["p99"]), 1)
        suggested[_LIMIT_FLAGS[name]] = min(wanted + -wanted % _LENGTH_MULTIPLE, most)
    return {"lengths": lengths, "suggested": suggested}


def _length_statistics(histogram: Counter[int]) -> dict[str, float]:
    """Returns the range, the mean and percentiles, each of which is some row's length."""
    lengths, rows = np.array(sorted(histogram.items())).T
    below = np.cumsum(rows)
    at = {f"p{p}": int(lengths[np.searchsorted(100 * below, p * below[-1])]) for p in _PERCENTILES}
    mean = round(float(lengths @ rows / below[-1]), 1)
    return {"min": int(lengths[0]), "mean": mean, **at, "max": int(lengths[-1])}


def _targets(tally: Tally) -> dict[str, Any]:
    if tally.labels:
        # JSON escapes only some of a terminal's control characters.
        commonest = {printable(x): rows for x, rows in tally.labels.most_common(_LABELS_SHOWN)}
        return {"classes": len(tally.labels), "labels": commonest}
    return {"values": tally.values} if tally.value_count else {}


def _findings(tally: Tally, inspector: RowInspector) -> dict[str, Any]:
    """Returns only the findings that can apply, so that 0 means that the fault was looked for."""
    rates = {label: part / max(whole, 1) for label, (part, whole) in tally.counts.items()}
    applies = {
        "inputs_truncated": bool(inspector.limits) or "questions truncated" in rates,
        "targets_truncated": inspector.target_kind == "text" or "targets truncated" in rates,
        "with_unknown_tokens": UNKNOWN in rates,
        "targets_equal_inputs": inspector.target_kind == "text",
        "targets_empty": inspector.needs_filled_targets,
        "conflicting_targets": inspector.target_kind is not None,
        "overlap": False,
    }
    found = {k: tally.findings[k].summary(tally.rows) for k in FINDINGS if applies.get(k, True)}
    if isinstance(inspector, TokenInspector):
        lacking = {
            name: {printable(x): rows for x, rows in characters.commonest().items()}
            for name, characters in inspector.lacking.items()
        }
        found |= {"training_rates": rates, "unknown_characters": lacking}
    return {"unknown_token_rate": rates.get(UNKNOWN), **found}
