"""DistilBERT, as transformers stores it. It is BERT without token types, under other names."""

from collections.abc import Sequence
from typing import Any

from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.networks.config import BERT
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.huggingface.encoder import TransformersEncoder
from seqsmith.pipeline.config.sections import Config

_RULES = (
    ("^embeddings/weights", "embeddings/word_embeddings"),
    ("^embeddings/positions", "embeddings/position_embeddings"),
    ("^encoder/LayerNorm", "embeddings/LayerNorm"),
    ("^encoder/", "transformer/"),
    ("self_attention/LayerNorm", "sa_layer_norm"),
    ("ffn/LayerNorm", "output_layer_norm"),
    ("self_attention/output_proj", "attention/out_lin"),
    (r"self_attention/(\w)_proj", r"attention/\1_lin"),
    ("ffn/dense_1/", "ffn/lin2/"),
    ("ffn/dense/", "ffn/lin1/"),
)
_CONFIG_KEYS = {
    "dim": "model.hidden_size",
    "hidden_dim": "model.filter_size",
    "n_heads": "model.num_heads",
    "n_layers": "model.num_encoder_layers",
    "max_position_embeddings": "model.max_positions",
    "dropout": "model.dropout",
    "attention_dropout": "model.attention_dropout",
    "seq_classif_dropout": "model.classifier_dropout",
    "initializer_range": "heads.pooler_stddev",
}
# transformers lets BERT's keys override these three.
_SYNONYMS = {
    "hidden_size": "model.hidden_size",
    "num_attention_heads": "model.num_heads",
    "num_hidden_layers": "model.num_encoder_layers",
}


class DistilBert(TransformersEncoder):
    name = "DistilBERT"
    model_types = ("distilbert",)
    exports = "DistilBERT"
    # Sinusoids are only the first values of the position table, which the folder stores.
    harmless_keys = ("sinusoidal_pos_embds", "tie_weights_")
    class_prefix = "DistilBert"
    prefix = "distilbert"
    rules = _RULES
    config_keys = _CONFIG_KEYS
    activation_key = "activation"
    defaults = (
        ("model.num_encoder_layers", 6),
        ("model.token_types", 0),
        ("model.classifier_dropout", 0.2),
        ("heads.pooler_stddev", 0.02),
    )
    pooler = "pre_classifier"
    pooler_activation = "relu"
    masked_lm_layers = ("vocab_transform", "vocab_layer_norm", "vocab_projector")
    masked_lm_bias = "vocab_projector.bias"

    def read_network(self, config: Companions, file_ids: Sequence[int] | None) -> Settings:
        return super().read_network(config, file_ids) | config.settings(_SYNONYMS)

    def requirements(self, config: Config, vocabulary: Vocabulary) -> Settings | None:
        required = super().requirements(config, vocabulary)
        if required is None or config.model.token_types:
            return None
        return required | {"model.norm_epsilon": BERT["norm_epsilon"]}

    def config_values(self, config: Config, vocabulary: Vocabulary) -> dict[str, Any]:
        return super().config_values(config, vocabulary) | {"qa_dropout": config.model.dropout}


FORMATS = (DistilBert(),)
