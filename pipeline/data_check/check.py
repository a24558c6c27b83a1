"""Checking a data file before training on it."""

import dataclasses
import itertools
from typing import Any

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.formats.headers import SAMPLED
from seqsmith.data.readers import (
    Data,
    FilesConfig,
    read_rows,
    skipped_rows,
    source_name,
    split_format,
)
from seqsmith.data.row import MissingColumn, Row
from seqsmith.data.settings import Settings
from seqsmith.data.vocabularies.wordpiece import is_wordpiece_file
from seqsmith.model_fns.decoding.search import MAX_LENGTH
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.labelling import ClassificationTask
from seqsmith.pipeline.checkpoints.huggingface.folder import HUB_PREFIX
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import build_config, section_of
from seqsmith.pipeline.data_check.fields import Columns, expects_targets
from seqsmith.pipeline.data_check.lengths import Ruler, TokenRuler
from seqsmith.pipeline.data_check.repeats import overlap, repeats
from seqsmith.pipeline.data_check.summary import FINDINGS, printable
from seqsmith.pipeline.data_check.tally import UNKNOWN, Tally, spread
from seqsmith.pipeline.jobs.data_defaults import survey
from seqsmith.pipeline.jobs.job import built_in_job, default_task, described, named_source
from seqsmith.pipeline.jobs.task_settings import TASKS, layered

_LABELS_SHOWN = 20
_LENGTH_MULTIPLE = 8
_LIMIT_FLAGS = {"inputs": "max_input_len", "targets": "max_target_len"}
_UNITS = {"pieces": "words", "amino_acids": "residues"}


def check_data(
    path: str, given: Settings, *, task: str | None, checkpoint: str | None, eval_data: str | None
) -> dict[str, Any]:
    """Reads every row of a data file, and returns its lengths, labels and faults."""
    data, given = (
        section_of(FilesConfig, given | {"files.skip_bad_rows": True}).read(path),
        dict(given),
    )
    if checkpoint:
        given["warm_start.checkpoint"] = _any_step(checkpoint)
    if not (sample := list(itertools.islice(read_rows(data), SAMPLED))):
        raise InputError(f"There are no rows in {source_name(data)}. Check --data.")
    first = max(sample, key=len)  # It stands for the file, and the very first may lack a column.
    source = named_source(given)
    task = _task_name(task, source)
    ruler = _ruler(task, given, source, data, first)
    notes = _notes(ruler, given, first)

    tally = Tally(ruler)
    for row in read_rows(data):
        tally.add(row)
    tally.add_malformed(skipped_rows(data).values())
    result: dict[str, Any] = {"rows": tally.rows, "data": source_name(data), "task": task}
    result |= {"unit": ruler.unit, "notes": notes}
    result |= _lengths(tally, ruler) | _targets(tally) | _findings(tally, ruler, data)
    if eval_data:
        rows, shared = overlap(tally, data, ruler.columns, eval_data)
        result |= {"eval_rows": rows, "overlap": shared.summary(rows)}
    return result


def _any_step(name: str) -> str:
    """A run's checkpoints share their settings, and choosing a sound one would read its weights."""
    if name.startswith(HUB_PREFIX) or not (folder := ModelDir(name)).has_manifest():
        return name
    return folder.checkpoint(max(folder.steps())) if folder.steps() else name


def _task_name(named: str | None, source: Source | None) -> str:
    # An encoder's checkpoint says by its heads what it is for. Training would ask.
    has_decoder = not source or source.settings.get("model.num_decoder_layers") != 0
    name = named or default_task(source, training=has_decoder)
    if name not in TASKS:
        raise InputError(f"--task is {name!r}, but this command knows only {', '.join(TASKS)}.")
    return name


