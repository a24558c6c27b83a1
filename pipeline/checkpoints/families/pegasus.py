"""Checkpoints of google-research/pegasus. Their names are ours, so only settings are needed."""

from seqsmith.model_fns.networks.config import PEGASUS
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import SENTENCEPIECE, Companions
from seqsmith.pipeline.checkpoints.conversion import Store
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import typed

_SECTIONS = {
    "model": "hidden_size filter_size num_heads num_encoder_layers num_decoder_layers dropout",
    "data": "max_input_len max_target_len",
    "loss": "label_smoothing",
    "decode": "max_decode_len beam_size beam_start beam_alpha beam_min beam_max",
}
PARAMETERS = {key: f"{name}.{key}" for name, keys in _SECTIONS.items() for key in keys.split()}
SAMPLING = {key: f"decode.{key}" for key in ("temperature", "top_k", "top_p")}
KEEPS_NEWLINES = {"sentencepiece": False, "sentencepiece_newline": True}
# Heads leave no trace in a checkpoint, and released checkpoints come without their parameters.
_LARGE = {"hidden_size": 1024, "filter_size": 4096, "num_encoder_layers": 16}
_LARGE_HEADS = 16


def _shape(shapes: Shapes, name: str) -> list[int]:
    """Under any outer scope, which the warm start will then offer a rule for."""
    return next((list(s) for n, s in shapes.items() if f"/{n}".endswith(f"/{name}")), [])


def recognises(shapes: Shapes) -> bool:
    matrices = ("embeddings/weights", "encoder/layer_0/ffn/dense/kernel")
    has_matrices = all(len(_shape(shapes, name)) == 2 for name in matrices)
    return has_matrices and bool(_shape(shapes, "decoder/layer_0/memory_attention/LayerNorm/beta"))


def open_checkpoint(store: Store, model_config: str | None) -> Source:
    beside = Companions.find(store.location, model_config, "config.json")
    vocab_size, hidden_size = _shape(store.shapes, "embeddings/weights")
    sizes = {"vocab_size": vocab_size, "hidden_size": hidden_size}
    sizes["filter_size"] = _shape(store.shapes, "encoder/layer_0/ffn/dense/kernel")[1]
    for stack in ("encoder", "decoder"):
        sizes[f"num_{stack}_layers"] = store.count(rf"{stack}/layer_(\d+)/")
    settings = typed({"model": PEGASUS | sizes, "vocab.layout": "pegasus"})
    settings["model.num_heads"] = _LARGE_HEADS if _LARGE.items() <= sizes.items() else None
    settings |= beside.settings(PARAMETERS)
    # PEGASUS samples only at beam size 1 and a temperature above 0, and else ignores these.
    if beside.values.get("temperature") and settings.get("decode.beam_size", 1) == 1:
        settings |= beside.settings(SAMPLING)
    settings["vocab.newline"] = beside.choose("encoder_type", KEEPS_NEWLINES)
    settings["vocab.file"], is_named = beside.vocabulary("vocab_filename", *SENTENCEPIECE)
    return Source(
        format="pegasus",
        location=store.location,
        shapes=store.shapes,
        settings=settings,
        owns_vocabulary=is_named,
    )
