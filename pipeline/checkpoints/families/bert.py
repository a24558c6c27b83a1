"""BERT, as google-research/bert saves it and as transformers stores it. BigBird shares names."""

import os
import re
from collections.abc import Mapping

from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.networks.config import BERT
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.huggingface import config_keys
from seqsmith.pipeline.checkpoints.huggingface.dropouts import without_repeated_rates
from seqsmith.pipeline.checkpoints.huggingface.encoder import (
    LONGEST_BY_DEFAULT,
    TransformersEncoder,
)
from seqsmith.pipeline.checkpoints.huggingface.head_layers import linear_names
from seqsmith.pipeline.checkpoints.protocol import Format, Import
from seqsmith.pipeline.checkpoints.transforms import Rename, Tensors, Transform, Transpose
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.config.sections import Config

_WORDS = "embeddings/word_embeddings"
_POSITIONS = "embeddings/position_embeddings"
_TYPES = "embeddings/token_type_embeddings"
POST_NORMS = (
    ("self_attention/LayerNorm", "attention/output/LayerNorm"),
    ("memory_attention/LayerNorm", "attention/encdec_output/LayerNorm"),
    ("ffn/LayerNorm", "output/LayerNorm"),
)
RULES = (
    ("embeddings/weights", _WORDS),
    ("embeddings/positions", _POSITIONS),
    ("embeddings/token_types", _TYPES),
    ("self_attention/output_proj", "attention/output/dense"),
    ("memory_attention/output_proj", "attention/encdec_output/dense"),
    ("self_attention", "attention/self"),
    ("memory_attention", "attention/encdec"),
    ("q_proj", "query"),
    ("k_proj", "key"),
    ("v_proj", "value"),
    ("ffn/dense_1/", "output/dense/"),
    ("ffn/dense/", "intermediate/dense/"),
    ("^pooler/", "pooler/dense/"),
)
ENCODER_RULES = (("^encoder/LayerNorm", "embeddings/LayerNorm"), *POST_NORMS, *RULES)
PARAMETERS = {"num_attention_heads": "model.num_heads", "hidden_dropout_prob": "model.dropout"}
_ATTENTION_DROPOUT = {"attention_probs_dropout_prob": "model.attention_dropout"}
_SIZES = {
    "hidden_size": "model.hidden_size",
    "intermediate_size": "model.filter_size",
    "num_hidden_layers": "model.num_encoder_layers",
    "max_position_embeddings": "model.max_positions",
    "type_vocab_size": "model.token_types",
}
_EPSILON = {"layer_norm_eps": "model.norm_epsilon"}
CONFIG_KEYS = PARAMETERS | _ATTENTION_DROPOUT | _SIZES | _EPSILON
CONFIG_KEYS["classifier_dropout"] = "model.classifier_dropout"
# Google's multilingual and Chinese configs have these, but no released code reads them.
_UNUSED_KEYS = (
    *("directionality", "pooler_fc_size", "pooler_num_attention_heads", "pooler_num_fc_layers"),
    *("pooler_size_per_head", "pooler_type"),
)


class Bert(Format):
    name = "bert"
    config_files = ("bert_config.json", "*config.json")
    # The tensors' shapes tell the sizes. A config that transformers wrote may lie beside them.
    harmless_keys = (*_UNUSED_KEYS, *_SIZES, "vocab_size", *config_keys.HARMLESS)

    def recognises(self, shapes: Shapes) -> bool:
        return find_scope(shapes, "embeddings") is not None

    def read(self, store: Store, config: Companions) -> Import:
        scope = find_scope(store.shapes, "embeddings") or ""
        settings = _encoder_settings(encoder_sizes(store, scope))
        # Shapes do not tell the number of heads, and a wrong number would compute nonsense.
        settings["model.num_heads"] = None
        settings |= config.settings(PARAMETERS | _ATTENTION_DROPOUT | _EPSILON)
        config.require({"position_embedding_type": "absolute", "is_decoder": False})
        activations = {"gelu": "gelu", "relu": "relu"}
        settings["model.activation"] = config.choose("hidden_act", activations, "gelu")
        settings["vocab.file"], _ = config.find_vocabulary(None, "vocab.txt")
        is_beside = os.path.dirname(settings["vocab.file"] or "") == config.folder
        naming = Naming((*ENCODER_RULES, ("^", scope)), exact=head_transforms(store, scope))
        return Import(without_repeated_rates(settings), naming, owns_vocabulary=is_beside)


