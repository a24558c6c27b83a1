"""Checks, before the first step, that a run on this machine's CPU fits in memory."""

import bisect
import contextlib
import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples, Purpose
from seqsmith.data.features import deserialize
from seqsmith.data.lazy_tensorflow import is_imported, tf
from seqsmith.data.traits import data_traits_of
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.runtimes import machine
from seqsmith.pipeline.runtimes.engine import Devices
from seqsmith.pipeline.runtimes.memory_estimate import Length, Need, Step, carried_bytes

log = logging.getLogger(__name__)

_ROWS_MEASURED = 100_000
_SHORTEST_USEFUL = 16
_OUT_OF_MEMORY = re.compile(
    r"OOM when allocating|out of memory|failed to allocate|bad.alloc", re.IGNORECASE
)


def require_room_for_weights(job: Job, devices: Devices) -> None:
    """Refuses a training run that cannot fit however short its rows are, before encoding them."""
    if room := _room(job):
        step = Step.of(job, devices, "train")
        need = replace(step, micro_batch=None).need()._replace(activations=0)
        if need.least > sum(room):
            raise _refusal(step, need, room, _advise_smaller(step, need))


def has_ample_room(
    job: Job, devices: Devices, examples: Examples, purpose: Purpose, *, batches: int = 1
) -> bool:
    """Returns whether so many examples, or fewer, are likely to fit however long they are.

    `batches` says how many batches are computed at once.
    """
    room, step = _room(job), _longest_step(job, devices, examples, purpose)
    return not room or replace(step, batch=batches * step.batch).likely_peak() <= room.ram


def _longest_step(job: Job, devices: Devices, examples: Examples, purpose: Purpose) -> Step:
    limits = {k: Length(f.shape[0], f.shape[0]) for k, f in examples.features.items() if f.shape}
    return replace(Step.of(job, devices, purpose), lengths=limits, examples=examples.count)


def require_room(
    job: Job, devices: Devices, examples: Examples, purpose: Purpose, *, step: int = 0
) -> None:
    """Refuses a run that cannot fit, and warns of one that may not. Training starts at `step`."""
    room = _room(job)
    steps_left = (job.config.train.steps or 0) - step
    if not room or (purpose == "train" and steps_left <= 0):
        return
    plan = _longest_step(job, devices, examples, purpose)
    limits = dict(plan.lengths)
    if plan.likely_peak() <= room.ram:
        return
    share_seen = 1.0
    if purpose == "train":
        # A resumed run may meet a row twice, either side of an epoch's end.
        share_seen = steps_left * plan.batch / examples.count / (2 if step else 1)
    # The lower bound assumes that a short run meets only the shortest rows.
    shortest, every = _measure_lengths(examples, share_seen)
    need = replace(plan, lengths=limits | shortest).need()
    plan = replace(plan, lengths=limits | every)
    if need.least > sum(room):
        raise _refusal(plan, need, room, _remedy(plan, room))
    if (likely := plan.likely_peak()) > room.ram:
        log.warning(
            "This may run out of memory: it needs at least %s and likely %s, of %s. %s",
            *map(_gigabytes, (need.least, likely, room.ram)),
            _remedy(plan, room),
        )


@contextlib.contextmanager
def advice_if_exhausted(job: Job, purpose: Purpose) -> Iterator[None]:
    """Raises `MemoryError`, with advice that suits the purpose, if the engine runs out."""
    try:
        yield
    except Exception as error:
        is_tensorflows = is_imported() and isinstance(error, tf.errors.ResourceExhaustedError)
        if not (is_tensorflows or type(error).__module__.startswith("onnxruntime")):
            raise
        # In TensorFlow, a full disk has the same type, and a hint that mentions "OOM" too.
        if not _OUT_OF_MEMORY.search(getattr(error, "message", str(error))):
            raise
        if purpose == "train":
            advice = "Lower train.micro_batch_size, or set train.recompute to true."
        else:
            advice = "Lower eval.batch_size, which changes no result."
            if not job.config.train.model_dir:
                advice += " On the command line, it is --batch_size."
        raise MemoryError(f"Out of memory. {advice}") from error


def _room(job: Job) -> machine.HostMemory | None:
    on_cpu = job.runs_on_onnx or machine.runs_on_cpu(job.config.runtime)
    return machine.memory() if on_cpu else None


