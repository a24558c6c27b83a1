"""BERT, as google-research/bert saves it and as transformers stores it. BigBird shares names."""

import os
import re
from collections.abc import Mapping

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.networks.config import BERT
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import Companions, config_values
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.huggingface import tokenizer_json
from seqsmith.pipeline.checkpoints.huggingface.folder import ACTIVATIONS
from seqsmith.pipeline.checkpoints.protocol import Export, Format, Import
from seqsmith.pipeline.checkpoints.transforms import Rename, Tensors, Transform, Transpose
from seqsmith.pipeline.config.parsing import nest_by_section, parse_settings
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
_FIRST_NORM = ("^encoder/LayerNorm", "embeddings/LayerNorm")
PARAMETERS = {"num_attention_heads": "model.num_heads", "hidden_dropout_prob": "model.dropout"}
_LONGEST_BY_DEFAULT = 512

# The remaining constants describe transformers' format.
_CONFIG_KEYS = PARAMETERS | {
    "vocab_size": "model.vocab_size",
    "hidden_size": "model.hidden_size",
    "intermediate_size": "model.filter_size",
    "num_hidden_layers": "model.num_encoder_layers",
    "max_position_embeddings": "model.max_positions",
    "type_vocab_size": "model.token_types",
    "layer_norm_eps": "model.norm_epsilon",
}
_DEFAULTS = {"vocab_size": 30522, "hidden_size": 768, "filter_size": 3072, "num_heads": 12}
_SUPPORTED = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "pad_token_id": 0,
    "tie_word_embeddings": True,
}
_COPIES = ("cls.predictions.decoder.weight", "cls.predictions.decoder.bias")
_FIXED = ["norm", "norm_place", "positions", "attention", "attention_bias", "ffn_bias"]
_FIXED += ["scale_attention", "scale_embeddings"]
_REQUIREMENTS = {f"model.{key}": BERT[key] for key in _FIXED}
_REQUIREMENTS |= {"model.gated": False, "model.head_size": None, "model.target_space": None}


class Bert(Format):
    name = "bert"
    config_files = ("bert_config.json", "*config.json")

    def recognises(self, shapes: Shapes) -> bool:
        return find_scope(shapes, "embeddings") is not None

    def read(self, store: Store, config: Companions) -> Import:
        scope = find_scope(store.shapes, "embeddings") or ""
        settings = _encoder_settings(encoder_sizes(store, scope))
        # Shapes do not tell the number of heads, and a wrong number would compute nonsense.
        settings |= {"model.num_heads": None} | config.settings(PARAMETERS)
        activations = {"gelu": "gelu", "relu": "relu"}
        settings["model.activation"] = config.choose("hidden_act", activations, "gelu")
        settings["vocab.file"], _ = config.find_vocabulary(None, "vocab.txt")
        is_beside = os.path.dirname(settings["vocab.file"] or "") == config.folder
        rules = (_FIRST_NORM, *POST_NORMS, *RULES, ("^", scope))
        naming = Naming(rules, exact=head_transforms(store, scope))
        return Import(settings, naming, owns_vocabulary=is_beside)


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
    settings["data.max_input_len"] = min(settings["model.max_positions"], _LONGEST_BY_DEFAULT)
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


