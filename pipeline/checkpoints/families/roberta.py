"""RoBERTa, as transformers stores it. It is BERT with other special tokens and other heads."""

from collections.abc import Sequence
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import PAD, Vocabulary
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.families import bert
from seqsmith.pipeline.checkpoints.huggingface.encoder import TransformersEncoder
from seqsmith.pipeline.checkpoints.huggingface.spellings import FAIRSEQ_IDS, file_id
from seqsmith.pipeline.config.sections import Config


class Roberta(TransformersEncoder):
    """Its first position is the row after the padding id's, and its config counts all rows."""

    name = "RoBERTa"
    model_types: tuple[str, ...] = ("roberta",)
    exports: str | None = "RoBERTa"
    class_prefix = "Roberta"
    prefix = "roberta"
    rules = bert.ENCODER_RULES
    config_keys = bert.CONFIG_KEYS | {"initializer_range": "heads.pooler_stddev"}
    defaults = (("heads.pooler_stddev", 0.02),)
    usual_ids = FAIRSEQ_IDS
    # A folder's `roberta.pooler` is not this layer: transformers' classifiers never use that one.
    pooler = "classifier.dense"
    text_layer = "classifier.out_proj"
    masked_lm_layers = ("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder")
    masked_lm_bias = "lm_head.bias"
    saved_type: str | None = None
    """The `model.model_type` that tells this family's models from those with the same network."""

    def read_network(self, config: Companions, file_ids: Sequence[int] | None) -> Settings:
        settings = super().read_network(config, file_ids)
        padding, given = file_id(file_ids, PAD), config.get("pad_token_id", FAIRSEQ_IDS[PAD])
        if given != padding:
            raise InputError(
                f"{config.path}: pad_token_id is {given!r}, but the tokenizer pads with {padding}. "
                f"{self.name}'s positions depend on it, so give the model its own tokenizer."
            )
        settings["model.position_offset"] = padding + 1
        settings["model.max_positions"] -= padding + 1
        return settings | {"model.model_type": self.saved_type}

    def head_names(self, last_layer: str | None, activation: str) -> dict[str, str]:
        names = super().head_names(last_layer, activation)
        if activation == "gelu_exact":
            return names
        # Its masked-LM head has the exact GELU whatever the network has, and ours follows that.
        return {name: x for name, x in names.items() if not name.startswith("masked_lm/")}

    def requirements(self, config: Config, vocabulary: Vocabulary) -> Settings | None:
        required = super().requirements(config, vocabulary)
        if required is None or not config.model.token_types:
            return None
        offset = file_id(vocabulary.file_ids, PAD) + 1
        return required | {"model.position_offset": offset, "model.model_type": self.saved_type}

    def config_values(self, config: Config, vocabulary: Vocabulary) -> dict[str, Any]:
        values = super().config_values(config, vocabulary)
        values["max_position_embeddings"] += config.model.position_offset
        values["eos_token_id"] = file_id(vocabulary.file_ids, vocabulary.sep_id)
        if vocabulary.cls_id is not None:
            values["bos_token_id"] = file_id(vocabulary.file_ids, vocabulary.cls_id)
        return values


FORMATS = (Roberta(),)