def _measure_lengths(
    examples: Examples, share: float
) -> tuple[dict[str, Length], dict[str, Length]]:
    """Returns the features' lengths in the shortest `share` of the rows, and in all rows."""
    padded = {name: feature for name, feature in examples.features.items() if feature.padded}
    records = itertools.islice(examples.records(), _ROWS_MEASURED)
    rows = (deserialize(record, padded).values() for record in records)
    table = np.sort([[len(ids) for ids in row] for row in rows], 0)
    shortest, every = (
        {name: Length(int(x[-1]), float(x.mean())) for name, x in zip(padded, part.T, strict=True)}
        for part in (table[: max(int(share * len(table)), 1)], table)
    )
    return shortest, every


def _refusal(step: Step, need: Need, room: machine.HostMemory, remedy: str) -> InputError:
    parts = {
        "weights and state": need.held,
        "gradients": need.gradients,
        f"a batch of {step.batch:,}": need.batch,
        f"activations of {step.rows:,} rows at once": need.activations,
    }
    name, size = max(parts.items(), key=lambda part: part[1])
    return InputError(
        f"To {step.purpose} this needs at least {_gigabytes(need.least)} of memory "
        f"({_gigabytes(size)} for {name}), and this machine allows {_gigabytes(sum(room))}. "
        + remedy
    )


def _remedy(step: Step, room: machine.HostMemory) -> str:
    """Returns advice on the smallest change after which the run is likely to fit."""

    def largest_fit(most: int, step_with: Callable[[int], Step]) -> int:
        """Returns the largest size up to `most` whose step is likely to fit, or 0 if none is."""
        sizes = range(1, min(most, 2**31) + 1)
        return bisect.bisect(sizes, room.ram, key=lambda n: math.ceil(step_with(n).likely_peak()))

    if step.purpose == "train":
        keeps = f"which keeps the batch of {step.batch:,} and its update."
        if size := largest_fit(step.rows, lambda n: replace(step, micro_batch=n)):
            return f"Give --micro_batch_size {size}, {keeps}"
        smallest = replace(step, micro_batch=1, recompute=True)
        if size := largest_fit(step.rows, lambda n: replace(smallest, micro_batch=n)):
            return f"Give --micro_batch_size {size} --set train.recompute=true, {keeps}"
        flags = "--micro_batch_size 1 --set train.recompute=true"
    else:
        flag = "--set eval.batch_size=" if step.job.config.train.model_dir else "--batch_size "
        rows = min(step.batch, step.examples or 1)
        if size := largest_fit(rows, lambda n: replace(step, batch=n)):
            return f"Give {flag}{size}, which changes no result."
        smallest = replace(step, batch=1)
        flags = f"{flag}1"
        if size := largest_fit(step.beams, lambda n: replace(smallest, beams=n)):
            return f"Give {flags} --beam_size {size}."

    if size := largest_fit(step.max_decoded, lambda n: replace(smallest, max_decoded=n)):
        return f"Give {flags} --max_decode_len {size}."

    def truncate(most: int) -> Step:
        lengths = {k: Length(min(a, most), min(b, most)) for k, (a, b) in step.lengths.items()}
        return replace(smallest, lengths=lengths)

    longest = max((length.longest for length in step.lengths.values()), default=0)
    if step.job.vocabulary and (size := largest_fit(longest, truncate)) >= _SHORTEST_USEFUL:
        names = {"inputs": "--max_input_len ", "input_ids": "--max_input_len "}
        names["targets"] = "--max_target_len "
        if data_traits_of(step.job.task).stream and step.purpose in ("train", "evaluate"):
            names = {"inputs": "--set lm.block_len="}
        too_long = [name for name, x in step.lengths.items() if name in names and x.longest > size]
        return f"Give {flags} {' '.join(f'{names[name]}{size}' for name in too_long)}."
    advice = _advise_smaller(step, smallest.need())
    may_fit = smallest.need().least <= sum(room) < step.need().least
    return f"{advice} Failing that, try {flags}." if may_fit else advice


def _advise_smaller(step: Step, need: Need) -> str:
    state = step.batch * carried_bytes(step.job.task)
    if need.batch + 2 * state > need.held + need.gradients:
        is_validation = step.purpose != "train" and step.job.config.train.model_dir
        name = "eval.batch_size" if is_validation else "--batch_size"
        return f"Lower {name}: a batch is held whole, however it is computed."
    count = sum(math.prod(weight.shape) for weight in step.job.task.weights().values())
    model = f"Use a smaller model than this one of {count:,} parameters"
    if step.purpose != "train":
        return f"{model}, or a larger machine."
    if step.job.adaptation:
        # Adafactor would hardly move the adapters, and their slots are small.
        return f"{model}, a lower --lora_rank, or a larger machine."
    if step.job.config.optimizer.name.startswith("adam"):
        model += ", --optimizer adafactor,"
    return f"{model} or train less of it (optimizer.freeze)."


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
