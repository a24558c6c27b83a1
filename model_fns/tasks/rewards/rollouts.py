"""Samples of a seq2seq model, with their log-probabilities.

B is the batch, N = B x samples with each row's samples adjacent, T time and D hidden.
"""

from __future__ import annotations

from typing import NamedTuple

from seqsmith.data.features import Batch
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.core.context import Context, forward_pass
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.decoding.config import DecodeConfig
from seqsmith.model_fns.decoding.search import generate
from seqsmith.model_fns.networks.incremental import IncrementalDecoder
from seqsmith.model_fns.networks.token_layout import choose_layout
from seqsmith.model_fns.networks.transformer import Output, Tokens, Transformer
from seqsmith.model_fns.objectives import losses
from seqsmith.model_fns.tasks.rewards.config import RewardConfig
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask


class Rollouts(NamedTuple):
    """Holds the samples. Gradients reach the model through `log_probs` and `logits`."""

    ids: tf.Tensor  # [N, T], zeros after end-of-sequence
    real: tf.Tensor  # float32 [N, T], 1 up to and including end-of-sequence
    log_probs: tf.Tensor  # [N, T], 0 where not real
    states: tf.Tensor  # float32 [N, T, D], the decoder's output before each token
    logits: Output
    greedy: tf.Tensor | None  # [B, T], the ids of greedy decoding, if the baseline needs them


def repeat_rows(x: tf.Tensor, copies: int) -> tf.Tensor:
    """Repeats each row of x, [B, ...], and returns [B x copies, ...]."""
    return x if copies == 1 else tf.gather(x, tf.range(shape_of(x)[0] * copies) // copies)


def gumbel(uniform: tf.Tensor) -> tf.Tensor:
    return -tf.math.log(-tf.math.log(uniform))


def roll_out(task: Seq2SeqTask, context: Context, batch: Batch, config: RewardConfig) -> Rollouts:
    """Draws each row's samples at the configured temperature, and scores them at the same one."""
    copies, greedy = config.count, None
    needs_greedy = config.needs_greedy_output and context.training
    # With dropout, a sample would come from another distribution than the one differentiated.
    model = task.model.without_dropout()
    per_sample = forward_pass(context).with_rows_repeated(copies)
    network = Transformer(per_sample, model, task.data.max_input_len)
    memory = network.encode(Tokens.padded(batch["inputs"]))

    def repeat_output(output: Output) -> Output:
        if copies == 1:
            return output
        segments = repeat_rows(output.segments, copies)
        layout = choose_layout(per_sample, model.num_heads, segments)
        return Output(layout.from_batch(repeat_rows(output.by_row(), copies)), layout, segments)

    def decode(memory: Output, search: DecodeConfig) -> tf.Tensor:
        frozen = forward_pass(per_sample).frozen()
        length = task.decoding.max_decode_len or task.data.max_target_len
        memory = memory._replace(values=tf.stop_gradient(memory.values))
        decoder = IncrementalDecoder(Transformer(frozen, model), memory, beams=1, length=length)
        return generate(frozen, decoder, search, length).ids

    def tempered_logits(states: Output) -> Output:
        output = network.logits(states)
        if config.temperature == 1:
            return output
        return output._replace(values=output.values / config.temperature)

    if config.sampler == "teacher_forced":
        states = repeat_output(network.decoder_states(Tokens.padded(batch["targets"]), memory))
        logits, layout, segments = output = tempered_logits(states)
        # Drawn for the longest target, so that a row's noise is the same in any batch.
        rows, time = shape_of(segments)
        noise = per_sample.uniform([rows, task.data.max_target_len, logits.shape[-1]], "forced")
        noisy = logits + gumbel(layout.from_batch(noise[:, :time]))
        ids = segments * layout.to_batch(tf.argmax(noisy, -1, tf.int32))
        if needs_greedy:
            greedy = (segments * layout.to_batch(tf.argmax(logits, -1, tf.int32)))[::copies]
        is_real = segments * _until_end(ids)
    else:
        # The task's own rules are left out: they would bias the gradient, whose log-probabilities
        # are those of the model itself.
        if needs_greedy:
            greedy = decode(memory, DecodeConfig())
        memory = repeat_output(memory)
        ids = decode(memory, DecodeConfig(temperature=config.temperature))
        # The padding id can be sampled too, so only end-of-sequence ends a sample.
        is_real = _until_end(ids)
        states = network.decoder_states(Tokens.padded(ids)._replace(segments=is_real), memory)
        logits, layout, _ = output = tempered_logits(states)
    real = tf.cast(is_real, tf.float32)
    nll = layout.to_batch(losses.negative_log_likelihood(logits, layout.from_batch(ids)))
    before = tf.stop_gradient(tf.cast(states.by_row(), tf.float32))
    return Rollouts(ids * is_real, real, -nll * real, before, output, greedy)


def _until_end(ids: tf.Tensor) -> tf.Tensor:
    ends = tf.cumsum(tf.cast(tf.equal(ids, EOS), tf.int32), 1, exclusive=True)
    return tf.cast(tf.equal(ends, 0), tf.int32)
