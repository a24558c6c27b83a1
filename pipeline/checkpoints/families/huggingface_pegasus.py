"""transformers' PEGASUS, read and written.

It differs from the original in the frequencies of its positions, in starting the decoder from
id 0's embedding, in biases in attention, and in the epsilon of its norms. An export makes up for
the first two in the position tables that it writes, and is recognised by them.
"""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.model_fns.networks.config import PEGASUS, ModelConfig
from seqsmith.model_fns.networks.positions import frequencies
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.families.t5 import ACTIVATIONS
from seqsmith.pipeline.config.parsing import typed
from seqsmith.pipeline.config.sections import Config

log = logging.getLogger(__name__)

NO_WEIGHTS = ("embed_positions.weight", "final_logits_bias")
_EPSILON = 1e-5
_SIGNALS = ("sinusoidal_transformers", "sinusoidal")
_POSITIONS = "model.{}.embed_positions.weight"
# Tables may have been saved in 16 bits.
_TOLERANCE = 1e-2
_SIZES = {
    "d_model": "model.hidden_size",
    "encoder_ffn_dim": "model.filter_size",
    "decoder_ffn_dim": "model.filter_size",
    "encoder_attention_heads": "model.num_heads",
    "decoder_attention_heads": "model.num_heads",
    "encoder_layers": "model.num_encoder_layers",
    "decoder_layers": "model.num_decoder_layers",
    "scale_embedding": "model.scale_embeddings",
    "dropout": "model.dropout",
}
_RULES = (
    ("^embeddings/weights$", "model.shared.weight"),
    ("^logits/weights$", "lm_head.weight"),
    ("^(encoder|decoder)/", r"model.\1/"),
    (r"/layer_(\d+)/", r".layers.\1."),
    ("self_attention", "self_attn"),
    ("memory_attention", "encoder_attn"),
    ("_attn/LayerNorm", "_attn_layer_norm"),
    ("ffn/LayerNorm", "final_layer_norm"),
    ("LayerNorm", "layer_norm"),
    ("ffn/dense_1", "fc2"),
    ("ffn/dense", "fc1"),
    ("output_proj", "out_proj"),
    ("/(kernel|gamma)$", "/weight"),
    ("/beta$", "/bias"),
    ("/", "."),
)


def naming(settings: Settings) -> Naming:
    return Naming(_RULES, "/kernel$")


def read_settings(config: Companions, store: Store) -> Settings:
    for size in ("ffn_dim", "attention_heads"):
        encoders = config.values.get(f"encoder_{size}")
        if isinstance(encoders, int):
            config.choose(f"decoder_{size}", {encoders: encoders})
    if "final_logits_bias" in store.shapes and store.read("final_logits_bias").any():
        raise InputError(f"{store.location} has a bias on its logits, which PEGASUS has not.")
    model = PEGASUS | {"norm_epsilon": _EPSILON, "attention_bias": True, "scale_embeddings": False}
    model |= {"dropout_style": "tensor2tensor", "decoder_start": "pad", "positions": _SIGNALS[0]}
    model["activation"] = config.choose("activation_function", ACTIVATIONS, "gelu_exact")
    settings = typed({"model": model, "vocab": {"layout": "pegasus", "newline": False}})
    settings |= config.settings(_SIZES)
    if _POSITIONS.format("decoder") in store.shapes:
        settings |= _stored_positions(store, settings["model.scale_embeddings"])
    return settings


def _stored_positions(store: Store, scaled: bool) -> Settings:
    stored = [store.read(name) for name in sorted(store.shapes) if name.endswith(NO_WEIGHTS[0])]
    table = next(name for name in store.shapes if name.endswith(("shared.weight", "tokens.weight")))
    pad = store.read(table)[0] * (stored[0].shape[1] ** 0.5 if scaled else 1)
    for kind in _SIGNALS:
        for start in ("pad", "zeros"):
            tables = _tables(len(stored[0]), kind, start, pad).values()
            pairs = zip(stored, tables, strict=False)
            if all(a.shape == b.shape and np.abs(a - b).max() < _TOLERANCE for a, b in pairs):
                return {"model.positions": kind, "model.decoder_start": start}
    raise InputError(f"{store.location} has trained its position tables, which PEGASUS does not.")


def _tables(length: int, kind: str, start: str, pad: np.ndarray) -> dict[str, np.ndarray]:
    """The decoder's table and the encoder's, [length, D]. `pad` is id 0 as embedded, [D]."""
    angles = np.arange(length)[:, None] * frequencies(len(pad), kind)
    encoder = np.concatenate([np.sin(angles), np.cos(angles)], 1).astype(np.float32)
    decoder = encoder.copy()
    if start == "zeros":
        decoder[0] -= pad
    return {_POSITIONS.format("decoder"): decoder, _POSITIONS.format("encoder"): encoder}


def requirements(model: ModelConfig) -> Settings:
    """What transformers' class computes whatever its config says."""
    fixed = {key: PEGASUS[key] for key in ("norm", "ffn_bias", "scale_attention", "scale_logits")}
    fixed |= {"norm_place": "pre", "gated": False, "attention": "full", "target_space": None}
    fixed |= {"share_embeddings": True, "tie_embeddings": True}
    if model.positions not in _SIGNALS:
        fixed["positions"] = "sinusoidal"
    if model.decoder_start == "bos":
        fixed["decoder_start"] = "zeros"
    if model.head_width * model.num_heads != model.hidden_size:
        fixed["head_size"] = None
    return typed({"model": fixed, "vocab.layout": "pegasus"})


def _length(config: Config) -> int:
    data = config.data
    return max(1024, data.max_input_len, data.max_target_len, config.decode.max_decode_len or 0)


def write_config(config: Config) -> tuple[dict[str, Any], dict[str, Any]]:
    """The family's own keys in config.json and in tokenizer_config.json."""
    model = config.model
    if model.norm_epsilon != _EPSILON:
        log.warning(
            "transformers' PEGASUS has the norm epsilon %g, not %g, so its scores differ slightly.",
            *(_EPSILON, model.norm_epsilon),
        )
    written = {key: getattr(model, ours.partition(".")[2]) for key, ours in _SIZES.items()} | {
        "model_type": "pegasus",
        "architectures": ["PegasusForConditionalGeneration"],
        "activation_function": {ours: name for name, ours in ACTIVATIONS.items()}[model.activation],
        "attention_dropout": model.dropout,
        "activation_dropout": model.dropout,
        "max_position_embeddings": _length(config),
        "forced_eos_token_id": None,
    }
    return written, {"tokenizer_class": "PegasusTokenizer"}


def more_tensors(config: Config, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What transformers' class holds beside our weights, under its names."""
    model, table = config.model, weights["embeddings/weights"]
    pad = table[0] * (model.hidden_size**0.5 if model.scale_embeddings else 1)
    more = _tables(_length(config), model.positions, model.decoder_start, pad)
    more["final_logits_bias"] = np.zeros([1, len(table)], np.float32)
    for name, kernel in weights.items():
        if name.endswith("_proj/kernel") and not model.attention_bias:
            bias = Naming(_RULES).theirs(name.replace("/kernel", "/bias"))
            more[bias] = np.zeros(kernel.shape[1], np.float32)
    return more
