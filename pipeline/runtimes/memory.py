"""Whether a run on this machine's CPU fits in its memory, decided before the first step.

A run whose lower bound is too high is refused. One that is only likely to be draws a warning.
"""

import bisect
import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.examples import Examples, Purpose
from seqsmith.data.features import deserialize
from seqsmith.data.traits import data_traits_of
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.runtimes import machine
from seqsmith.pipeline.runtimes.engine import Devices
from seqsmith.pipeline.runtimes.memory_estimate import (
    FLOAT,
    Length,
    Need,
    Step,
    bytes_of,
    carried_bytes,
)

log = logging.getLogger(__name__)

_ROWS_MEASURED = 100_000
_SHORTEST_USEFUL = 16


def require_room_for_weights(job: Job, devices: Devices) -> None:
    """Refuses a training run that no length of rows would fit, before any is encoded."""
    if room := _room(job):
        step = Step.of(job, devices, "train")
        need = replace(step, micro=None).need()._replace(activations=0)
        if need.least > sum(room):
            raise _refusal(step, need, room, _smaller(step, need))


def require_room(
    job: Job, devices: Devices, examples: Examples, purpose: Purpose, *, step: int = 0
) -> None:
    """Refuses a run that cannot fit, and warns of one that may not. Training starts at `step`."""
    train = job.config.train
    if not (room := _room(job)) or (purpose == "train" and step >= (train.steps or 0)):
        return
    limits = {k: Length(f.shape[0], f.shape[0]) for k, f in examples.features.items() if f.shape}
    plan = replace(Step.of(job, devices, purpose), lengths=limits, examples=examples.count)
    if plan.likely() <= room.ram:
        return
    seen = 1.0
    if purpose == "train":
        # A resumed run may meet a row twice, either side of an epoch's end.
        seen = ((train.steps or 0) - step) * train.batch_size / examples.count / (2 if step else 1)
    shortest, every = _measured(examples, seen)
    need = replace(plan, lengths=limits | shortest).need()
    plan = replace(plan, lengths=limits | every)
    if need.least > sum(room):
        raise _refusal(plan, need, room, _remedy(plan, room))
    if (likely := plan.likely()) > room.ram:
        log.warning(
            "This may run out of memory: it needs at least %s and likely %s, of %s. %s",
            *map(_gigabytes, (need.least, likely, room.ram)),
            _remedy(plan, room),
        )


def _room(job: Job) -> machine.HostMemory | None:
    return machine.memory() if machine.runs_on_cpu(job.config.runtime) else None


def _measured(examples: Examples, seen: float) -> tuple[dict[str, Length], dict[str, Length]]:
    """The lengths if a run meets only the shortest rows, a share `seen` of all; and of all."""
    padded = {name: feature for name, feature in examples.features.items() if feature.padded}
    records = itertools.islice(examples.records(), _ROWS_MEASURED)
    rows = (deserialize(record, padded).values() for record in records)
    table = np.sort([[len(ids) for ids in row] for row in rows], 0)
    shortest, every = (
        {name: Length(int(x[-1]), float(x.mean())) for name, x in zip(padded, part.T, strict=True)}
        for part in (table[: max(int(seen * len(table)), 1)], table)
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
    """The least change after which the run is likely to fit."""

    def largest(most: int, changed: Callable[[int], Step]) -> int:
        """From 1 to `most`, or 0."""
        sizes = range(1, min(most, 2**31) + 1)
        return bisect.bisect(sizes, room.ram, key=lambda size: math.ceil(changed(size).likely()))

    if step.purpose == "train":
        splits = {
            "": lambda n: replace(step, micro=n),
            " --set train.recompute=true": lambda n: replace(step, micro=n, recompute=True),
        }
        for more, split in splits.items():
            if size := largest(step.rows, split):
                return (
                    f"Give --micro_batch_size {size}{more}, which keeps the batch of "
                    f"{step.batch:,} and its update."
                )
        least = replace(step, micro=1, recompute=True)
        flags = "--micro_batch_size 1 --set train.recompute=true"
    else:
        flag = "--set eval.batch_size=" if step.job.config.train.model_dir else "--batch_size "
        if size := largest(min(step.batch, step.examples or 1), lambda n: replace(step, batch=n)):
            return f"Give {flag}{size}, which changes no result."
        least, flags = replace(step, batch=1), f"{flag}1"
        if size := largest(step.beams, lambda n: replace(least, beams=n)):
            return f"Give {flags} --beam_size {size}."

    if size := largest(step.most_decoded, lambda n: replace(least, most_decoded=n)):
        return f"Give {flags} --max_decode_len {size}."

    def cut(most: int) -> Step:
        lengths = {k: Length(min(a, most), min(b, most)) for k, (a, b) in step.lengths.items()}
        return replace(least, lengths=lengths)

    longest = max((length.longest for length in step.lengths.values()), default=0)
    if step.job.vocabulary and (size := largest(longest, cut)) >= _SHORTEST_USEFUL:
        names = {"inputs": "--max_input_len ", "input_ids": "--max_input_len "}
        names["targets"] = "--max_target_len "
        if data_traits_of(step.job.task).stream and step.purpose in ("train", "evaluate"):
            names = {"inputs": "--set lm.block_len="}
        over = [name for name, x in step.lengths.items() if name in names and x.longest > size]
        return f"Give {flags} {' '.join(f'{names[name]}{size}' for name in over)}."
    may_fit = least.need().least <= sum(room) < step.need().least
    return _smaller(step, least.need()) + f" Failing that, try {flags}." * may_fit


def _smaller(step: Step, need: Need) -> str:
    state = step.batch * carried_bytes(step.job.task)
    if need.batch + 2 * state > need.held + need.gradients:
        return "Lower --batch_size: a batch is held whole, however it is computed."
    count = bytes_of(step.job.task.weights()) // FLOAT
    model = f"Use a smaller model than this one of {count:,} parameters"
    if step.purpose != "train":
        return f"{model}, or a larger machine."
    lighter = ", --optimizer adafactor," * step.job.config.optimizer.name.startswith("adam")
    return f"{model}{lighter} or train less of it (optimizer.freeze)."


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