def find_scope(shapes: Shapes, norm: str) -> str | None:
    """Returns the model's outer scope, if its embeddings' LayerNorm is in the scope `norm`."""
    scopes = (name.removesuffix(_WORDS) for name in shapes if name.endswith(_WORDS))
    return next((scope for scope in scopes if f"{scope}{norm}/LayerNorm/gamma" in shapes), None)


def encoder_sizes(store: Store, scope: str) -> Settings:
    """Returns those keys of the section `model` that the encoder's shapes tell."""
    vocab_size, hidden_size = store.shape(scope + _WORDS)
    return {
        "vocab_size": vocab_size,
        "hidden_size": hidden_size,
        "filter_size": store.shape(f"{scope}encoder/layer_0/intermediate/dense/kernel")[1],
        "max_positions": store.shape(scope + _POSITIONS)[0],
        "token_types": store.shapes.get(scope + _TYPES, [0])[0],
        "num_encoder_layers": store.count_layers(rf"^{re.escape(scope)}encoder/layer_(\d+)/"),
    }


def _encoder_settings(model: Mapping[str, object]) -> Settings:
    settings = parse_settings(
        {"model": {**BERT, **model, "num_decoder_layers": 0}, "vocab.layout": "plain"}
    )
    settings["data.max_input_len"] = min(settings["model.max_positions"], LONGEST_BY_DEFAULT)
    return settings


def head_transforms(store: Store, scope: str) -> dict[str, Transform]:
    """Returns the transforms of the heads that lie outside `scope` or have several names."""
    bias_shape = store.shapes.get("output_bias", store.shapes.get(f"{scope}classifier/bias"))
    head = "regressor" if bias_shape and bias_shape[0] == 1 else "classifier"
    candidates = {
        f"{head}/kernel": ["output_weights", f"{scope}classifier/kernel"],
        f"{head}/bias": ["output_bias", f"{scope}classifier/bias"],
        "next_sentence/kernel": ["cls/seq_relationship/output_weights"],
        "next_sentence/bias": ["cls/seq_relationship/output_bias"],
        "masked_lm/output_bias": ["cls/predictions/output_bias"],
    }
    for name in ("dense/kernel", "dense/bias", "LayerNorm/gamma", "LayerNorm/beta"):
        tails = (name, name.partition("/")[2])
        starts = ("cls/predictions/transform/", "transform/")
        candidates[f"masked_lm/{name}"] = [start + tail for start in starts for tail in tails]
    return {
        ours: Transpose(Rename(name)) if name.endswith("output_weights") else Rename(name)
        for ours, names in candidates.items()
        for name in names
        if name in store.shapes
    }


class TransformersBert(TransformersEncoder):
    name = "BERT"
    model_types = ("bert",)
    exports = "BERT with a vocab.txt or a tokenizer.json"
    heads = (*TransformersEncoder.heads, "next_sentence")
    # The last is left by the conversion of Google's later checkpoints. It equals hidden_size.
    harmless_keys = (*_UNUSED_KEYS, "embedding_size")
    class_prefix = "Bert"
    prefix = "bert"
    rules = ENCODER_RULES
    config_keys = CONFIG_KEYS
    pooler = "bert.pooler.dense"
    masked_lm_layers = (
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.decoder",
    )
    masked_lm_bias = "cls.predictions.bias"

    def head_names(self, last_layer: str | None, activation: str) -> dict[str, str]:
        next_sentence = linear_names({"next_sentence": "cls.seq_relationship"})
        return super().head_names(last_layer, activation) | next_sentence

    def requirements(self, config: Config, vocabulary: Vocabulary) -> Settings | None:
        return super().requirements(config, vocabulary) if config.model.token_types else None

    def class_suffix(self, weights: Tensors) -> str:
        is_pretraining = "next_sentence/bias" in weights
        return "ForPreTraining" if is_pretraining else super().class_suffix(weights)


FORMATS = (Bert(), TransformersBert())
