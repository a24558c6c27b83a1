"""The loss on the student's own samples (GKD: Agarwal et al., 2023, arXiv:2306.13649).

B batch, T time.
"""

from __future__ import annotations

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.core.context import forward_pass, on_tpu
from seqsmith.model_fns.core.measures import Loss
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.decoding.config import DecodeConfig
from seqsmith.model_fns.decoding.search import generate
from seqsmith.model_fns.networks.incremental import IncrementalDecoder
from seqsmith.model_fns.networks.token_layout import choose_layout
from seqsmith.model_fns.networks.transformer import Output, Tokens, Transformer
from seqsmith.model_fns.objectives.losses import sum_where
from seqsmith.model_fns.tasks.distillation.config import DistillConfig
from seqsmith.model_fns.tasks.distillation.divergences import generalised_divergence
from seqsmith.model_fns.tasks.distillation.sides import Side


def on_policy_loss(student: Side, teacher: Side, config: DistillConfig, length: int) -> Loss:
    """Returns the divergence on one sample of each row, of at most `length` tokens.

    It is a mean over each sample's tokens and then over rows, so its weight does not depend on what
    is sampled. In a step that does not sample, the weight is 0.
    """
    rows = shape_of(student.record("encoder").segments)[0]
    if config.on_policy_share == 1:
        is_due, ids = tf.constant(True), sample(student, length, config.on_policy_temperature)
    else:
        draw = forward_pass(student.context).for_all_rows().uniform([1], "on_policy")[0]
        is_due = draw < config.on_policy_share
        ids = tf.cond(
            is_due,
            lambda: sample(student, length, config.on_policy_temperature),
            lambda: tf.zeros([rows, length], tf.int32),
        )
    # The padding id can be sampled too, so only end-of-sequence ends a sample.
    ends_before = tf.cumsum(tf.cast(tf.equal(ids, EOS), tf.int32), 1, exclusive=True)
    segments = tf.cast(is_due & tf.equal(ends_before, 0), tf.int32)
    if not on_tpu(student.context):
        longest = tf.maximum(tf.reduce_max(tf.reduce_sum(segments, 1)), 1)
        ids, segments = ids[:, :longest], segments[:, :longest]
    tokens = Tokens.padded(ids)._replace(segments=segments)
    ours, theirs = (_logits(side, tokens, is_due) for side in (student, teacher))
    by_token = generalised_divergence(ours.values, theirs.values, config.on_policy_beta)
    real = tf.cast(segments, tf.float32)
    by_row = sum_where(real, ours.layout.to_batch(by_token)) / tf.maximum(sum_where(real, 1.0), 1)
    return Loss(by_row, tf.cast(is_due, tf.float32), coefficient=config.on_policy_weight)


def sample(student: Side, length: int, temperature: float) -> tf.Tensor:
    """Returns int32 [B, length], drawn with no decoding rules and no gradient."""
    context, record = forward_pass(student.context).frozen(), student.record("encoder")
    layout = choose_layout(context, student.model.num_heads, record.segments)
    memory = Output(tf.stop_gradient(record.output), layout, record.segments)
    network = Transformer(context, student.model)
    decoder = IncrementalDecoder(network, memory, beams=1, length=length)
    return generate(context, decoder, DecodeConfig(temperature=temperature), length).ids


def _logits(side: Side, tokens: Tokens, is_due: tf.Tensor) -> Output:
    """Returns a model's logits for the samples, from the encoder's output that it has already."""
    # A context of its own keeps this pass out of the logged activations.
    context = forward_pass(side.context).with_rows_repeated(1)
    record = side.record("encoder")
    # If the step does not sample, the inputs become padding too, which a CPU or GPU leaves out.
    segments = record.segments * tf.cast(is_due, tf.int32)
    layout = choose_layout(context, side.model.num_heads, segments)
    memory = Output(layout.from_batch(record.layout.to_batch(record.output)), layout, segments)
    # With dropout, the distribution that is differentiated would not be the one that was sampled.
    return Transformer(context, side.model.without_dropout()).decode(tokens, memory)
