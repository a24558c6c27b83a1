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
from seqsmith.data.vocabularies.wordpiece import is_wordpiece_file
from seqsmith.model_fns.decoding.search import MAX_LENGTH
from seqsmith.pipeline.checkpoints.huggingface.folder import HUB_PREFIX
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import build_config, section_of
from seqsmith.pipeline.config.sections import TASKS
from seqsmith.pipeline.data_check.fields import Columns
from seqsmith.pipeline.data_check.lengths import Ruler, TokenRuler
from seqsmith.pipeline.data_check.repeats import overlap, repeats
from seqsmith.pipeline.data_check.summary import FINDINGS, printable
from seqsmith.pipeline.data_check.tally import UNKNOWN, Tally, spread
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings
from seqsmith.pipeline.jobs.resolve import (
    built_in_job,
    default_task,
    named_source,
    network_settings,
)
from seqsmith.pipeline.jobs.task_settings import add_data_defaults, settings_for_task

_LABELS_SHOWN = 20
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
        given = given.add(Layer.COMPUTED, {"warm_start.checkpoint": _any_step(checkpoint)})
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
        rows, shared = overlap(tally, data, ruler.columns, reading.read(eval_data))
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


def _ruler(
    task: str, given: LayeredSettings, source: Source | None, data: Data, first: Row
) -> Ruler:
    """Returns a ruler that counts tokens if there is a vocabulary, and otherwise plainer units."""
    kind, vocab = TASKS[task], given.get("vocab.file")
    inherited = LayeredSettings({})
    if source or given.get("warm_start.preset"):
        inherited = network_settings(given, source, None)
    elif vocab and is_wordpiece_file(files.read_bytes(vocab)):
        inherited = inherited.add(Layer.COMMAND, {"vocab.layout": "plain"})
    if not (source or vocab):
        settings = settings_for_task(task, inherited, given, None)
        config = build_config(add_data_defaults(task, settings, given, data, training=False))
        unit = config.vocab.unit
        if kind.holds_ids(first, config.data):
            unit = "ids"
        elif split_format(source_name(data))[0] == "fasta" and "vocab.unit" not in given:
            unit = "amino_acids"
        return Ruler(Columns(kind, config, first), _UNITS.get(unit, unit))
    labels = given.get("heads.labels", ())
    given = given.add(Layer.COMMAND, {"data.weight_column": None})
    if (target := kind.target(build_config({}))) and target.kind == "label":
        # The task cannot be made without classes, though it is never shown a label here.
        given = given.add(Layer.COMPUTED, {"heads.labels": ("0", "1")})
    job = built_in_job(task, inherited, given, source, data)
    config = job.config.with_sections(heads=dataclasses.replace(job.config.heads, labels=labels))
    assert job.built_in is not None
    return TokenRuler(Columns(kind, config, first), job.built_in)


def _notes(ruler: Ruler, given: LayeredSettings, first: Row) -> list[str]:
    """What a reader must know to trust the figures. Refuses a column that is named wrongly."""
    columns, notes = ruler.columns, []
    data = columns.config.data
    lacks_targets = columns.lacks_targets
    needed = [data.pair_column, given.get("data.targets_column") if lacks_targets else None]
    if not columns.kind.holds_ids(first, data):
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
        "targets_truncated": columns.target_kind == "text" or "targets truncated" in rates,
        "with_unknown_tokens": UNKNOWN in rates,
        "targets_equal_inputs": columns.target_kind == "text",
        "targets_empty": columns.target is not None,
        "conflicting_targets": columns.target is not None,
        "overlap": False,
    }
    found = {key: findings[key].summary(tally.rows) for key in FINDINGS if applies.get(key, True)}
    logged = {"training_rates": rates} if isinstance(ruler, TokenRuler) else {}
    return {"unknown_token_rate": rates.get(UNKNOWN), **found, **logged}
