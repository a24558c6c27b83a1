"""Checkpoints of google-research/bert; and the names and heads that BigBird shares with it."""

import os
import re
from collections.abc import Mapping

from seqsmith.data.settings import Settings
from seqsmith.model_fns.networks.config import BERT
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Rules, Store, translated
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import typed

WORDS = "embeddings/word_embeddings"
POSITIONS = "embeddings/position_embeddings"
TYPES = "embeddings/token_type_embeddings"
POST_NORMS = (
    ("self_attention/LayerNorm", "attention/output/LayerNorm"),
    ("memory_attention/LayerNorm", "attention/encdec_output/LayerNorm"),
    ("ffn/LayerNorm", "output/LayerNorm"),
)
RULES = (
    ("embeddings/weights", WORDS),
    ("embeddings/positions", POSITIONS),
    ("embeddings/token_types", TYPES),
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
FIRST_NORM = ("^encoder/LayerNorm", "embeddings/LayerNorm")
PARAMETERS = {"num_attention_heads": "model.num_heads", "hidden_dropout_prob": "model.dropout"}
_LONGEST_BY_DEFAULT = 512


def scope_with(shapes: Shapes, norm: str) -> str | None:
    """BERT and BigBird differ in the name of the norm of their embeddings."""
    scopes = (name.removesuffix(WORDS) for name in shapes if name.endswith(WORDS))
    return next((scope for scope in scopes if f"{scope}{norm}/LayerNorm/gamma" in shapes), None)


def recognises(shapes: Shapes) -> bool:
    return scope_with(shapes, "embeddings") is not None


def sizes(store: Store, scope: str) -> Settings:
    """Those keys of the section `model` that the encoder's shapes tell."""
    vocab_size, hidden_size = store.shape(scope + WORDS)
    return {
        "vocab_size": vocab_size,
        "hidden_size": hidden_size,
        "filter_size": store.shape(f"{scope}encoder/layer_0/intermediate/dense/kernel")[1],
        "max_positions": store.shape(scope + POSITIONS)[0],
        "token_types": store.shapes.get(scope + TYPES, [0])[0],
        "num_encoder_layers": store.count(rf"^{re.escape(scope)}encoder/layer_(\d+)/"),
    }


def encoder_settings(model: Mapping[str, object]) -> Settings:
    settings = typed({"model": {**BERT, **model, "num_decoder_layers": 0}, "vocab.layout": "plain"})
    return settings | {
        "data.max_input_len": min(settings["model.max_positions"], _LONGEST_BY_DEFAULT)
    }


def head_names(store: Store, scope: str) -> dict[str, str]:
    """From our name to theirs, for the heads that lie outside `scope` or have several names."""
    classes = [*store.shapes.get("output_bias", store.shapes.get(f"{scope}classifier/bias", [])), 0]
    own = "regressor" if classes[0] == 1 else "classifier"
    candidates = {
        f"{own}/kernel": ["output_weights", f"{scope}classifier/kernel"],
        f"{own}/bias": ["output_bias", f"{scope}classifier/bias"],
        "next_sentence/kernel": ["cls/seq_relationship/output_weights"],
        "next_sentence/bias": ["cls/seq_relationship/output_bias"],
        "masked_lm/output_bias": ["cls/predictions/output_bias"],
    }
    for name in ("dense/kernel", "dense/bias", "LayerNorm/gamma", "LayerNorm/beta"):
        tails = (name, name.partition("/")[2])
        starts = ("cls/predictions/transform/", "transform/")
        candidates[f"masked_lm/{name}"] = [start + tail for start in starts for tail in tails]
    return {ours: x for ours, theirs in candidates.items() for x in theirs if x in store.shapes}


def with_heads(
    format: str, store: Store, rules: Rules, scope: str, settings: Settings, *, owned: bool
) -> Source:
    names = head_names(store, scope)
    transposed = "|".join(f"^{ours}$" for ours, x in names.items() if x.endswith("output_weights"))
    naming = Naming(rules, transposed, names)
    return translated(format, store, naming, settings, owns_vocabulary=owned)


def open_checkpoint(store: Store, model_config: str | None) -> Source:
    beside = Companions.find(store.location, model_config, "bert_config.json", "*config.json")
    scope = scope_with(store.shapes, "embeddings") or ""
    settings = encoder_settings(sizes(store, scope))
    # Heads leave no trace in the shapes, and a wrong number would compute nonsense.
    settings |= {"model.num_heads": None} | beside.settings(PARAMETERS)
    activations = {"gelu": "gelu", "relu": "relu"}
    settings["model.activation"] = beside.choose("hidden_act", activations, "gelu")
    settings["vocab.file"] = path = beside.vocabulary(None, "vocab.txt")[0]
    owned = os.path.dirname(path or "") == beside.folder
    rules = (FIRST_NORM, *POST_NORMS, *RULES, ("^", scope))
    return with_heads("bert", store, rules, scope, settings, owned=owned)
