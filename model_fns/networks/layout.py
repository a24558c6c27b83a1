"""The Transformer's weights. Their names are PEGASUS's, so its checkpoints load as they are."""

from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks.config import TARGET_SPACES, ModelConfig

PER_TOKEN_WEIGHTS = (
    "embeddings/weights",
    "decoder/embeddings/weights",
    "logits/weights",
    "logits/bias",
    "masked_lm/output_bias",
)
"""The weights that have one row for each token of the vocabulary."""


def transformer_weights(config: ModelConfig) -> dict[str, Weight]:
    """Returns every weight by name. Kernels are [inputs, outputs], with heads contiguous."""
    hidden, ffn = config.hidden_size, config.filter_size
    inner = config.num_heads * config.head_width
    assert config.vocab_size is not None
    stddev = 1.0 if config.has_unit_embeddings else hidden**-0.5
    table = Weight((config.vocab_size, hidden), stddev=stddev)
    weights = {"embeddings/weights": table}
    if config.num_decoder_layers and not config.share_embeddings:
        weights["decoder/embeddings/weights"] = table
    stddev *= hidden**0.5 if config.scale_embeddings else 1.0
    if config.positions == "learned":
        positions = Weight((config.position_offset + config.max_positions, hidden), stddev=stddev)
        weights |= dict.fromkeys(position_tables(config).values(), positions)
    if config.num_encoder_layers and config.token_types:
        weights["embeddings/token_types"] = Weight((config.token_types, hidden), stddev=stddev)
    if config.num_encoder_layers and config.target_space is not None:
        weights["encoder/target_space"] = Weight((TARGET_SPACES, hidden), stddev=hidden**-0.5)

    def add_attention(scope: str) -> None:
        weights.update(norm_weights(config, scope))
        for part in "qkv":
            weights[f"{scope}/{part}_proj/kernel"] = Weight.glorot(hidden, inner)
        if not config.scale_attention:
            # T5 folds the scale of attention into the initial value of the query kernel.
            q_stddev = (hidden * config.head_width) ** -0.5
            weights[f"{scope}/q_proj/kernel"] = Weight((hidden, inner), stddev=q_stddev)
        weights[f"{scope}/output_proj/kernel"] = Weight.glorot(inner, hidden)
        if config.attention_bias:
            for part in "qkv":
                weights[f"{scope}/{part}_proj/bias"] = Weight((inner,))
            weights[f"{scope}/output_proj/bias"] = Weight((hidden,))

    def add_ffn(scope: str) -> None:
        weights.update(norm_weights(config, scope))
        shapes = {"dense": (hidden, ffn), "dense_1": (ffn, hidden)}
        if config.gated:
            shapes["linear"] = (hidden, ffn)
        for name, shape in shapes.items():
            weights[f"{scope}/{name}/kernel"] = Weight.glorot(*shape)
            if config.ffn_bias:
                weights[f"{scope}/{name}/bias"] = Weight(shape[1:])

    for stack in ("encoder", "decoder"):
        if not config.layer_scopes(stack):
            continue
        if config.positions == "relative":
            shape = (config.relative_buckets, config.num_heads)
            weights[f"{stack}/relative_bias"] = Weight(shape, stddev=1.0)
        for scope in config.layer_scopes(stack):
            add_attention(f"{scope}/self_attention")
            if stack == "decoder" and config.num_encoder_layers:
                add_attention(f"{scope}/memory_attention")
            add_ffn(f"{scope}/ffn")
        weights.update(norm_weights(config, stack))
    if config.num_decoder_layers and not config.tie_embeddings:
        weights["logits/weights"] = Weight((config.vocab_size, hidden), stddev=hidden**-0.5)
    if config.num_decoder_layers and config.logits_bias:
        weights["logits/bias"] = Weight((config.vocab_size,))
    return weights


def position_tables(config: ModelConfig) -> dict[str, str]:
    """Returns the name of the table of learned positions of each stack that the network has."""
    names = {"encoder": "embeddings/positions", "decoder": "embeddings/positions"}
    if not config.share_positions:
        names["decoder"] = "decoder/embeddings/positions"
    return {stack: name for stack, name in names.items() if config.layer_scopes(stack)}


def norm_weights(config: ModelConfig, scope: str) -> dict[str, Weight]:
    weights = {f"{scope}/LayerNorm/gamma": Weight((config.hidden_size,), mean=1.0)}
    if config.norm == "layer":
        weights[f"{scope}/LayerNorm/beta"] = Weight((config.hidden_size,))
    return weights
