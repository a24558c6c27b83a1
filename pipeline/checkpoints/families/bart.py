"""BART and DistilBART, as transformers stores them, as generators or as classifiers."""

import logging
from collections.abc import Sequence

import numpy as np

from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import EOS, PAD, Vocabulary
from seqsmith.model_fns.networks.transformer import START_IDS
from seqsmith.model_fns.tasks.columns import DataConfig
from seqsmith.pipeline.checkpoints.companions import Companions, config_values
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.huggingface import (
    dropouts,
    generation,
    head_layers,
    seq2seq,
    spellings,
    tokenizer_json,
)
from seqsmith.pipeline.checkpoints.huggingface.config_keys import architecture
from seqsmith.pipeline.checkpoints.huggingface.folder import ACTIVATIONS
from seqsmith.pipeline.checkpoints.huggingface.spellings import FAIRSEQ_IDS, file_id
from seqsmith.pipeline.checkpoints.protocol import Export, Format, Import
from seqsmith.pipeline.checkpoints.transforms import Rename, Squeeze, Tensors
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.config.sections import Config

log = logging.getLogger(__name__)

_LONGEST_BY_DEFAULT = 1024
_FIXED = {
    "norm": "layer",
    "norm_epsilon": 1e-5,
    "norm_place": "post",
    "positions": "learned",
    "position_offset": 2,
    "share_positions": False,
    "token_types": 0,
    "target_space": None,
    "head_size": None,
    "gated": False,
    "attention": "full",
    "attention_bias": True,
    "ffn_bias": True,
    "scale_attention": True,
    "scale_logits": False,
}
# Each key of the config, with our setting and its value in transformers if the key is absent.
_KEYS_AND_DEFAULTS = (
    ("d_model", "model.hidden_size", 1024),
    ("encoder_ffn_dim", "model.filter_size", 4096),
    ("encoder_attention_heads", "model.num_heads", 16),
    ("encoder_layers", "model.num_encoder_layers", 12),
    ("decoder_layers", "model.num_decoder_layers", 12),
    ("max_position_embeddings", "model.max_positions", 1024),
    ("scale_embedding", "model.scale_embeddings", False),
    ("dropout", "model.dropout", 0.1),
    ("attention_dropout", "model.attention_dropout", 0.0),
    ("activation_dropout", "model.activation_dropout", 0.0),
    ("classifier_dropout", "model.classifier_dropout", 0.0),
    ("init_std", "heads.pooler_stddev", 0.02),
)
_CONFIG_KEYS = {key: ours for key, ours, _ in _KEYS_AND_DEFAULTS}
_DEFAULTS = {ours: default for _, ours, default in _KEYS_AND_DEFAULTS}
_DECODER_KEYS = {
    "decoder_ffn_dim": "model.filter_size",
    "decoder_attention_heads": "model.num_heads",
}
# Early versions of transformers built mBART, Marian and PEGASUS from BART with these keys.
_SUPPORTED = {
    "normalize_before": False,
    "add_final_layer_norm": False,
    "normalize_embedding": True,
    "static_position_embeddings": False,
    "extra_pos_embeddings": 2,
    "do_blenderbot_90_layernorm": False,
    "is_decoder": False,
}
_STARTS = ("eos", "bos", "pad")
_LOGITS_BIAS = "final_logits_bias"
_POOLER, _HEAD = "classification_head.dense", "classification_head.out_proj"
_RULES = (
    ("^embeddings/weights$", "model/shared/weight"),
    ("^decoder/embeddings/weights$", "decoder/embed_tokens/weight"),
    ("^logits/weights$", "lm_head/weight"),
    ("^embeddings/positions$", "encoder/embed_positions/weight"),
    ("^decoder/embeddings/positions$", "decoder/embed_positions/weight"),
    ("coder/LayerNorm", "coder/layernorm_embedding"),
    ("^(?=encoder|decoder)", "model/"),
    (r"/layer_(\d+)/", r"/layers/\1/"),
    ("self_attention", "self_attn"),
    ("memory_attention", "encoder_attn"),
    ("_attn/LayerNorm", "_attn_layer_norm"),
    ("ffn/LayerNorm", "final_layer_norm"),
    ("ffn/dense_1", "fc2"),
    ("ffn/dense", "fc1"),
    ("output_proj", "out_proj"),
    ("/(kernel|gamma)$", "/weight"),
    ("/beta$", "/bias"),
    ("/", "."),
)


