"""T5 as Mesh TensorFlow saved it, usually in bfloat16. Its shapes tell the whole network."""

from seqsmith.model_fns.networks.config import T5_V1_1
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import SENTENCEPIECE, Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store, translated
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import typed

_ATTENTION = "block_000/layer_000/SelfAttention"
_FFN = "encoder/block_000/layer_001/DenseReluDense"
_RULES = (
    ("^embeddings/weights", "shared/embedding"),
    ("^logits/weights", "decoder/logits/kernel"),
    (r"/layer_(\d+)/", r"/block_00\1/"),
    (r"/block_0*(\d{3})/", r"/block_\1/"),
    ("relative_bias", f"{_ATTENTION}/relative_attention_bias"),
    ("/output_proj/", "/o_proj/"),
    (r"self_attention/(\w)_proj/kernel", r"layer_000/SelfAttention/\1"),
    (r"memory_attention/(\w)_proj/kernel", r"layer_001/EncDecAttention/\1"),
    ("/self_attention/", "/layer_000/"),
    ("/memory_attention/", "/layer_001/"),
    ("^(encoder/.*)/ffn/", r"\1/layer_001/"),
    ("/ffn/", "/layer_002/"),
    ("/dense_1/", "/DenseReluDense/wo/"),
    ("/linear/", "/DenseReluDense/wi_1/"),
)
_OLD_NORMS = (
    ("coder/LayerNorm/gamma", "coder/final_layer_norm/scale"),
    ("LayerNorm/gamma", "layer_norm/scale"),
)
_NEW_NORMS = (("LayerNorm/gamma", "rms_norm/scale"),)


def recognises(shapes: Shapes) -> bool:
    return "shared/embedding" in shapes and f"encoder/{_ATTENTION}/q" in shapes


def open_checkpoint(store: Store, model_config: str | None) -> Source:
    vocab_size, hidden_size = store.shape("shared/embedding")
    heads, buckets = store.shape(f"encoder/{_ATTENTION}/relative_attention_bias")
    gated = f"{_FFN}/wi_1/kernel" in store.shapes
    tied = "decoder/logits/kernel" not in store.shapes
    model = (T5_V1_1 if gated else {}) | {
        "vocab_size": vocab_size,
        "hidden_size": hidden_size,
        "filter_size": store.shape(f"{_FFN}/wo/kernel")[0],
        "num_heads": heads,
        "head_size": store.shape(f"encoder/{_ATTENTION}/q")[1] // heads,
        "relative_buckets": buckets,
        "num_encoder_layers": store.count(r"^encoder/block_(\d+)/"),
        "num_decoder_layers": store.count(r"^decoder/block_(\d+)/"),
        "tie_embeddings": tied,
        "scale_logits": tied,
    }
    settings = typed({"model": model})
    beside = Companions.find(store.location, model_config)
    settings["vocab.file"], _ = beside.vocabulary(None, *SENTENCEPIECE)
    rules = (
        *_RULES,
        ("/dense/", "/DenseReluDense/wi_0/" if gated else "/DenseReluDense/wi/"),
        *(_NEW_NORMS if "encoder/rms_norm/scale" in store.shapes else _OLD_NORMS),
    )
    naming = Naming(rules, transposed="relative_bias|^logits/")
    return translated("mesh-tensorflow", store, naming, settings, owns_vocabulary=False)
