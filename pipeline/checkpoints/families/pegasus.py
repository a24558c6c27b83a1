"""PEGASUS, as google-research/pegasus saves it and as transformers stores it."""

import logging

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.networks.config import PEGASUS
from seqsmith.model_fns.networks.positions import frequencies
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import SENTENCEPIECE, Companions, config_values
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.huggingface import generation, seq2seq
from seqsmith.pipeline.checkpoints.huggingface.folder import ACTIVATIONS
from seqsmith.pipeline.checkpoints.protocol import Export, Format, Import
from seqsmith.pipeline.checkpoints.transforms import Tensors
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.config.sections import Config

log = logging.getLogger(__name__)

_SECTIONS = {
    "model": "hidden_size filter_size num_heads num_encoder_layers num_decoder_layers dropout",
    "data": "max_input_len max_target_len",
    "loss": "label_smoothing",
    "decode": "max_decode_len beam_size beam_start beam_alpha beam_min beam_max",
}
PARAMETERS = {key: f"{name}.{key}" for name, keys in _SECTIONS.items() for key in keys.split()}
SAMPLING = {key: f"decode.{key}" for key in ("temperature", "top_k", "top_p")}
KEEPS_NEWLINES = {"sentencepiece": False, "sentencepiece_newline": True}
# Shapes do not tell the number of heads, and the released checkpoints come without a config.
_LARGE = {"hidden_size": 1024, "filter_size": 4096, "num_encoder_layers": 16}
_LARGE_HEADS = 16

