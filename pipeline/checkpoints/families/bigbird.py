"""Checkpoints of google-research/bigbird."""

import re

from seqsmith.model_fns.networks.config import BIGBIRD_PEGASUS, BIGBIRD_ROBERTA
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import SENTENCEPIECE, Companions
from seqsmith.pipeline.checkpoints.conversion import Store
from seqsmith.pipeline.checkpoints.families import bert
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import typed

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
# Released checkpoints come without their parameters, and heads leave no trace.
_RELEASED_HEADS = {768: 12, 1024: 16}
_PRE_NORMS = (
    ("self_attention/LayerNorm", "attention/self/LayerNorm"),
    ("memory_attention/LayerNorm", "attention/encdec/LayerNorm"),
    ("ffn/LayerNorm", "intermediate/LayerNorm"),
)


def recognises(shapes: Shapes) -> bool:
    return bert.scope_with(shapes, "encoder") is not None


def open_checkpoint(store: Store, model_config: str | None) -> Source:
    beside = Companions.find(store.location, model_config, "config.json", "*.config")
    scope = bert.scope_with(store.shapes, "encoder") or ""
    first = f"{scope}encoder/layer_0"
    is_pre_norm = f"{first}/intermediate/LayerNorm/gamma" in store.shapes
    model = (BIGBIRD_PEGASUS if is_pre_norm else BIGBIRD_ROBERTA) | bert.sizes(store, scope)
    # With `couple_encoder_decoder`, the decoder is built from the encoder's variables.
    is_coupled = f"{first}/attention/encdec/query/kernel" in store.shapes
    depth = store.count(rf"^{re.escape(scope)}decoder/layer_(\d+)/")
    model["num_decoder_layers"] = model["num_encoder_layers"] if is_coupled else depth
    model["activation"] = "relu" if is_pre_norm else "gelu"
    settings = typed({"model": model, "vocab.layout": "bigbird", "loss.smoothing_over": "others"})
    settings["model.num_heads"] = _RELEASED_HEADS.get(settings["model.hidden_size"])
    # A config without this key, or with null, keeps line breaks out; no config leaves it open.
    settings["vocab.newline"] = False if beside.path else None
    settings |= beside.settings(_PARAMETERS)
    for key, (ours, meanings) in _CHOICES.items():
        settings[ours] = beside.choose(key, meanings, settings[ours])
    settings["vocab.file"], is_named = beside.vocabulary("vocab_model_file", *SENTENCEPIECE)

    coupled = (("^decoder/", "encoder/"),) if is_coupled else ()
    rules = (*(_PRE_NORMS if is_pre_norm else bert.POST_NORMS), *bert.RULES, *coupled, ("^", scope))
    return bert.with_heads("bigbird", store, rules, scope, settings, owned=is_named)
