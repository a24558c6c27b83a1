"""transformers' BERT, read and written."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.model_fns.networks.config import BERT
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store, translated
from seqsmith.pipeline.checkpoints.families import bert
from seqsmith.pipeline.checkpoints.families.t5 import ACTIVATIONS
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_json import rebuild_wordpiece
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import typed
from seqsmith.pipeline.config.sections import Config

_SIZES = bert.PARAMETERS | {
    "vocab_size": "model.vocab_size",
    "hidden_size": "model.hidden_size",
    "intermediate_size": "model.filter_size",
    "num_hidden_layers": "model.num_encoder_layers",
    "max_position_embeddings": "model.max_positions",
    "type_vocab_size": "model.token_types",
    "layer_norm_eps": "model.norm_epsilon",
}
_DEFAULTS = {"vocab_size": 30522, "hidden_size": 768, "filter_size": 3072, "num_heads": 12}
_ONLY = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "pad_token_id": 0,
    "tie_word_embeddings": True,
}
_COPIES = ("cls.predictions.decoder.weight", "cls.predictions.decoder.bias")
_FIXED = ("norm", "norm_place", "positions", "attention", "attention_bias", "ffn_bias")
REQUIREMENTS = {
    **{f"model.{key}": BERT[key] for key in (*_FIXED, "scale_attention", "scale_embeddings")},
    "model.gated": False,
    "model.head_size": None,
    "model.target_space": None,
}


def _naming(prefix: str, head: str | None, *, gamma: bool = False) -> Naming:
    """`head` is the one of ours that its `classifier` is. Early files kept Google's `gamma`."""
    rules = (
        *(bert.FIRST_NORM, *bert.POST_NORMS, *bert.RULES),
        ("^(?=embeddings|encoder|pooler)", prefix),
        ("^masked_lm/output_bias", "cls/predictions/bias"),
        ("^masked_lm/", "cls/predictions/transform/"),
        ("^next_sentence/", "cls/seq_relationship/"),
        ("^(?=classifier|regressor)", "ours/"),
        (f"^ours/{head}/", "classifier/"),
        ("_embeddings$", "_embeddings/weight"),
        ("/kernel$", "/weight"),
        *(() if gamma else (("/gamma$", "/weight"), ("/beta$", "/bias"))),
        (r"/layer_(\d+)/", r"/layer/\1/"),
        ("/", "."),
    )
    return Naming(rules, "/kernel$")


def open_model(config: Companions, store: Store) -> Source:
    for key, expected in _ONLY.items():
        config.choose(key, {expected: expected})
    sizes = {key.partition(".")[2]: value for key, value in config.settings(_SIZES).items()}
    settings = bert.encoder_settings(_DEFAULTS | {"num_encoder_layers": 12} | sizes)
    settings["model.activation"] = config.choose("hidden_act", ACTIVATIONS, "gelu_exact")
    settings |= _vocab_settings(config.folder)

    # A classifier of tokens, or of several labels at once, has the same names.
    values, head = config.values, None
    is_ours = "BertForSequenceClassification" in str(values.get("architectures"))
    if is_ours and values.get("problem_type") != "multi_label_classification":
        classes = store.shape("classifier.bias", 1)[0]
        head, names = "classifier" if classes > 1 else "regressor", values.get("id2label")
        if classes > 1 and isinstance(names, dict):
            settings |= typed({"heads.labels": [names.get(str(n), str(n)) for n in range(classes)]})
    shapes = {name: shape for name, shape in store.shapes.items() if name not in _COPIES}
    prefix = "bert/" if any(name.startswith("bert.") for name in shapes) else ""
    naming = _naming(prefix, head, gamma=any(name.endswith(".gamma") for name in shapes))
    store = dataclasses.replace(store, shapes=shapes)
    return translated("huggingface", store, naming, settings, owns_vocabulary=True)


def _vocab_settings(folder: str) -> Settings:
    path, tokenizer, options = (
        os.path.join(folder, name)
        for name in ("vocab.txt", "tokenizer.json", "tokenizer_config.json")
    )
    if not tf.io.gfile.exists(path):
        if not tf.io.gfile.exists(tokenizer):
            return {}
        path = rebuild_wordpiece(tokenizer)
    stored = files.read_json_object(options) if tf.io.gfile.exists(options) else {}
    return typed({"vocab.file": path, "vocab.lowercase": stored.get("do_lower_case")})


def written(
    config: Config, weights: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Its config.json, and its tensors."""
    model, heads, weights = config.model, config.heads, dict(weights)
    own = [head for head in ("classifier", "regressor") if f"{head}/bias" in weights]
    if len(own) > 1 or (own and heads.pooling == "mean"):
        raise InputError(
            "transformers' BERT has one head, on the first token. Export a SavedModel instead."
        )
    described = {key: getattr(model, ours.partition(".")[2]) for key, ours in _SIZES.items()}
    activation = next(name for name, ours in ACTIVATIONS.items() if ours == model.activation)
    described |= _ONLY | {"model_type": "bert", "hidden_act": activation}
    described["attention_probs_dropout_prob"] = model.dropout
    kind = "BertForPreTraining" if "next_sentence/bias" in weights else "BertForMaskedLM"
    if own:
        labels = heads.labels if own == ["classifier"] else ("value",)
        kind, described["id2label"] = "BertForSequenceClassification", dict(enumerate(labels))
        described["label2id"] = {label: number for number, label in enumerate(labels)}
    if own == ["regressor"]:
        scale, mean = np.float32(heads.value_scale or 1), np.float32(heads.value_mean or 0)
        weights["regressor/kernel"] = weights["regressor/kernel"] * scale
        weights["regressor/bias"] = weights["regressor/bias"] * scale + mean
    tensors = _naming("bert/", own[0] if own else None).stored(weights)
    return described | {"architectures": [kind]}, tensors