class Bart(Format):
    name = "BART"
    model_types = ("bart",)
    exports = "BART"
    # A masked-LM head only helps to train a generator, so an export leaves it out.
    heads = ("masked_lm", "pooler", *head_layers.TEXT_HEADS)
    # The first repeats encoder_layers. The others are left by conversion and by distillation.
    harmless_keys = (
        *("num_hidden_layers", "add_bias_logits", "replacing_rate", "student_*_layers"),
        *("save_step", *generation.CONFIG_KEYS),
    )

    def read(self, store: Store, config: Companions) -> Import:
        rows = store.shape(seq2seq.embedding_names(store)[0])[0]
        vocabulary, file_ids = spellings.read_vocabulary(config, rows, FAIRSEQ_IDS)
        settings = _read_network(config, file_ids)
        has_bias = _LOGITS_BIAS in store.shapes and bool(store.read(_LOGITS_BIAS).any())
        settings["model.logits_bias"] = has_bias
        start_id = START_IDS[settings["model.decoder_start"]]
        settings |= generation.BEAM_DEFAULTS
        settings |= generation.read(config, file_ids=file_ids, start_id=start_id)

        head = head_layers.Head(None, {})
        if f"{_HEAD}.bias" in store.shapes:
            head = head_layers.read_text_head(config, store.shape(f"{_HEAD}.bias", 1)[0])
        elif "qa_outputs.bias" in store.shapes:
            log.warning(
                f"{store.location} is a {architecture(config)}. Seqsmith finds answers only with "
                "an encoder's head, so it reads this model without its head."
            )
        stored = spellings.stored_names(store.shapes, "model", r"(shared|encoder|decoder)\.")
        return seq2seq.read(
            store,
            config,
            settings | head.settings | vocabulary,
            _naming(head.scope, file_ids, stored),
            ("coder.version", *(() if has_bias else (_LOGITS_BIAS,))),
            special_ids={"eos_token_id": file_id(file_ids, EOS)},
        )

    def requirements(self, config: Config, vocabulary: Vocabulary) -> Settings | None:
        if not vocabulary.is_tokenizer_json:
            return None
        model = config.model
        required = _FIXED | {
            "num_encoder_layers": model.num_encoder_layers or 1,
            "num_decoder_layers": model.num_decoder_layers or 1,
        }
        if model.decoder_start not in _STARTS:
            required["decoder_start"] = "eos"
        return parse_settings({"model": required})

    def export(self, config: Config, vocabulary: Vocabulary, weights: Tensors) -> Export:
        model, file_ids = config.model, vocabulary.file_ids
        head = head_layers.last_layer(self.name, weights)
        weights = {name: x for name, x in weights.items() if not name.startswith("masked_lm/")}
        start_id = START_IDS[model.decoder_start]
        json_files = {}
        if head:
            found = (config.heads.pooling or "first", config.heads.pooler_activation)
            head_layers.require_pooling(self.name, found, ("decoder", "tanh"))
            weights = {name: x for name, x in weights.items() if not name.startswith("logits/")}
        else:
            weights.setdefault("logits/bias", np.zeros(model.vocab_size or 0, np.float32))
            json_files[generation.FILE] = generation.write(
                config, file_ids=file_ids, start_id=start_id
            )
        tensors = _naming(head, file_ids, {}).export(head_layers.in_target_units(config, weights))
        is_tied = model.tie_embeddings and model.share_embeddings
        if not is_tied:
            # transformers ties all of its tables or none of them.
            encoder = tensors["model.encoder.embed_tokens.weight"] = tensors["model.shared.weight"]
            decoder = tensors.setdefault("model.decoder.embed_tokens.weight", encoder)
            if not head:
                tensors.setdefault("lm_head.weight", decoder)

        activation = next(name for name, ours in ACTIVATIONS.items() if ours == model.activation)
        values = config_values(config, _CONFIG_KEYS | _DECODER_KEYS)
        values |= dropouts.rate_values(model, _CONFIG_KEYS) | head_layers.label_values(config, head)
        ids = {"pad": PAD, "eos": EOS, "bos": START_IDS["bos"], "decoder_start": start_id}
        values |= {f"{name}_token_id": file_id(file_ids, ours) for name, ours in ids.items()}
        suffix = head_layers.TEXT_CLASS if head else "ForConditionalGeneration"
        values |= {"model_type": "bart", "architectures": [f"Bart{suffix}"]}
        values |= {"activation_function": activation, "vocab_size": model.vocab_size}
        values |= {"tie_word_embeddings": is_tied, "is_encoder_decoder": True}
        json_files["config.json"] = {key: x for key, x in values.items() if x is not None}
        return Export(tensors, json_files, files=tokenizer_json.export_files(vocabulary, "bart"))


def _read_network(config: Companions, file_ids: Sequence[int] | None) -> Settings:
    config.require(_SUPPORTED)
    settings = parse_settings({"model": _FIXED}) | _DEFAULTS | config.settings(_CONFIG_KEYS)
    # Both stacks have one width here. Only their depths may differ.
    config.require({key: settings[ours] for key, ours in _DECODER_KEYS.items()})
    starts = {file_id(file_ids, START_IDS[name]): name for name in _STARTS}
    positions = settings["model.max_positions"]
    return dropouts.without_repeated_rates(settings) | {
        "model.activation": config.choose("activation_function", ACTIVATIONS, "gelu_exact"),
        "model.decoder_start": config.choose("decoder_start_token_id", starts, "eos"),
        "model.dropout_style": "tensor2tensor",
        "heads.pooling": "decoder",
        "data.max_input_len": min(positions, _LONGEST_BY_DEFAULT),
        "data.max_target_len": min(positions, DataConfig.max_target_len),
    }


def _naming(head: str | None, file_ids: Sequence[int] | None, stored: dict[str, str]) -> Naming:
    layers = {"pooler": _POOLER, head: _HEAD} if head else {}
    return Naming(
        _RULES,
        "/kernel$",
        exact={"logits/bias": Squeeze(Rename(_LOGITS_BIAS))},
        heads=head_layers.linear_names(layers),
        aliases=stored,
        file_ids=file_ids,
    )


FORMATS = (Bart(),)
