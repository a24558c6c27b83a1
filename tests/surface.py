"""All that users may rely on, as lines of text.

`python -m tests.surface` adds what is new to surface.txt, and refuses to drop anything from it.
"""

import ast
import dataclasses
import importlib
import inspect
import pathlib
import re
import sys

import tensorflow as tf

from seqsmith.data import Row
from seqsmith.data.batches import EstimatorInput
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns import Context, Task
from seqsmith.model_fns.core.context import PassOptions
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import CARRIED
from seqsmith.model_fns.networks.config import PRESETS
from seqsmith.model_fns.networks.text_encoder import TextEncoder
from seqsmith.optimizers import OptimizerConfig
from seqsmith.optimizers.config import DEFAULT_RATES, SCHEDULES
from seqsmith.optimizers.rule import create_slots
from seqsmith.optimizers.selector import select_rule
from seqsmith.pipeline.cli.entry import COMMANDS
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.config.sections import SECTIONS, TASKS
from seqsmith.pipeline.jobs.resolve import resolve_job
from seqsmith.pipeline.jobs.reward import with_reward
from tests.task_cases import BERT, CASES, DOCUMENTS, STREAM, TEXT_TO_TEXT

FILE = pathlib.Path(__file__).with_suffix(".txt")
EVERY_TABLE = {
    "model": {"gated": True, "ffn_bias": True, "attention_bias": True, "target_space": 1},
    "model.tie_embeddings": False,
    "model.share_embeddings": False,
}
JOBS = {
    **CASES,
    "span corruption": ("span_corruption", TEXT_TO_TEXT, DOCUMENTS),
    "pegasus": (
        "gap_sentences",
        {"warm_start.preset": "pegasus-tiny", "vocab.unit": "words"},
        DOCUMENTS,
    ),
    "value": (
        "gap_sentences",
        TEXT_TO_TEXT | {"reward": {"metric": "rouge1", "baseline": "value"}},
        DOCUMENTS,
    ),
    "every table": ("span_corruption", TEXT_TO_TEXT | EVERY_TABLE, DOCUMENTS),
    "next sentence": ("masked_lm", BERT | {"masking.next_sentence": True}, DOCUMENTS),
    "adaptive span": ("lm", STREAM | {"lm.attention": "adaptive"}, DOCUMENTS),
}


def arguments(function):
    """Without annotations, which each version of Python prints in its own way."""
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def members(value):
    """Its methods and attributes, inherited ones too, as far as Seqsmith defines them."""
    for kind in getattr(value, "__mro__", ()):
        if kind.__module__.startswith("seqsmith"):
            for name, x in vars(kind).items():
                function = getattr(x, "__func__", x)
                if not name.startswith("_") and inspect.isfunction(function):
                    yield f"{name}{arguments(function)}"


def names():
    for package in ("data", "optimizers", "model_fns", "pipeline", "launch"):
        module = importlib.import_module(f"seqsmith.{package}")
        for name in module.__all__:
            value = getattr(module, name)
            is_error = isinstance(value, type) and issubclass(value, Exception)
            # Seqsmith makes these two, and hands them to a task.
            is_made = not is_error and name not in ("Context", "Row", "Task")
            yield f"{package}.{name}{arguments(value) if is_made else ''}"
            yield from (f"{package}.{name}.{member}" for member in members(value))
    yield from (f"data.make_input_fn().{member}" for member in members(EstimatorInput))
    for name, value in (
        ("data.Row", Row({}, "")),
        ("model_fns.Context", Context({}, PassOptions())),
    ):
        yield from (f"{name}.{key}" for key in vars(value) if not key.startswith("_"))
    yield from (f"pipeline.load_network().{member}" for member in members(TextEncoder))
    encoder = resolve_job(BERT, "masked_lm", None, DOCUMENTS).built_in.network
    yield from (f"pipeline.load_network().{key}" for key in vars(encoder) if key[0] != "_")
    vocabulary = (x for x in members(Vocabulary) if x.startswith(("encode(", "decode(", "token(")))
    yield from (f"pipeline.load_network().vocabulary.{member}" for member in vocabulary)
    if hasattr(encoder.vocabulary, "size"):
        yield "pipeline.load_network().vocabulary.size"
    yield f"model_fns.Task.corpus_metrics = {Task.corpus_metrics}"


