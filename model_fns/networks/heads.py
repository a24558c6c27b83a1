"""The heads on the network's output. B batch, S time, P predictions, D hidden."""

from __future__ import annotations

from seqsmith.data.features import Batch
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.layers import ACTIVATIONS, Layers, project
from seqsmith.model_fns.networks.layout import norm_weights
from seqsmith.model_fns.networks.token_layout import choose_layout
from seqsmith.model_fns.networks.transformer import Output, Tokens, Transformer

_INITIAL_STDDEV = 0.02
_POOLER_ACTIVATIONS = {"tanh": lambda x: tf.tanh(x), "relu": ACTIVATIONS["relu"]}


def linear_weights(config: ModelConfig, scope: str, outputs: int) -> dict[str, Weight]:
    kernel = Weight((config.hidden_size, outputs), stddev=_INITIAL_STDDEV)
    return {f"{scope}/kernel": kernel, f"{scope}/bias": Weight((outputs,))}


def pooler_weights(config: ModelConfig, stddev: float | None = None) -> dict[str, Weight]:
    """Returns the pooler's weights. Its kernel starts normal with `stddev`, or else as Glorot's."""
    shape = config.hidden_size, config.hidden_size
    kernel = Weight.glorot(*shape) if stddev is None else Weight(shape, stddev=stddev)
    return {"pooler/kernel": kernel, "pooler/bias": Weight((config.hidden_size,))}


def masked_lm_weights(config: ModelConfig) -> dict[str, Weight]:
    weights = linear_weights(config, "masked_lm/dense", config.hidden_size)
    weights |= norm_weights(config, "masked_lm")
    return weights | {"masked_lm/output_bias": Weight((config.vocab_size or 0,))}


def all_head_weights(config: ModelConfig, classes: int) -> dict[str, Weight]:
    weights = pooler_weights(config) | masked_lm_weights(config)
    widths = dict.fromkeys(("classifier", "multi_label", "tagger"), classes)
    widths |= {"regressor": 1, "answer": 2, "next_sentence": 2}
    for scope, outputs in widths.items():
        weights |= linear_weights(config, scope, outputs)
    return weights


def linear(context: Context, x: tf.Tensor, scope: str) -> tf.Tensor:
    """Applies a linear layer to float32 [..., D] and returns float32 [..., outputs]."""
    kernel, bias = (context.weight(f"{scope}/{name}", exact=True) for name in ("kernel", "bias"))
    return tf.matmul(x, kernel) + bias


def binary_logits(logits: tf.Tensor) -> tf.Tensor:
    """Returns logits for "no" and "yes", [..., 2], whose softmax gives the sigmoid of `logits`."""
    return tf.stack([tf.zeros_like(logits), logits], -1)


def decoder_states(
    context: Context, config: ModelConfig, max_input_len: int, batch: Batch
) -> tf.Tensor:
    """Returns the decoder's states, [B, S, D], when it is made to write the encoder's input."""
    tokens = Tokens.padded(batch["input_mask"])._replace(ids=batch["input_ids"])
    network = Transformer(context, config, max_input_len)
    return network.decoder_states(tokens, network.encode(tokens)).by_row()


def pool(
    context: Context, states: tf.Tensor, mask: tf.Tensor, pooling: str, activation: str = "tanh"
) -> tf.Tensor:
    """Pools [B, S, D] to float32 [B, D], and applies the pooler's dense layer.

    `pooling` takes the "first" token, the "mean" under the mask, or for a "decoder" the last token,
    which is the last end-of-sequence.
    """
    states = tf.cast(states, tf.float32)
    if pooling == "first":
        summary = states[:, 0]
    elif pooling == "decoder":
        last = tf.maximum(tf.reduce_sum(tf.cast(mask > 0, tf.int32), 1) - 1, 0)
        # Multiply by one-hot rows, since the gradient of a gather is slow on a TPU.
        summary = tf.reduce_sum(states * tf.one_hot(last, shape_of(states)[1])[..., None], 1)
    else:
        real = tf.cast(mask > 0, tf.float32)[..., None]
        summary = tf.reduce_sum(states * real, 1) / tf.maximum(tf.reduce_sum(real, 1), 1.0)
    return _POOLER_ACTIVATIONS[activation](linear(context, summary, "pooler"))


def masked_lm_logits(
    context: Context, config: ModelConfig, states: tf.Tensor, positions: tf.Tensor, used: tf.Tensor
) -> Output:
    """Returns float32 logits at `positions` where `used` is 1. Both of those are int32 [B, P]."""
    layout = choose_layout(context, 1, used)
    layers = Layers(context, config, layout)
    x = layout.from_batch(tf.gather(states, positions, batch_dims=1))
    x = ACTIVATIONS[config.activation](layers.dense(x, "masked_lm/dense", biased=True))
    x = layers.norm(x, "masked_lm")
    if config.has_unit_embeddings:
        # T5's embeddings grow manyfold in pre-training, so a new head's logits need scaling down.
        table = context.weight("embeddings/weights", exact=True)
        x *= tf.cast(tf.math.rsqrt(config.hidden_size * tf.reduce_mean(tf.square(table))), x.dtype)
    logits = tf.cast(project(x, context.weight("embeddings/weights"), transposed=True), tf.float32)
    return Output(logits + context.weight("masked_lm/output_bias", exact=True), layout, used)
