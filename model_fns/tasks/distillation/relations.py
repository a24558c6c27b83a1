"""The loss on an encoder's attention relations (MiniLMv2: Wang et al., 2020, arXiv:2012.15828).

B batch, T time, R relation heads.
"""

from __future__ import annotations

import math

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.measures import Loss
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.layers import Layers
from seqsmith.model_fns.networks.positions import mask_bias, same_segment
from seqsmith.model_fns.networks.token_layout import choose_layout
from seqsmith.model_fns.objectives.losses import sum_where
from seqsmith.model_fns.tasks.distillation.config import DistillConfig
from seqsmith.model_fns.tasks.distillation.divergences import forward_kl
from seqsmith.model_fns.tasks.distillation.sides import Side

_USUAL_HEADS = 48


def relation_heads(student: ModelConfig, teacher: ModelConfig, config: DistillConfig) -> int:
    """Returns the number of relation heads, which must divide the width of both attentions."""
    widths = [model.num_heads * model.head_width for model in (student, teacher)]
    common = math.gcd(*widths)
    heads = config.relation_heads or max(n for n in range(1, _USUAL_HEADS + 1) if common % n == 0)
    if common % heads:
        raise InputError(
            f"distill.relation_heads is {heads}, but the student's attention has the width "
            f"{widths[0]}, and the teacher's {widths[1]}. Choose a divisor of {common}."
        )
    return heads


def relation_loss(student: Side, teacher: Side, config: DistillConfig) -> Loss:
    """Returns the sum of the Q-Q, K-K and V-V divergences, each a mean over tokens and heads."""
    heads = relation_heads(student.model, teacher.model, config)
    segments = student.record("encoder").segments
    bias = mask_bias(same_segment(segments, segments))
    ours = _relations(student, student.model.num_encoder_layers, heads)
    theirs = _relations(teacher, config.relation_layer or teacher.model.num_encoder_layers, heads)
    divergences = [forward_kl(a + bias, b + bias) for a, b in zip(ours, theirs, strict=True)]
    by_token = tf.reduce_mean(tf.add_n(divergences), 1)
    real = tf.cast(segments > 0, tf.float32)
    return Loss(sum_where(real, by_token), sum_where(real, 1.0), coefficient=config.relation_weight)


def _relations(side: Side, layer: int, heads: int) -> list[tf.Tensor]:
    """Returns the scaled products of a layer's queries, keys and values, each [B, R, T, T]."""
    record, model = side.record("encoder"), side.model
    layers = Layers(side.context, model, choose_layout(side.context, heads, record.segments))
    # The projections are applied again here, since no tensor can leave a recomputed layer.
    scope = f"{model.layer_scopes('encoder')[layer - 1]}/self_attention"
    x = record.states[layer - 1]
    if model.norm_place == "pre":
        x = layers.norm(x, scope)
    relations = []
    for part in "qkv":
        projected = layers.dense(x, f"{scope}/{part}_proj", biased=model.attention_bias)
        vectors = layers.layout.split_heads(tf.cast(projected, tf.float32))
        relations.append(tf.matmul(vectors * vectors.shape[-1] ** -0.5, vectors, transpose_b=True))
    return relations
