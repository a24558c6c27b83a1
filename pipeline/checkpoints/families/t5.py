"""transformers' T5, read and written."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqsmith.data.settings import Settings
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.config.sections import Config

# Early exports hold this table, though attention to the encoder has no position bias.
NO_WEIGHTS = ("EncDecAttention.relative_attention_bias.weight",)
_SIZES = {
    "d_model": "model.hidden_size",
    "d_ff": "model.filter_size",
    "d_kv": "model.head_size",
    "num_heads": "model.num_heads",
    "num_layers": "model.num_encoder_layers",
    "num_decoder_layers": "model.num_decoder_layers",
    "layer_norm_epsilon": "model.norm_epsilon",
    "relative_attention_num_buckets": "model.relative_buckets",
    "relative_attention_max_distance": "model.relative_max_distance",
    "dropout_rate": "model.dropout",
}
ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu_exact",
    "gelu_pytorch_tanh": "gelu",
    "gelu_new": "gelu",
    "swish": "silu",
    "silu": "silu",
}
# transformers takes gated-gelu, alone among these, for the tanh form.
_FEED_FORWARD = {name: (ours, False) for name, ours in ACTIVATIONS.items()}
_FEED_FORWARD |= {f"gated-{n}": (ours, True) for n, ours in ACTIVATIONS.items() if n != "gelu"}
_FEED_FORWARD["gated-gelu"] = ("gelu", True)
_RULES = (
    ("^embeddings/weights$", "shared.weight"),
    ("^logits/weights$", "lm_head.weight"),
    ("/relative_bias$", ".block.0.layer.0.SelfAttention.relative_attention_bias.weight"),
    ("coder/LayerNorm/gamma$", "coder.final_layer_norm.weight"),
    ("/LayerNorm/gamma$", "/layer_norm.weight"),
    ("/output_proj/", "/o_proj/"),
    (r"(self_attention)/(\w)_proj/kernel$", r"\1/SelfAttention.\2.weight"),
    (r"/(\w)_proj/kernel$", r"/EncDecAttention.\1.weight"),
    ("/dense_1/kernel$", "/DenseReluDense.wo.weight"),
    ("/linear/kernel$", "/DenseReluDense.wi_1.weight"),
    (r"/layer_(\d+)/self_attention/", r".block.\1.layer.0."),
    (r"/layer_(\d+)/memory_attention/", r".block.\1.layer.1."),
    (r"^encoder/layer_(\d+)/ffn/", r"encoder.block.\1.layer.1."),
    (r"/layer_(\d+)/ffn/", r".block.\1.layer.2."),
)


def naming(settings: Settings) -> Naming:
    first = "wi_0" if settings["model.gated"] else "wi"
    return Naming((*_RULES, ("dense/kernel$", f"DenseReluDense.{first}.weight")), "/kernel$")


def read_settings(config: Companions, store: Store) -> Settings:
    activation, gated = config.choose("feed_forward_proj", _FEED_FORWARD, ("relu", False))
    settings = {"model.head_size": 64, "model.activation": activation, "model.gated": gated}
    settings |= config.settings({"num_layers": "model.num_decoder_layers"})
    for key in ("tie_word_embeddings", "scale_decoder_outputs"):
        settings |= config.settings({key: "model.scale_logits"})
    return settings | config.settings(_SIZES)


def requirements(model: ModelConfig) -> Settings:
    """What transformers' class computes whatever its config says."""
    fixed = ["norm", "norm_place", "positions", "ffn_bias", "attention_bias", "scale_attention"]
    fixed += ["scale_embeddings", "share_embeddings", "decoder_start", "target_space"]
    required = {f"model.{key}": getattr(ModelConfig, key) for key in fixed}
    required |= {"model.scale_logits": model.tie_embeddings, "vocab.layout": "t5"}
    if (model.activation, model.gated) not in _FEED_FORWARD.values():
        required["model.activation"] = "gelu"
    return required


def write_config(config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """The family's own keys in config.json and in tokenizer_config.json."""
    model = config.model
    names = {meaning: name for name, meaning in _FEED_FORWARD.items()}
    written = {key: getattr(model, ours.partition(".")[2]) for key, ours in _SIZES.items()} | {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "d_kv": model.head_width,
        "feed_forward_proj": names[model.activation, model.gated],
    }
    return written, {"tokenizer_class": "T5Tokenizer", "extra_ids": config.vocab.sentinels}


def more_tensors(config: Config, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What transformers' class holds beside our weights, under its names."""
    return {}
