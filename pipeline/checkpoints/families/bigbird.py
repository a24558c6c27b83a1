"""BigBird, as google-research/bigbird saves it."""

import re

from seqsmith.model_fns.networks.config import BIGBIRD_PEGASUS, BIGBIRD_ROBERTA
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import SENTENCEPIECE, Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store
from seqsmith.pipeline.checkpoints.families import bert
from seqsmith.pipeline.checkpoints.protocol import Format, Import
from seqsmith.pipeline.config.parsing import parse_settings

_PARAMETERS = bert.PARAMETERS | {
    "use_bias": "model.attention_bias",
    "rescale_embedding": "model.scale_embeddings",
    "block_size": "model.block_size",
    "num_rand_blocks": "model.random_blocks",
    "max_encoder_length": "data.max_input_len",
    "max_decoder_length": "data.max_target_len",
    "label_smoothing": "loss.label_smoothing",
    "beam_size": "decode.beam_size",
    "alpha": "decode.beam_alpha",
}
_CHOICES: dict[str, tuple[str, dict[str, object]]] = {
    "hidden_act": ("model.activation", {"relu": "relu", "gelu": "gelu"}),
    # simulated_sparse is another pattern than block_sparse, in spite of its name.
    "attention_type": (
        "model.attention",
        {"block_sparse": "block_sparse", "original_full": "full"},
    ),
    "substitute_newline": ("vocab.newline", {"<n>": True, "": False, " ": False}),
}
# Shapes do not tell the number of heads, and the released checkpoints come without a config.
_RELEASED_HEADS = {768: 12, 1024: 16}
_PRE_NORMS = (
    ("self_attention/LayerNorm", "attention/self/LayerNorm"),
    ("memory_attention/LayerNorm", "attention/encdec/LayerNorm"),
    ("ffn/LayerNorm", "intermediate/LayerNorm"),
)


class BigBird(Format):
    name = "bigbird"
    config_files = ("config.json", "*.config")
    harmless_keys = (
        # The checkpoint's names and shapes tell these.
        *("scope", "couple_encoder_decoder", "hidden_size", "intermediate_size", "num_labels"),
        *("num_hidden_layers", "max_position_embeddings", "type_vocab_size", "vocab_size"),
        # These are about training, and where it ran.
        *("attention_probs_dropout_prob", "initializer_range", "trainable_bias", "optimizer*"),
        *("learning_rate", "weight_decay_rate", "*_steps", "*_batch_size", "do_*", "*_dir"),
        *("masked_lm_prob", "max_predictions_per_seq", "preprocessed_data", "use_nsp"),
        *("init_checkpoint", "use_gradient_checkpointing", "iterations_per_loop"),
        *("*tpu*", "gcp_project", "master"),
    )

    def recognises(self, shapes: Shapes) -> bool:
        return bert.find_scope(shapes, "encoder") is not None

    def read(self, store: Store, config: Companions) -> Import:
        scope = bert.find_scope(store.shapes, "encoder") or ""
        first_layer = f"{scope}encoder/layer_0"
        is_pre_norm = f"{first_layer}/intermediate/LayerNorm/gamma" in store.shapes
        config.require({"norm_type": "prenorm" if is_pre_norm else "postnorm"})
        defaults = BIGBIRD_PEGASUS if is_pre_norm else BIGBIRD_ROBERTA
        model = defaults | bert.encoder_sizes(store, scope)
        model["attention_bias"] = f"{first_layer}/attention/self/query/bias" in store.shapes
        # With `couple_encoder_decoder`, the decoder is built from the encoder's variables.
        is_coupled = f"{first_layer}/attention/encdec/query/kernel" in store.shapes
        depth = store.count_layers(rf"^{re.escape(scope)}decoder/layer_(\d+)/")
        model["num_decoder_layers"] = model["num_encoder_layers"] if is_coupled else depth
        model["activation"] = "relu" if is_pre_norm else "gelu"
        settings = parse_settings({"model": model, "vocab.layout": "bigbird"})
        settings["loss.smoothing_over"] = "others"
        settings["model.num_heads"] = _RELEASED_HEADS.get(settings["model.hidden_size"])
        # A config without substitute_newline drops line breaks. With no config, it is unknown.
        settings["vocab.newline"] = False if config.path else None
        settings |= config.settings(_PARAMETERS)
        for key, (ours, meanings) in _CHOICES.items():
            settings[ours] = config.choose(key, meanings, settings[ours])
        path, is_named = config.find_vocabulary("vocab_model_file", *SENTENCEPIECE)
        settings["vocab.file"] = path

        coupled = (("^decoder/", "encoder/"),) if is_coupled else ()
        norms = _PRE_NORMS if is_pre_norm else bert.POST_NORMS
        rules = (*norms, *bert.RULES, *coupled, ("^", scope))
        naming = Naming(rules, exact=bert.head_transforms(store, scope))
        return Import(settings, naming, owns_vocabulary=is_named)


FORMATS = (BigBird(),)
