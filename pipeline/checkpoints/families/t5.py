"""T5 and mT5, as transformers stores them and as Mesh TensorFlow saved them."""

import dataclasses
import os

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.networks.config import T5_V1_1, ModelConfig
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints import gin
from seqsmith.pipeline.checkpoints.companions import SENTENCEPIECE, Companions, config_values
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.huggingface import (
    config_keys,
    generation,
    seq2seq,
)
from seqsmith.pipeline.checkpoints.huggingface.folder import ACTIVATIONS
from seqsmith.pipeline.checkpoints.protocol import Export, Format, Import
from seqsmith.pipeline.checkpoints.transforms import Tensors
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.config.sections import Config

# Early exports hold this table, though attention to the encoder has no position bias.
_NOT_WEIGHTS = ("EncDecAttention.relative_attention_bias.weight",)
_CONFIG_KEYS = {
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
# transformers accepts these other names for keys, and lets them override the usual ones.
_ALIASES = {
    "hidden_size": "model.hidden_size",
    "num_attention_heads": "model.num_heads",
    "num_hidden_layers": "model.num_encoder_layers",
    "head_dim": "model.head_size",
}
# What transformers takes for a key that is absent, where that is not our default.
_T5_DEFAULTS = {"head_size": 64, "activation": "relu", "gated": False}
_MT5_DEFAULTS = _T5_DEFAULTS | {"activation": "gelu", "gated": True, "model_type": "mt5"}
_MT5_DEFAULTS |= {"filter_size": 1024, "num_heads": 6}
_MT5_DEFAULTS |= {"num_encoder_layers": 8, "num_decoder_layers": 8}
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

_ATTENTION = "block_000/layer_000/SelfAttention"
_FFN = "encoder/block_000/layer_001/DenseReluDense"
# transformers took its names from Mesh TensorFlow, so these rules start from transformers' names.
_MESH_RULES = (
    ("^shared.weight", "shared/embedding"),
    ("^lm_head", "decoder/logits"),
    (r"\.(block|layer)\.(\d+)", r"/\1_00\2"),
    (r"block_0*(\d{3})", r"block_\1"),
    (r"(Attention\.\w+)\.weight$", r"\1"),
    (r"norm\.weight$", "norm/scale"),
    (r"\.weight$", "/kernel"),
    (r"\.", "/"),
)
_GIN_SUPPORTED = {
    "Unitransformer.positional_embedding": False,
    "Unitransformer.sinusoid_positional_embedding": False,
    "SelfAttention.relative_attention_type": "bias_shared",
    "SelfAttention.fold_scaling_into_initializer": True,
    "DenseReluDense.use_bias": False,
}
# A list of two names gates the first by the second.
_GIN_ACTIVATIONS = {
    spelling: ours
    for name, ours in {"relu": "relu", "gelu": "gelu", "swish": "silu", "silu": "silu"}.items()
    for spelling in (name, (name,), (name, "linear"))
}


class TransformersT5(Format):
    name = "T5"
    model_types = ("t5", "mt5")
    harmless_keys = ("n_positions", "is_decoder", "max_position_embeddings")
    exports = "T5 with a SentencePiece vocabulary"

    def read(self, store: Store, config: Companions) -> Import:
        _require_plain_t5(store, config)
        is_mt5 = config.get("model_type") == "mt5"
        settings = parse_settings({"model": _MT5_DEFAULTS if is_mt5 else _T5_DEFAULTS})
        if feed_forward := config.choose("feed_forward_proj", _FEED_FORWARD):
            settings["model.activation"], settings["model.gated"] = feed_forward
        # These two are computed from feed_forward_proj, but a config that holds them decides.
        if activation := config.choose("dense_act_fn", ACTIVATIONS):
            settings["model.activation"] = activation
        settings |= config.settings({"is_gated_act": "model.gated"})
        settings |= config.settings({"num_layers": "model.num_decoder_layers"})
        settings |= config.settings(_CONFIG_KEYS | _ALIASES) | generation.read(config)
        settings |= seq2seq.vocabulary_settings(store, config)
        naming = _naming(settings["model.gated"])
        found = seq2seq.read(store, config, settings, naming, _NOT_WEIGHTS)
        scale = _logit_scale(config, is_mt5=is_mt5, is_tied=found.settings["model.tie_embeddings"])
        return dataclasses.replace(found, settings=found.settings | scale)

    def requirements(self, config: Config, vocabulary: Vocabulary) -> Settings | None:
        if not seq2seq.can_export(config, vocabulary):
            return None
        model = config.model
        fixed = ["norm", "norm_place", "positions", "ffn_bias", "attention_bias", "scale_attention"]
        fixed += ["scale_embeddings", "share_embeddings", "decoder_start", "target_space"]
        required = {f"model.{key}": getattr(ModelConfig, key) for key in fixed}
        required |= {"model.logits_bias": False, "vocab.layout": "t5"}
        if not model.tie_embeddings:
            required["model.scale_logits"] = False
        if (model.activation, model.gated) not in _FEED_FORWARD.values():
            required["model.activation"] = "gelu"
        return required | {"model.token_types": 0}

    def export(self, config: Config, vocabulary: Vocabulary, weights: Tensors) -> Export:
        model = config.model
        feed_forward_names = {ours: name for name, ours in _FEED_FORWARD.items()}
        # transformers 5 never scales mT5's logits, so a scaled network is written as a T5.
        family = "MT5" if model.model_type == "mt5" and not model.scale_logits else "T5"
        model_json = config_values(config, _CONFIG_KEYS) | {
            "model_type": family.lower(),
            "architectures": [f"{family}ForConditionalGeneration"],
            "d_kv": model.head_width,
            "feed_forward_proj": feed_forward_names[model.activation, model.gated],
        }
        weights = seq2seq.network_weights(config, weights)
        if model.tie_embeddings and not model.scale_logits:
            # Before version 5, transformers scales the logits of every tied model.
            weights["logits/weights"] = weights["embeddings/weights"].copy()
            config = config.with_sections(model=dataclasses.replace(model, tie_embeddings=False))
        tensors = _naming(model.gated).export(weights)
        return seq2seq.export(config, vocabulary, tensors, model_json)


def _require_plain_t5(store: Store, config: Companions) -> None:
    """Refuses the relatives of T5 that have its model_type."""
    path = os.path.join(config.folder, "tokenizer_config.json")
    options = files.read_json_object(path) if storage.exists(path) else {}
    if "ByT5" in str(options.get("tokenizer_class") or config.get("tokenizer_class")):
        raise InputError(
            f"{store.location} is a ByT5 model, whose vocabulary of bytes Seqsmith does not read. "
            "For many languages, use mT5."
        )
    if any(name.startswith("transformer.") for name in store.shapes):
        raise InputError(
            f"{store.location} is a {config_keys.architecture(config) or 'T5 with a head'}, whose "
            "head Seqsmith does not read. To use its network, load it in transformers and save "
            "its `transformer` attribute."
        )


def _logit_scale(config: Companions, *, is_mt5: bool, is_tied: bool) -> Settings:
    """Returns `model.scale_logits`, as the version of transformers that saved the model has it."""
    key = "model.scale_logits"
    given = config.settings({"tie_word_embeddings": key, "scale_decoder_outputs": key})
    if not is_mt5:
        return given
    # Version 4 scaled a tied mT5, as it did T5. Version 5 calls every mT5 tied, and scales none.
    return {key: is_tied and str(config.get("transformers_version")).startswith("4.")}


def _naming(gated: bool) -> Naming:
    first = "wi_0" if gated else "wi"
    return Naming((*_RULES, ("dense/kernel$", f"DenseReluDense.{first}.weight")), "/kernel$")


class MeshT5(Format):
    """The shapes of these checkpoints, which are usually bfloat16, tell the network's sizes."""

    name = "mesh-tensorflow"
    extra_files = (gin.FILE,)

    def recognises(self, shapes: Shapes) -> bool:
        return "shared/embedding" in shapes and f"encoder/{_ATTENTION}/q" in shapes

    def read(self, store: Store, config: Companions) -> Import:
        vocab_size, hidden_size = store.shape("shared/embedding")
        heads, buckets = store.shape(f"encoder/{_ATTENTION}/relative_attention_bias")
        gated = f"{_FFN}/wi_1/kernel" in store.shapes
        tied = "decoder/logits/kernel" not in store.shapes
        model = (T5_V1_1 if gated else {}) | {
            "vocab_size": vocab_size,
            "hidden_size": hidden_size,
            "filter_size": store.shape(f"{_FFN}/wo/kernel")[0],
            "num_heads": heads,
            "head_size": store.shape(f"encoder/{_ATTENTION}/q")[1] // heads,
            "relative_buckets": buckets,
            "num_encoder_layers": store.count_layers(r"^encoder/block_(\d+)/"),
            "num_decoder_layers": store.count_layers(r"^decoder/block_(\d+)/"),
            "tie_embeddings": tied,
            "scale_logits": tied,
        }
        settings = parse_settings({"model": model})
        settings |= _gin_settings(gin.read_bindings(config.folder))
        settings["vocab.file"], _ = config.find_vocabulary(None, *SENTENCEPIECE)
        rules = [*_naming(gated).rules, *_MESH_RULES]
        if "encoder/rms_norm/scale" in store.shapes:
            rules.append(("(final_)?layer_norm", "rms_norm"))
        return Import(settings, Naming(rules, transposed="relative_bias|^logits/"))


def _gin_settings(bindings: Companions) -> Settings:
    """Returns what a run's gin file says of the network, beyond what its shapes tell."""
    bindings.require(_GIN_SUPPORTED)
    settings = bindings.settings({"LayerStack.norm_epsilon": "model.norm_epsilon"})
    if activation := bindings.choose("DenseReluDense.activation", _GIN_ACTIVATIONS):
        settings["model.activation"] = activation
    return settings


FORMATS = (TransformersT5(), MeshT5())