class TransformersBert(Format):
    name = "BERT"
    model_types = ("bert",)
    exports = "BERT with a vocab.txt"
    heads = ("pooler", "classifier", "regressor", "masked_lm", "next_sentence")

    def read(self, store: Store, config: Companions) -> Import:
        config.require(_SUPPORTED)
        given = nest_by_section(config.settings(_CONFIG_KEYS)).get("model", {})
        settings = _encoder_settings(_DEFAULTS | {"num_encoder_layers": 12} | given)
        settings["model.activation"] = config.choose("hidden_act", ACTIVATIONS, "gelu_exact")
        if path := tokenizer_json.find_wordpiece(config.folder):
            lowercase = tokenizer_json.read_options(config.folder).get("do_lower_case")
            settings |= parse_settings({"vocab.file": path, "vocab.lowercase": lowercase})

        head = None
        # A classifier of tokens, or of several labels at once, has the same tensor names as ours.
        is_per_text = "BertForSequenceClassification" in str(config.values.get("architectures"))
        if is_per_text and config.values.get("problem_type") != "multi_label_classification":
            classes = store.shape("classifier.bias", 1)[0]
            head = "classifier" if classes > 1 else "regressor"
            id2label = config.values.get("id2label")
            if classes > 1 and isinstance(id2label, dict):
                labels = [id2label.get(str(n), str(n)) for n in range(classes)]
                settings |= parse_settings({"heads.labels": labels})
        prefix = "bert/" if any(name.startswith("bert.") for name in store.shapes) else ""
        has_gamma = any(name.endswith(".gamma") for name in store.shapes)
        naming = _transformers_naming(prefix, head, has_gamma=has_gamma)
        return Import(settings, naming, ignored=_COPIES, owns_vocabulary=True)

    def requirements(self, config: Config, vocabulary: Vocabulary) -> Settings | None:
        return _REQUIREMENTS if vocabulary.is_wordpiece and config.model.token_types else None

    def export(self, config: Config, vocabulary: Vocabulary, weights: Tensors) -> Export:
        model, heads = config.model, config.heads
        found = [head for head in ("classifier", "regressor") if f"{head}/bias" in weights]
        if len(found) > 1 or (found and heads.pooling == "mean"):
            raise InputError(
                "transformers' BERT has one head, on the first token. Export a SavedModel instead."
            )
        head = found[0] if found else None
        activation = next(name for name, ours in ACTIVATIONS.items() if ours == model.activation)
        model_json = config_values(config, _CONFIG_KEYS) | _SUPPORTED
        model_json |= {"model_type": "bert", "hidden_act": activation}
        model_json["attention_probs_dropout_prob"] = model.dropout
        kind = "BertForPreTraining" if "next_sentence/bias" in weights else "BertForMaskedLM"
        if head:
            kind = "BertForSequenceClassification"
            labels = heads.labels if head == "classifier" else ("value",)
            model_json["id2label"] = dict(enumerate(labels))
            model_json["label2id"] = {label: number for number, label in enumerate(labels)}
        if head == "regressor":
            scale, mean = np.float32(heads.value_scale or 1), np.float32(heads.value_mean or 0)
            weights = weights | {
                "regressor/kernel": weights["regressor/kernel"] * scale,
                "regressor/bias": weights["regressor/bias"] * scale + mean,
            }
        model_json["architectures"] = [kind]
        tokenizer = {"tokenizer_class": "BertTokenizer", "do_lower_case": vocabulary.lowercase}
        json_files = {"config.json": model_json, "tokenizer_config.json": tokenizer}
        return Export(_transformers_naming("bert/", head).export(weights), json_files, "vocab.txt")


def _transformers_naming(prefix: str, head: str | None, *, has_gamma: bool = False) -> Naming:
    """Returns a naming that stores our `head` as `classifier`. Early files name norms `gamma`."""
    rules = (
        *(_FIRST_NORM, *POST_NORMS, *RULES),
        ("^(?=embeddings|encoder|pooler)", prefix),
        ("^masked_lm/output_bias", "cls/predictions/bias"),
        ("^masked_lm/", "cls/predictions/transform/"),
        ("^next_sentence/", "cls/seq_relationship/"),
        # Any other head gets a name that no folder has, so that it is not read from `classifier`.
        ("^(?=classifier|regressor)", "ours/"),
        (f"^ours/{head}/", "classifier/"),
        ("_embeddings$", "_embeddings/weight"),
        ("/kernel$", "/weight"),
        *(() if has_gamma else (("/gamma$", "/weight"), ("/beta$", "/bias"))),
        (r"/layer_(\d+)/", r"/layer/\1/"),
        ("/", "."),
    )
    return Naming(rules, "/kernel$")


FORMATS = (Bert(), TransformersBert())
