"""Estimates the memory that one step needs on a CPU.

Only arrays that must exist at one moment are counted, so the sum is a lower bound. Temporaries and
the allocator add more.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from seqsmith.data.examples import features_for
from seqsmith.data.traits import Purpose
from seqsmith.model_fns.core.lora import is_stored_in_compute_dtype
from seqsmith.model_fns.core.task import Task
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.pipeline.jobs.job import Job
from seqsmith.pipeline.runtimes.engine import Devices, eval_batch_size

_FLOAT_BYTES = 4
_STRING_BYTES = 24
# These are fitted to measured peaks: TensorFlow's own size, and real bytes for each counted byte.
_PROCESS_BYTES = 700_000_000
_INT8_PROCESS_BYTES = 100_000_000
_OVERHEAD = 2
_OVERHEAD_IF_RECOMPUTED = 4  # Only one layer is counted then, so its temporaries weigh more.


class Length(NamedTuple):
    """Holds a feature's length in tokens. Only attention pads to the longest row."""

    longest: int = 1
    mean: float = 1.0


class Need(NamedTuple):
    """Holds sizes in bytes. `held` lasts the whole run, and `batch` is the data being parsed."""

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
    """Describes one step on one device. A copy with other fields shows what a change would save.

    Attributes:
        batch: The batch size over all devices.
        micro_batch: How many rows training computes at once, if fewer than the device has.
        examples: The number of rows in the data.
        decoded: How many tokens each row is assumed to generate.
    """

    job: Job
    devices: Devices
    purpose: Purpose
    batch: int
    beams: int
    max_decoded: int
    micro_batch: int | None = None
    recompute: bool = False
    lengths: Mapping[str, Length] = field(default_factory=dict)
    examples: int | None = None
    decoded: int = 1

    @classmethod
    def of(cls, job: Job, devices: Devices, purpose: Purpose) -> "Step":
        train, decode = job.config.train, job.config.decode
        max_decoded = decode.max_decode_len or job.config.data.max_target_len
        step = cls(job, devices, purpose, train.batch_size, decode.width, max_decoded)
        if purpose == "train":
            return replace(step, micro_batch=train.micro_batch_size, recompute=train.recompute)
        return replace(step, batch=eval_batch_size(job.config, devices.replicas))

    @property
    def rows(self) -> int:
        """Returns the rows computed at once. Only evaluation is sure to compute filler rows."""
        real = self.examples if self.purpose in ("predict", "score") else None
        return min(filter(None, (self._device_batch, self.micro_batch, real)))

    def need(self) -> Need:
        task, optimizer = self.job.task, self.job.config.optimizer
        weights, external = task.weights(), step_traits_of(task).external_weights
        held = _weight_bytes(weights) + (_weight_bytes(external.weights) if external else 0)
        if self.job.config.eval.is_int8:
            held //= _FLOAT_BYTES
        if self.purpose in ("train", "evaluate"):
            held += self.batch * carried_bytes(task)
        trained = {}
        if self.purpose == "train":
            # These import TensorFlow, which inference may not need.
            from seqsmith.optimizers.rule import slot_shapes
            from seqsmith.optimizers.selector import select_rule

            trained = self.job.trained_weights()
            if adaptation := self.job.adaptation:
                held += _weight_bytes(adaptation.adapters) - self._bytes_saved_by_bfloat16()
            rule = select_rule(optimizer, 0.0)
            held += sum(_float_bytes(slot_shapes(rule, w.shape).values()) for w in trained.values())
            if self.rows < self._device_batch:
                held += _weight_bytes(trained)  # The sum of the micro-batches' gradients.
        shapes = [feature.shape for feature in features_for(task, self.purpose).values()]
        batch = self.batch * (_STRING_BYTES * (1 + len(shapes)) + _float_bytes(shapes))
        held *= self._model_copies
        return Need(held, _weight_bytes(trained), batch, self._activations(trained))

    def likely_peak(self) -> float:
        """Returns the likely size of the whole process, if every output has the greatest length."""
        held, gradients, batch, activations = replace(self, decoded=self.max_decoded).need()
        activations *= self._model_copies
        overhead = _OVERHEAD_IF_RECOMPUTED if self.recompute else _OVERHEAD
        process = _INT8_PROCESS_BYTES if self.job.config.eval.is_int8 else _PROCESS_BYTES
        # What LoRA freezes is never updated or saved, so it has no temporary copies.
        still = _weight_bytes(self._frozen_by_lora()) - self._bytes_saved_by_bfloat16()
        still *= self._model_copies
        changing = held - still + gradients + batch
        return process + still + _OVERHEAD * changing + overhead * activations

    def _frozen_by_lora(self) -> dict[str, Weight]:
        adaptation, weights = self.job.adaptation, self.job.task.weights()
        if adaptation is None or self.purpose != "train":
            return {}
        return {name: weights[name] for name in adaptation.frozen}

    def _bytes_saved_by_bfloat16(self) -> int:
        narrow = {k: x for k, x in self._frozen_by_lora().items() if is_stored_in_compute_dtype(k)}
        return _weight_bytes(narrow) // _FLOAT_BYTES * (_FLOAT_BYTES - self._activation_bytes)

    @property
    def _model_copies(self) -> int:
        return min(self.job.config.runtime.cpu_devices, self.devices.replicas)

    @property
    def _device_batch(self) -> int:
        return max(self.batch // self.devices.replicas, 1)

    @property
    def _activation_bytes(self) -> int:
        section = self.job.config.train if self.purpose == "train" else self.job.config.eval
        return 2 if section.precision == "bfloat16" else _FLOAT_BYTES

    def _activations(self, trained: Mapping[str, Weight]) -> float:
        task = self.job.built_in
        if task is None:
            return 0
        # A layer in which nothing trains keeps nothing for the backward pass.
        layers = {match[0] for name in trained if (match := re.match(r"\w+/layer_\d+", name))}
        peak = self._forward_pass(task, layers)
        if teacher := self.job.teacher:
            peak = max(peak + self._logits(task), self._forward_pass(teacher, ()))
        decodes = self.purpose == "predict" or (self.purpose == "evaluate" and task.corpus_metrics)
        if decodes and "decoder" in task.stacks and task.footprint().generates:
            peak = max(peak, self._decoding(task))
        return peak

    def _is_sampled(self, stack: str) -> bool:
        reward = self.job.config.reward
        return stack == "decoder" and bool(reward.metric) and reward.sampler == "decoder"

    def _length(self, task: BuiltInTask, stack: str) -> Length:
        if stack == "encoder" or "encoder" not in task.stacks:
            return self.lengths.get("inputs") or self.lengths.get("input_ids", Length())
        if self._is_sampled(stack):
            return Length(self.decoded, self.decoded)
        return self.lengths.get("targets", Length())

    def _forward_pass(self, task: BuiltInTask, trained_layers: Collection[str]) -> float:
        """Returns the bytes kept for the backward pass, plus those of the largest temporary."""
        model, footprint, reward = task.model, task.footprint(), self.job.config.reward
        size, stacks = self._activation_bytes, task.stacks
        if self.purpose == "predict" and stacks == ("decoder",) and not footprint.cached_tokens:
            stacks = ()  # It reads a prompt token by token, and never a whole row at once.
        kept = 0.0
        # Outside training, the softmax may overwrite its logits.
        temporaries = [self._logits(task) * (2 if self.purpose == "train" else 1)]
        for stack in stacks:
            longest, mean = self._length(task, stack)
            rows = self.rows * (reward.count if self._is_sampled(stack) else 1)
            if footprint.has_attention:
                scores = rows * model.num_heads * longest * self._attended_tokens(task, stack)
                dense = 4 * model.hidden_size + (2 if model.gated else 1) * model.filter_size
                if self.job.adaptation:
                    dense -= 2 * model.hidden_size  # A frozen kernel does not need its input again.
                projections = 3 * model.num_heads * model.head_width
                # Dropout, or a cast to bfloat16, makes a second copy of the attention weights.
                is_copied = (model.dropout and not reward.metric) or size < _FLOAT_BYTES
                layer = rows * (mean * dense + longest * projections) * size
                layer += scores * (_FLOAT_BYTES + (size if is_copied else 0))
            else:
                scores = 0
                layer = rows * longest * 4 * model.hidden_size * size  # An LSTM's four gates.
            layers = sum(name.startswith(stack) for name in trained_layers)
            if self.recompute and layers:
                kept += layers * rows * mean * model.hidden_size * size
                temporaries.append(layer)
            else:
                kept += layers * layer
            if model.positions == "relative" and not footprint.cached_tokens:
                # The relative bias is as large as the scores, once it is added to the mask.
                scores += rows * model.num_heads * longest * longest
            temporaries += [scores * _FLOAT_BYTES, rows * mean * model.filter_size * size]
        return kept + max(temporaries)

    def _attended_tokens(self, task: BuiltInTask, stack: str) -> int:
        model, longest = task.model, self._length(task, stack).longest
        if cached := task.footprint().cached_tokens:
            return longest + cached
        if stack == "decoder":
            return longest + self._encoder_tokens(task)
        if model.is_sparse_at(task.data.max_input_len):
            return min(longest, (5 + model.random_blocks) * model.block_size)
        return longest

    def _encoder_tokens(self, task: BuiltInTask) -> int:
        return self._length(task, "encoder").longest if "encoder" in task.stacks else 0

    def _logits(self, task: BuiltInTask) -> float:
        tokens = 0.0
        if "decoder" in task.stacks and self.purpose != "predict":
            tokens = self._length(task, "decoder").mean
        elif self.purpose in ("train", "evaluate"):
            tokens = task.footprint().masked_tokens(self._length(task, "encoder").mean)
        if (reward := self.job.config.reward).metric:
            if reward.sampler == "teacher_forced":  # It draws noise for the longest target allowed.
                tokens += task.data.max_target_len / 2
            tokens *= reward.count
        return _FLOAT_BYTES * self.rows * tokens * (task.model.vocab_size or 0)

    def _decoding(self, task: BuiltInTask) -> float:
        model = task.model
        rows = min(self.rows, self.examples or self.rows)
        logits = self.beams * (model.vocab_size or 0)
        if state := carried_bytes(task):
            return rows * (self.beams * state + _FLOAT_BYTES * logits)
        positions = self._encoder_tokens(task) + self.beams * self.decoded
        cache = 2 * model.num_decoder_layers * positions * model.num_heads * model.head_width
        # The beams of a row are queries over one cache, which holds the past of them all.
        scores = model.num_heads * self.beams * positions
        return rows * (cache * self._activation_bytes + _FLOAT_BYTES * max(scores, logits))


def carried_bytes(task: Task) -> int:
    """Returns the size of the state that the task carries from step to step, for one row."""
    return _float_bytes(step_traits_of(task).carried_shapes.values())


def _weight_bytes(weights: Mapping[str, Weight]) -> int:
    return _float_bytes(weight.shape for weight in weights.values())


def _float_bytes(shapes: Iterable[Sequence[int]]) -> int:
    return _FLOAT_BYTES * sum(map(math.prod, shapes))
