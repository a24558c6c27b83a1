"""The memory that one step needs on a CPU.

Only arrays that must exist at one moment are counted, so the sum is a lower bound. Temporaries and
the allocator add more.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from seqsmith.data.examples import Purpose, features_for
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import Weight, frozen_names
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.optimizers.rule import slot_shapes
from seqsmith.optimizers.selector import select_rule
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.runtimes.engine import Devices, eval_batch_size

FLOAT, _STRING = 4, 24
# From measured peaks: TensorFlow itself, and what really comes with each counted byte.
# Recomputing counts one layer, beside which its temporaries weigh more.
_PROCESS, _FACTOR, _FACTOR_IF_RECOMPUTED = 700_000_000, 2, 4


class Length(NamedTuple):
    """Of one feature, in tokens. Attention pads to the longest row; all else sees real tokens."""

    longest: int = 1
    mean: float = 1.0


class Need(NamedTuple):
    """In bytes. `held` lasts the whole run; `batch` is the data as it is parsed."""

    held: float
    gradients: float
    batch: float
    activations: float

    @property
    def least(self) -> float:
        # Gradients grow as activations are freed, and parsing need not overlap with either.
        return self.held + max(self.gradients, self.batch, self.activations)


@dataclass(frozen=True)
class Step:
    """One step of a job on one device.

    Attributes:
        batch: Rows over all devices.
        micro: Rows that training computes at once, if fewer than the device's.
        examples: Rows in the data, outside training.
        decoded: Tokens that each row is taken to generate.
    """

    job: Job
    devices: Devices
    purpose: Purpose
    batch: int
    micro: int | None
    recompute: bool
    beams: int
    most_decoded: int
    lengths: Mapping[str, Length] = field(default_factory=dict)
    examples: int | None = None
    decoded: int = 1

    @classmethod
    def of(cls, job: Job, devices: Devices, purpose: Purpose) -> "Step":
        train, decode = job.config.train, job.config.decode
        micro, recompute, batch = train.micro_batch_size, train.recompute, train.batch_size
        if purpose != "train":
            micro, recompute, batch = None, False, eval_batch_size(job.config, devices.replicas)
        most = decode.max_decode_len or job.config.data.max_target_len
        return cls(job, devices, purpose, batch, micro, recompute, decode.beam_size, most)

    @property
    def copies(self) -> int:
        """Of the model, in this process."""
        return min(self.job.config.runtime.cpu_devices, self.devices.replicas)

    @property
    def share(self) -> int:
        return max(self.batch // self.devices.replicas, 1)

    @property
    def rows(self) -> int:
        """Computed at once. Only evaluation is sure to compute the filler of a short batch."""
        real = self.examples if self.purpose in ("predict", "score") else None
        return min(self.share, self.micro or self.share, real or self.share)

    @property
    def width(self) -> int:
        """Bytes of one activation."""
        config = self.job.config
        precision = config.train.precision if self.purpose == "train" else config.eval.precision
        return 2 if precision == "bfloat16" else FLOAT

    def need(self) -> Need:
        job, task, training = self.job, self.job.task, self.purpose == "train"
        weights, borrowed = task.weights(), step_traits_of(task).external_weights
        held = bytes_of(weights) + (bytes_of(borrowed.weights) if borrowed else 0)
        if self.purpose in ("train", "evaluate"):
            held += self.batch * carried_bytes(task)
        trained = {}
        if training:
            frozen = frozen_names(weights, job.config.optimizer.freeze)
            trained = {name: weight for name, weight in weights.items() if name not in frozen}
            rule = select_rule(job.config.optimizer, 0.0)
            for weight in trained.values():
                held += FLOAT * sum(map(math.prod, slot_shapes(rule, weight.shape).values()))
            held += bytes_of(trained) * (self.rows < self.share)
        held *= self.copies
        features = features_for(task, self.purpose)
        row = _STRING + sum(_STRING + FLOAT * math.prod(f.shape) for f in features.values())
        return Need(held, bytes_of(trained), self.batch * row, self._activations(trained))

    def likely(self) -> float:
        """The peak of the whole process, if every output is as long as it may be."""
        held, gradients, batch, activations = replace(self, decoded=self.most_decoded).need()
        activations *= self.copies
        factor = _FACTOR_IF_RECOMPUTED if self.recompute else _FACTOR
        return _PROCESS + _FACTOR * (held + gradients + batch) + factor * activations

    def _activations(self, trained: Mapping[str, Weight]) -> float:
        task = self.job.built_in
        if task is None:
            return 0
        # A layer under which nothing trains keeps nothing for the backward pass.
        layers = {match[0] for name in trained if (match := re.match(r"\w+/layer_\d+", name))}
        kept = {stack: sum(x.startswith(stack) for x in layers) for stack in task.stacks}
        sizes = [self._forward(task, kept)]
        if self.job.teacher:
            sizes[0] += self._logits(task)
            sizes.append(self._forward(self.job.teacher, dict.fromkeys(kept, 0)))
        compares = self.purpose == "evaluate" and task.corpus_metrics
        generates = "decoder" in task.stacks and task.footprint().generates
        if generates and (compares or self.purpose == "predict"):
            sizes.append(self._decoding(task))
        return max(sizes)

    def _length(self, task: BuiltInTask, stack: str) -> Length:
        is_target = stack == "decoder" and "encoder" in task.stacks
        names = ["targets"] if is_target else ["inputs", "input_ids"]
        length = next((self.lengths[name] for name in names if name in self.lengths), Length())
        reward = self.job.config.reward
        if is_target and reward.metric and reward.sampler == "decoder":
            return Length(self.decoded, self.decoded)
        return length

    def _forward(self, task: BuiltInTask, kept: Mapping[str, int]) -> float:
        """With `kept` layers of each stack held for the backward pass."""
        model, width, rows = task.model, self.width, self.rows
        footprint, stacks = task.footprint(), task.stacks
        if self.purpose == "predict" and stacks == ("decoder",) and not footprint.cached_tokens:
            stacks = ()  # It reads a prompt token by token, and never a whole row at once.
        inner, reward = model.num_heads * model.head_width, self.job.config.reward
        # Outside training, the softmax may overwrite its logits.
        held, peaks = 0.0, [self._logits(task) * (2 if self.purpose == "train" else 1)]
        for stack in stacks:
            time, mean = self._length(task, stack)
            is_sampled = stack == "decoder" and reward.metric and reward.sampler == "decoder"
            count = rows * (reward.count if is_sampled else 1)
            pairs = count * model.num_heads * time * self._keys(task, stack)
            token = (4 * model.hidden_size + (1 + model.gated) * model.filter_size) * width
            layer = count * (mean * token + time * 3 * inner * width)
            drops = bool(model.dropout and not reward.metric)
            layer += pairs * (FLOAT + width * (drops or width < FLOAT))
            if not footprint.has_attention:
                layer, pairs = count * time * 4 * model.hidden_size * width, 0
            if self.recompute and kept[stack]:
                held += kept[stack] * count * mean * model.hidden_size * width
                peaks.append(layer)
            else:
                held += kept[stack] * layer
            # The relative bias is as large as the scores, once it is added to the mask.
            is_biased = model.positions == "relative" and not footprint.cached_tokens
            bias = count * model.num_heads * time * time * FLOAT * is_biased
            peaks += [pairs * FLOAT + bias, count * mean * model.filter_size * width]
        return held + max(peaks)

    def _keys(self, task: BuiltInTask, stack: str) -> int:
        """How many places each token of the stack attends to."""
        model, time = task.model, self._length(task, stack).longest
        if cached := task.footprint().cached_tokens:
            return time + cached
        if stack == "decoder":
            return time + self._length(task, "encoder").longest * ("encoder" in task.stacks)
        if model.is_sparse_at(task.data.max_input_len):
            return min(time, (5 + model.random_blocks) * model.block_size)
        return time

    def _logits(self, task: BuiltInTask) -> float:
        tokens, reward = 0.0, self.job.config.reward
        if "decoder" in task.stacks and self.purpose != "predict":
            tokens = self._length(task, "decoder").mean
        elif self.purpose in ("train", "evaluate"):
            tokens = task.footprint().masked_tokens(self._length(task, "encoder").mean)
        if reward.metric:
            # Teacher forcing draws its noise for the longest target that there may be.
            is_forced = reward.sampler == "teacher_forced"
            tokens = reward.count * (tokens + is_forced * task.data.max_target_len / 2)
        return FLOAT * self.rows * tokens * (task.model.vocab_size or 0)

    def _decoding(self, task: BuiltInTask) -> float:
        model, beams = task.model, self.beams
        rows, logits = min(self.rows, self.examples or self.rows), beams * (model.vocab_size or 0)
        if state := carried_bytes(task):
            return rows * (beams * state + FLOAT * logits)
        inputs = self._length(task, "encoder").longest * ("encoder" in task.stacks)
        places = inputs + beams * self.decoded
        cache = 2 * model.num_decoder_layers * places * model.num_heads * model.head_width
        # The beams of a row are queries over one cache, which holds the past of them all.
        scores = model.num_heads * beams * places
        return rows * (cache * self.width + FLOAT * max(scores, logits))


def carried_bytes(task: Task) -> int:
    """Returns the size of the state that the task carries from step to step, for one row."""
    return FLOAT * sum(map(math.prod, step_traits_of(task).carried_shapes.values()))


def bytes_of(weights: Mapping[str, Weight]) -> int:
    return FLOAT * sum(math.prod(weight.shape) for weight in weights.values())