def slots():
    """What each optimizer saves beside a weight."""
    for name in DEFAULT_RATES:
        rule = select_rule(OptimizerConfig(name=name), 0.1)
        for weight, shape in (("vector", [3]), ("matrix", [128, 256])):
            with tf.Graph().as_default():
                saved = create_slots(rule, weight, tf.Variable(tf.zeros(shape)))
            yield from (f"slot of {name}: {key} {x.shape.as_list()}" for key, x in saved.items())


def lines():
    yield from names()
    for name, command in COMMANDS.items():
        yield f"seqsmith {name}: " + " ".join(f"--{flag}" for flag in sorted(command.flags))
    for section, kind in SECTIONS.items():
        for field in dataclasses.fields(kind):
            choices = "|".join(field.metadata.get("choices", ()) if field.name != "preset" else ())
            yield f"{section}.{field.name} = {field.default!r} {choices}".strip()
    choices = {"task": TASKS, "optimizer": DEFAULT_RATES, "schedule": SCHEDULES, "preset": PRESETS}
    yield from (f"{kind} {name}" for kind, names in choices.items() for name in names)
    variables = set()
    for task, settings, rows in JOBS.values():
        job = with_reward(resolve_job(parse_settings(settings), task, None, rows, training=True))
        saved = [
            *job.task.weights(),
            *(CARRIED + name for name in step_traits_of(job.task).carried_shapes),
        ]
        variables |= {re.sub(r"layer_\d+", "layer_N", name) for name in saved}
    yield from (f"variable {name}" for name in sorted(variables))
    yield from slots()


def promises(line):
    """Splits a line into its separate promises: a name, and each argument, flag or choice."""
    if line.startswith("seqsmith "):
        command, _, flags = line.partition(": ")
        return {command, *(f"{command} {flag}" for flag in flags.split())}
    if setting := re.fullmatch(r"(\w+\.\w+) = (\S+) (\S+\|\S+)", line):
        key, default, choices = setting.groups()
        return {f"{key} = {default}", *(f"{key} takes {x}" for x in choices.split("|"))}
    if not (call := re.fullmatch(r"((?:[\w.]|\(\)\.)+)\((.*)\)", line)):
        return {line}
    name, signature = call[1], ast.parse(f"def f({call[2]}): pass").body[0].args
    defaults = [None] * (len(signature.args) - len(signature.defaults)) + signature.defaults
    pairs = zip(
        signature.args + signature.kwonlyargs, defaults + signature.kw_defaults, strict=True
    )
    found = {f"{name} has {x.arg} at position {n}" for n, x in enumerate(signature.args)}
    required = []
    for argument, default in pairs:
        if default is None:
            required.append(argument.arg)
        else:
            found.add(f"{name} has {argument.arg}={ast.unparse(default)}")
    for stars, rest in (("*", signature.vararg), ("**", signature.kwarg)):
        if rest:
            found.add(f"{name} has {stars}{rest.arg}")
    return found | {f"{name} needs only ({', '.join(required)})"}


def all_promises(lines):
    return set().union(*map(promises, lines))


def record(path, current):
    """Appends what is new to the file, unless something that it records is gone."""
    recorded = path.read_text().splitlines()
    known = all_promises(recorded)
    if broken := sorted(known - all_promises(current)):
        sys.exit("\n  ".join([f"{path.name} may only grow. Put these back:", *broken]))
    for line in current:
        if promises(line) <= known:
            continue
        if line.startswith("seqsmith "):
            command, _, flags = line.partition(": ")
            new_flags = [flag for flag in flags.split() if f"{command} {flag}" not in known]
            line = f"{command}: {' '.join(new_flags)}"
        recorded.append(line)
    path.write_text("".join(f"{line}\n" for line in recorded))


if __name__ == "__main__":
    record(FILE, list(lines()))
