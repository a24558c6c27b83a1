"""What transformers' BERT and its descendants have in common, for import and for export."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import PAD, Vocabulary
from seqsmith.model_fns.networks.config import BERT
from seqsmith.pipeline.checkpoints.companions import Companions, config_values
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.huggingface import (
    dropouts,
    head_layers,
    sentence_modules,
    spellings,
    tokenizer_json,
)
from seqsmith.pipeline.checkpoints.huggingface.config_keys import architecture
from seqsmith.pipeline.checkpoints.huggingface.folder import ACTIVATIONS
from seqsmith.pipeline.checkpoints.protocol import Export, Format, Import
from seqsmith.pipeline.checkpoints.transforms import Tensors
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.config.sections import Config

log = logging.getLogger(__name__)

LONGEST_BY_DEFAULT = 512
_BODY = r"(embeddings|encoder|transformer|pooler)\."
_LAST_RULES = (
    ("_embeddings$", "_embeddings/weight"),
    ("/(kernel|gamma)$", "/weight"),
    ("/beta$", "/bias"),
    (r"/layer_(\d+)/", r"/layer/\1/"),
    ("/", "."),
)
_FIXED = ["norm", "norm_place", "positions", "attention", "attention_bias", "ffn_bias"]
_FIXED += ["scale_attention", "scale_embeddings"]
_REQUIREMENTS = {f"model.{key}": BERT[key] for key in _FIXED}
_REQUIREMENTS |= {"model.gated": False, "model.head_size": None, "model.target_space": None}
_SUPPORTED = {"position_embedding_type": "absolute", "is_decoder": False}


class TransformersEncoder(Format):
    """An encoder with any one of transformers' heads, or with none. A family fills in its names.

    Attributes:
        class_prefix: How the names of its classes start.
        prefix: How the names of the encoder's tensors start in a model that has a head.
        rules: Turn our names of the encoder's weights into its own, as far as those differ.
        config_keys: Our setting for each key of its config.
        activation_key: The key of its config that names the activation.
        defaults: The settings of a config that has no keys, where they are not bert-base's.
        usual_ids: The `file_ids` of the family's own vocabulary.
        pooler: The name of the layer between the first token and a text's head.
        pooler_activation: The activation after that layer.
        text_layer: The name of a text's head.
        masked_lm_layers: The names of the masked-LM head's dense layer, norm and output layer.
        masked_lm_bias: The name of that output layer's bias.
    """

    heads: tuple[str, ...] = ("pooler", "masked_lm", *head_layers.CLASS_SUFFIXES)
    class_prefix: str
    prefix: str
    rules: Sequence[tuple[str, str]]
    config_keys: Mapping[str, str]
    activation_key = "hidden_act"
    defaults: Sequence[tuple[str, Any]] = ()
    usual_ids: Sequence[int] | None = None
    pooler: str
    pooler_activation = "tanh"
    text_layer = "classifier"
    masked_lm_layers: tuple[str, str, str]
    masked_lm_bias: str

    def read(self, store: Store, config: Companions) -> Import:
        config.require(_SUPPORTED)
        stored, copies = self._stored_names(store, config)
        rows = store.shape(stored.get(self._table, self._table))[0]
        config.get("vocab_size")  # The table's shape decides, since resizing may leave this behind.
        vocabulary, file_ids = spellings.read_vocabulary(config, rows, self.usual_ids)
        settings = self.read_network(config, file_ids)
        settings["model.vocab_size"] = rows
        settings["data.max_input_len"] = min(settings["model.max_positions"], LONGEST_BY_DEFAULT)
        head = self._read_head({usual: store.shapes[x] for usual, x in stored.items()}, config)
        names = self.head_names(head.scope, settings["model.activation"])
        naming = self._naming(names, file_ids, stored)
        settings = dropouts.without_repeated_rates(settings) | head.settings | vocabulary
        return Import(settings, naming, ignored=copies, owns_vocabulary=True)

    def read_network(self, config: Companions, file_ids: Sequence[int] | None) -> Settings:
        """Returns the settings that the config's own keys give."""
        sizes = {"hidden_size": 768, "filter_size": 3072, "num_heads": 12}
        sizes |= {"num_encoder_layers": 12, "num_decoder_layers": 0}
        settings = parse_settings({"model": BERT | sizes, "model.attention_dropout": 0.1})
        settings.update(self.defaults)
        settings["model.activation"] = config.choose(self.activation_key, ACTIVATIONS, "gelu_exact")
        settings["heads.pooler_activation"] = self.pooler_activation
        return settings | config.settings(self.config_keys)

    @property
    def _table(self) -> str:
        return f"{self.prefix}.embeddings.word_embeddings.weight"

    def _stored_names(self, store: Store, config: Companions) -> tuple[dict[str, str], list[str]]:
        """Returns the folder's name for each usual name, and the names of its tied copies.

        Of two tied tensors, a folder may hold either or both.
        """
        stored = spellings.stored_names(store.shapes, self.prefix, _BODY)
        output = self.masked_lm_layers[2]
        ties = {f"{output}.weight": self._table, f"{output}.bias": self.masked_lm_bias}
        if ties.keys() & stored.keys():
            config.require({"tie_word_embeddings": True})
        config.get("tie_word_embeddings")  # Only a masked-LM head has a table to tie.
        copies = []
        for copy, original in ties.items():
            if copy not in stored or stored.setdefault(original, stored[copy]) == stored[copy]:
                continue
            copies.append(stored[copy])
            if not store.are_equal(stored[copy], stored[original]):
                log.warning(
                    f"{store.location}: its config ties {copy} to {original}, but the two differ. "
                    "The second is used for both, so masked-LM results may not be transformers'."
                )
        return stored, copies

    def _read_head(
        self, shapes: Mapping[str, Sequence[int]], config: Companions
    ) -> head_layers.Head:
        """Returns the model's last layer. Its class decides, since several heads share a name."""
        outputs = {name: shape[0] for name, shape in shapes.items() if len(shape) == 1}
        kind = architecture(config) or self._class_from_tensors(outputs)
        text_outputs, tags = outputs.get(f"{self.text_layer}.bias"), outputs.get("classifier.bias")
        if kind.endswith(head_layers.TEXT_CLASS) and text_outputs:
            return head_layers.read_text_head(config, text_outputs)
        if kind.endswith(head_layers.CLASS_SUFFIXES["tagger"]) and tags and tags > 1:
            return head_layers.Head("tagger", head_layers.read_labels(config, tags))
        if (
            kind.endswith(head_layers.CLASS_SUFFIXES["answer"])
            and outputs.get("qa_outputs.bias") == 2
        ):
            return head_layers.Head("answer", {})
        return head_layers.Head(None, {})

    def _class_from_tensors(self, outputs: Mapping[str, int]) -> str:
        """Returns the end of the class's name for a config that gives none, or "" if in doubt."""
        if "qa_outputs.bias" in outputs:
            return head_layers.CLASS_SUFFIXES["answer"]
        if f"{self.pooler}.bias" not in outputs:
            return head_layers.CLASS_SUFFIXES["tagger"]
        # A pooler that belongs to the encoder is saved with a tagger too, so it tells nothing.
        return "" if self.pooler.startswith(f"{self.prefix}.") else head_layers.TEXT_CLASS

    def head_names(self, last_layer: str | None, activation: str) -> dict[str, str]:
        """Returns transformers' name for each weight of the heads that a model may have."""
        dense, norm, _ = self.masked_lm_layers
        layers = {"pooler": self.pooler, "masked_lm/dense": dense}
        if last_layer:
            others = {"tagger": "classifier", "answer": "qa_outputs"}
            layers[last_layer] = others.get(last_layer, self.text_layer)
        return head_layers.linear_names(layers) | {
            "masked_lm/LayerNorm/gamma": f"{norm}.weight",
            "masked_lm/LayerNorm/beta": f"{norm}.bias",
            "masked_lm/output_bias": self.masked_lm_bias,
        }

    def _naming(
        self, names: Mapping[str, str], file_ids: Sequence[int] | None, stored: Mapping[str, str]
    ) -> Naming:
        rules = (*self.rules, ("^", f"{self.prefix}/"), *_LAST_RULES)
        return Naming(rules, "/kernel$", heads=names, aliases=stored, file_ids=file_ids)

    def requirements(self, config: Config, vocabulary: Vocabulary) -> Settings | None:
        has_tokenizer = vocabulary.is_wordpiece or vocabulary.is_tokenizer_json
        if config.model.num_decoder_layers or not has_tokenizer:
            return None
        return _REQUIREMENTS | {"model.position_offset": 0}

    def export(self, config: Config, vocabulary: Vocabulary, weights: Tensors) -> Export:
        last_layer = head_layers.last_layer(self.name, weights)
        if last_layer in head_layers.TEXT_HEADS:
            pooling = config.heads.pooling or ("mean" if vocabulary.cls_id is None else "first")
            found = (pooling, config.heads.pooler_activation)
            head_layers.require_pooling(self.name, found, ("first", self.pooler_activation))
        names = self.head_names(last_layer, config.model.activation)
        if "masked_lm/output_bias" in weights and "masked_lm/output_bias" not in names:
            raise InputError(
                f"transformers' {self.name} has no masked-LM head with the activation "
                f"{config.model.activation}. Export a SavedModel instead."
            )
        naming = self._naming(names, vocabulary.file_ids, {})
        tensors = naming.export(head_layers.in_target_units(config, weights))
        suffix = (
            head_layers.CLASS_SUFFIXES[last_layer] if last_layer else self.class_suffix(weights)
        )
        by_words = last_layer == "tagger"
        files = tokenizer_json.export_files(vocabulary, self.model_types[0], by_words=by_words)
        if last_layer == "answer" and config.answers.allow_empty:
            log.warning(
                "transformers' files cannot say that this model may give no answer. To use the "
                "folder here as it was trained, give --set answers.allow_empty=true."
            )
        if suffix == "Model":
            files |= sentence_modules.export_files(config)
            tensors = {name.removeprefix(f"{self.prefix}."): x for name, x in tensors.items()}
        values = self.config_values(config, vocabulary) | head_layers.label_values(
            config, last_layer
        )
        values |= {"model_type": self.model_types[0], "architectures": [self.class_prefix + suffix]}
        return Export(tensors, {"config.json": values}, files=files)

    def class_suffix(self, weights: Tensors) -> str:
        """Returns how the name of the class ends, for a model that is not fine-tuned for a task."""
        return "ForMaskedLM" if "masked_lm/output_bias" in weights else "Model"

    def config_values(self, config: Config, vocabulary: Vocabulary) -> dict[str, Any]:
        """Returns the keys of config.json that describe the network. It inverts `read_network`."""
        model = config.model
        activation = next(name for name, ours in ACTIVATIONS.items() if ours == model.activation)
        values = config_values(config, self.config_keys)
        values |= dropouts.rate_values(model, self.config_keys)
        values |= {self.activation_key: activation, "vocab_size": model.vocab_size}
        values["pad_token_id"] = spellings.file_id(vocabulary.file_ids, PAD)
        values["tie_word_embeddings"] = True
        return {key: value for key, value in values.items() if value is not None}