# The remaining constants describe transformers' format.
_NOT_WEIGHTS = ("embed_positions.weight", "final_logits_bias")
_EPSILON = 1e-5
_SINUSOIDS = ("sinusoidal_transformers", "sinusoidal")
_POSITIONS = "model.{}.embed_positions.weight"
_TOLERANCE = 1e-2  # Position tables may have been saved in 16 bits.
_CONFIG_KEYS = {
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
_EQUAL_SIZES = (
    ("encoder_ffn_dim", "decoder_ffn_dim"),
    ("encoder_attention_heads", "decoder_attention_heads"),
    ("decoder_attention_heads", "num_attention_heads"),
)
_DROPOUTS = {key: f"model.{key}" for key in ("attention_dropout", "activation_dropout")}
# transformers accepts these other names for keys, and lets them override the usual ones.
_ALIASES = {"hidden_size": "model.hidden_size", "num_hidden_layers": "model.num_encoder_layers"}
# What transformers takes for a key that is absent.
_DEFAULTS = {"hidden_size": 1024, "filter_size": 4096, "num_heads": 16}
_DEFAULTS |= {"num_encoder_layers": 12, "num_decoder_layers": 12}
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
_NAMING = Naming(_RULES, transposed="/kernel$")


class Pegasus(Format):
    """The original's names are ours, so its checkpoints need no conversion."""

    name = "pegasus"
    config_files = ("config.json",)
    # The parameters of data, pre-training and the optimizer, and those that hold Python objects.
    harmless_keys = (
        *("*_pattern", "parser*", "pretrain_*", "max_total_words", "batch_size", "train_steps"),
        *("optimizer_name", "learning_rate", "use_bfloat16", "eval*", "estimator_*"),
        *("model", "encoder", *SAMPLING),
    )

    def recognises(self, shapes: Shapes) -> bool:
        matrices = ("embeddings/weights", "encoder/layer_0/ffn/dense/kernel")
        has_matrices = all(len(_shape(shapes, name)) == 2 for name in matrices)
        norm = _shape(shapes, "decoder/layer_0/memory_attention/LayerNorm/beta")
        return has_matrices and bool(norm)

    def read(self, store: Store, config: Companions) -> Import:
        # Each of these puts an id of its own before the input.
        config.forbid("add_task_id", "length_bucket_size")
        vocab_size, hidden_size = _shape(store.shapes, "embeddings/weights")
        sizes = {"vocab_size": vocab_size, "hidden_size": hidden_size}
        sizes["filter_size"] = _shape(store.shapes, "encoder/layer_0/ffn/dense/kernel")[1]
        for stack in ("encoder", "decoder"):
            sizes[f"num_{stack}_layers"] = store.count_layers(rf"{stack}/layer_(\d+)/")
        settings = parse_settings({"model": PEGASUS | sizes, "vocab.layout": "pegasus"})
        settings["model.num_heads"] = _LARGE_HEADS if _LARGE.items() <= sizes.items() else None
        settings |= config.settings(PARAMETERS)
        # PEGASUS samples only at beam size 1 and a temperature above 0, and else ignores these.
        if config.get("temperature") and settings.get("decode.beam_size", 1) == 1:
            settings |= config.settings(SAMPLING)
        settings["vocab.newline"] = config.choose("encoder_type", KEEPS_NEWLINES)
        settings["vocab.file"], is_named = config.find_vocabulary("vocab_filename", *SENTENCEPIECE)
        return Import(settings, naming=None, owns_vocabulary=is_named)


def _shape(shapes: Shapes, name: str) -> list[int]:
    """Returns a tensor's shape, or []. Allows an outer scope: the warm start offers to drop it."""
    return next((list(s) for n, s in shapes.items() if f"/{n}".endswith(f"/{name}")), [])


class TransformersPegasus(Format):
    """transformers' version differs from the original in four ways.

    It spaces the frequencies of its positions otherwise, starts the decoder from id 0's embedding,
    has biases in attention, and has another norm epsilon. An export makes up for the first two in
    the position tables that it writes, and an import recognises those tables.
    """

    name = "PEGASUS"
    model_types = ("pegasus",)
    # transformers once had one class for BART and PEGASUS, and these keys chose between them.
    harmless_keys = (
        *("normalize_before", "normalize_embedding", "add_final_layer_norm", "add_bias_logits"),
        *("static_position_embeddings", "extra_pos_embeddings", "do_blenderbot_90_layernorm"),
        *("max_position_embeddings", "is_decoder"),
    )
    exports = "PEGASUS with a SentencePiece vocabulary"

    def read(self, store: Store, config: Companions) -> Import:
        # Our encoder and decoder have the same width and number of heads.
        for one, other in _EQUAL_SIZES:
            if isinstance(size := config.get(one), int):
                config.require({other: size})
        if "final_logits_bias" in store.shapes and store.read("final_logits_bias").any():
            raise InputError(f"{store.location} has a bias on its logits, which PEGASUS has not.")
        model = PEGASUS | _DEFAULTS
        model |= {
            "norm_epsilon": _EPSILON,
            "attention_bias": True,
            "scale_embeddings": False,
            "dropout_style": "tensor2tensor",
            "decoder_start": "pad",
            "positions": "sinusoidal_transformers",
            "activation": config.choose("activation_function", ACTIVATIONS, "gelu_exact"),
        }
        settings = parse_settings({"model": model})
        settings |= config.settings(_CONFIG_KEYS | _ALIASES) | generation.read(config)
        # A rate that equals the main one is left out, so that it follows --dropout.
        rates = config.settings(_DROPOUTS).items()
        settings |= {key: rate for key, rate in rates if rate != settings.get("model.dropout")}
        if _POSITIONS.format("decoder") in store.shapes:
            settings |= _position_settings(store, settings["model.scale_embeddings"])
        settings |= seq2seq.vocabulary_settings(store, config)
        return seq2seq.read(store, config, settings, _NAMING, _NOT_WEIGHTS)

    def requirements(self, config: Config, vocabulary: Vocabulary) -> Settings | None:
        if not seq2seq.can_export(config, vocabulary):
            return None
        model = config.model
        as_original = ("norm", "ffn_bias", "scale_attention", "scale_logits")
        fixed = {key: PEGASUS[key] for key in as_original}
        fixed |= {"norm_place": "pre", "gated": False, "attention": "full", "target_space": None}
        fixed |= {"share_embeddings": True, "tie_embeddings": True, "token_types": 0}
        fixed["logits_bias"] = False
        if model.positions not in _SINUSOIDS:
            fixed["positions"] = "sinusoidal"
        if model.decoder_start in ("bos", "eos"):
            fixed["decoder_start"] = "zeros"
        if model.head_width * model.num_heads != model.hidden_size:
            fixed["head_size"] = None
        return parse_settings({"model": fixed, "vocab.layout": "pegasus"})

    def export(self, config: Config, vocabulary: Vocabulary, weights: Tensors) -> Export:
        model, data = config.model, config.data
        if model.norm_epsilon != _EPSILON:
            log.warning(
                f"transformers' PEGASUS has the norm epsilon {_EPSILON:g}, not "
                f"{model.norm_epsilon:g}, so its scores differ slightly."
            )
        weights = seq2seq.network_weights(config, weights)
        for name, kernel in list(weights.items()):
            if name.endswith("_proj/kernel") and not model.attention_bias:
                weights[name.replace("/kernel", "/bias")] = np.zeros(kernel.shape[1], np.float32)
        embeddings = weights["embeddings/weights"]
        length = max(
            1024, data.max_input_len, data.max_target_len, config.decode.max_decode_len or 0
        )
        pad = _embed_padding(embeddings, model.scale_embeddings)
        tensors = _NAMING.export(weights)
        tensors |= _position_tables(length, model.positions, model.decoder_start, pad)
        tensors["final_logits_bias"] = np.zeros([1, len(embeddings)], np.float32)
        activation_names = {ours: name for name, ours in ACTIVATIONS.items()}
        model_json = config_values(config, _CONFIG_KEYS) | {
            "model_type": "pegasus",
            "architectures": ["PegasusForConditionalGeneration"],
            "activation_function": activation_names[model.activation],
            "attention_dropout": model.attention_dropout_rate,
            "activation_dropout": model.activation_dropout_rate,
            "max_position_embeddings": length,
            "forced_eos_token_id": None,
        }
        return seq2seq.export(config, vocabulary, tensors, model_json)


def _embed_padding(embeddings: np.ndarray, scaled: bool) -> np.ndarray:
    return embeddings[0] * (embeddings.shape[1] ** 0.5 if scaled else 1)


def _position_settings(store: Store, scaled: bool) -> Settings:
    """Returns the kind of positions and the decoder's start that give the stored tables."""
    return store.remembered(["positions", scaled], lambda: _match_positions(store, scaled))


def _match_positions(store: Store, scaled: bool) -> Settings:
    stored = [store.read(n) for n in sorted(store.shapes) if n.endswith("embed_positions.weight")]
    pad = _embed_padding(store.read(seq2seq.embedding_names(store)[0]), scaled)
    for kind in _SINUSOIDS:
        for start in ("pad", "zeros"):
            tables = _position_tables(len(stored[0]), kind, start, pad).values()
            pairs = zip(stored, tables, strict=False)
            if all(a.shape == b.shape and np.abs(a - b).max() < _TOLERANCE for a, b in pairs):
                return {"model.positions": kind, "model.decoder_start": start}
    raise InputError(f"{store.location} has trained its position tables, which PEGASUS does not.")


def _position_tables(length: int, kind: str, start: str, pad: np.ndarray) -> Tensors:
    """Returns the decoder's table and the encoder's, [length, D]. `pad` is id 0 embedded, [D]."""
    angles = np.arange(length)[:, None] * frequencies(len(pad), kind)
    encoder = np.concatenate([np.sin(angles), np.cos(angles)], 1).astype(np.float32)
    decoder = encoder.copy()
    if start == "zeros":
        decoder[0] -= pad
    return {_POSITIONS.format("decoder"): decoder, _POSITIONS.format("encoder"): encoder}


FORMATS = (Pegasus(), TransformersPegasus())