def _ruler(task: str, given: Settings, source: Source | None, data: Data, first: Row) -> Ruler:
    kind, vocab = TASKS[task], given.get("vocab.file")
    is_described = source or given.get("warm_start.preset")
    defaults = described(given, source, None) if is_described else {}
    if not (source or vocab):
        settings = layered(task, defaults, given, None)
        config = build_config(
            settings | survey(kind, build_config(settings), given, data, training=False)
        )
        columns, unit = Columns.of(kind, config, first), config.vocab.unit
        if split_format(source_name(data))[0] == "fasta" and "vocab.unit" not in given:
            unit = "amino_acids"
        return Ruler(columns, "ids" if columns.holds_ids(first) else _UNITS.get(unit, unit))
    if vocab and not is_described and is_wordpiece_file(files.read_bytes(vocab)):
        defaults = {"vocab.layout": "plain"}
    given = {"data.weight_column": None} | given
    # The task cannot be made without classes, and is never shown a label here.
    stand_in = {"heads.labels": ("0", "1")} if issubclass(kind, ClassificationTask) else {}
    job = built_in_job(task, defaults, given | stand_in, source, data)
    heads = dataclasses.replace(job.config.heads, labels=given.get("heads.labels", ()))
    job = job.with_sections(heads=heads)
    assert isinstance(job.task, BuiltInTask)
    return TokenRuler(Columns.of(kind, job.config, first), job.task)


def _notes(ruler: Ruler, given: Settings, first: Row) -> list[str]:
    """What a reader must know to trust the figures. Refuses a column that is named wrongly."""
    columns, notes = ruler.columns, []
    data = columns.config.data
    lacks_targets = expects_targets(columns.kind) and not columns.has_targets
    needed = [data.pair_column, given.get("data.targets_column") if lacks_targets else None]
    if not columns.holds_ids(first):
        needed.insert(0, data.inputs_in(first))
    for column in filter(None, needed):
        if column not in first:
            raise MissingColumn(column, first)
    if lacks_targets:
        notes.append(
            f"There is no column {data.targets_column!r}, so this file serves only to predict. "
            "If it has targets, name them with --targets_column."
        )
    if not isinstance(ruler, TokenRuler):
        notes.append(
            f"Lengths are in {ruler.unit}, not a model's tokens. For those, give --checkpoint or "
            "--vocab."
        )
    return notes


def _lengths(tally: Tally, ruler: Ruler) -> dict[str, Any]:
    lengths = {name: spread(histogram) for name, histogram in tally.lengths.items()}
    model, suggested = ruler.columns.config.model, {}
    most = model.max_positions if model.positions == "learned" else MAX_LENGTH
    for name in filter(ruler.limits.get, lengths):
        lengths[name]["limit"] = ruler.limits[name]
        wanted = max(int(lengths[name]["p99"]), 1)
        suggested[_LIMIT_FLAGS[name]] = min(wanted + -wanted % _LENGTH_MULTIPLE, most)
    return {"lengths": lengths, "suggested": suggested}


def _targets(tally: Tally) -> dict[str, Any]:
    if tally.labels:
        # JSON escapes only some of what a terminal obeys.
        commonest = {printable(x): rows for x, rows in tally.labels.most_common(_LABELS_SHOWN)}
        return {"classes": len(tally.labels), "labels": commonest}
    return {"values": tally.values} if tally.value_count else {}


def _findings(tally: Tally, ruler: Ruler, data: Data) -> dict[str, Any]:
    """Only those that can apply, so that a 0 means that something was looked for."""
    columns, findings = ruler.columns, tally.findings
    findings.update(repeats(tally, data))
    rates = {label: part / max(whole, 1) for label, (part, whole) in tally.counts.items()}
    applies = {
        "inputs_truncated": bool(ruler.limits),
        "targets_truncated": columns.has_target_texts or "targets truncated" in rates,
        "with_unknown_tokens": UNKNOWN in rates,
        "targets_equal_inputs": columns.has_target_texts,
        "targets_empty": columns.has_targets,
        "conflicting_targets": columns.has_targets,
        "overlap": False,
    }
    found = {key: findings[key].summary(tally.rows) for key in FINDINGS if applies.get(key, True)}
    logged = {"training_rates": rates} if isinstance(ruler, TokenRuler) else {}
    return {"unknown_token_rate": rates.get(UNKNOWN), **found, **logged}
