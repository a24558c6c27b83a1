"""The Transformer's settings, and their values for each model family and preset."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.settings import Section, setting

# Far above any published model. Even listing the weights of millions of layers takes minutes.
_WIDEST, _DEEPEST = 65_536, 1000
_MAX_FULL_ATTENTION_LEN = 512  # As in BigBird.
SEPARATE_DROPOUTS = tuple(f"model.{x}_dropout" for x in ("attention", "activation", "classifier"))
"""The settings that take the place of `model.dropout` in one part of the network."""


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Section):
    """The network. A checkpoint or a preset sets these; the defaults describe t5-small."""

    section = "model"

    vocab_size: int | None = setting(
        None, "Embedding rows. Default: the vocabulary's.", least=2, most=10_000_000
    )
    hidden_size: int = setting(512, "Width of the residual stream.", least=2, most=_WIDEST)
    filter_size: int = setting(2048, "Feed-forward width.", least=1, most=16 * _WIDEST)
    num_heads: int = setting(8, "Attention heads.", least=1, most=1024)
    head_size: int | None = setting(
        None, "Default: hidden_size / num_heads.", least=1, most=_WIDEST
    )
    num_encoder_layers: int = setting(6, "Encoder layers, if any.", least=0, most=_DEEPEST)
    num_decoder_layers: int = setting(6, "Decoder layers, if any.", least=0, most=_DEEPEST)
    norm: str = setting("rms", "RMSNorm or LayerNorm.", choices=("rms", "layer"))
    norm_epsilon: float = setting(1e-6, "Added to the variance in each norm.", least=0)
    norm_place: str = setting(
        "pre",
        "pre: before each sublayer, and on a stack's output. post: after each residual sum, and on "
        "a stack's input.",
        choices=("pre", "post"),
    )
    positions: str = setting(
        "relative",
        "relative is T5's attention bias. The others are added to the embeddings. "
        "sinusoidal_transformers has the frequencies of PEGASUS in transformers.",
        choices=("relative", "sinusoidal", "sinusoidal_transformers", "learned"),
    )
    max_positions: int = setting(4096, "Number of learned positions.", least=1, most=1 << 20)
    position_offset: int = setting(
        0,
        "Unused rows before the first learned position. RoBERTa and BART have 2.",
        least=0,
        most=1 << 20,
    )
    share_positions: bool = setting(True, "Encoder and decoder use one table of learned positions.")
    token_types: int = setting(0, "Number of token type embeddings.", least=0, most=65_536)
    relative_buckets: int = setting(32, "Relative position buckets.", least=4, most=65_536)
    relative_max_distance: int = setting(
        128, "Distance at which the last relative position bucket starts.", least=2, most=1 << 20
    )
    activation: str = setting(
        "relu", "gelu is the tanh approximation.", choices=("relu", "gelu", "gelu_exact", "silu")
    )
    gated: bool = setting(False, "Multiply the activation by a second projection (T5 1.1).")
    ffn_bias: bool = setting(False, "Biases in the feed-forward layers.")
    attention: str = setting(
        "full",
        "block_sparse is BigBird's, in the encoder, when data.max_input_len is over 512.",
        choices=("full", "block_sparse"),
    )
    block_size: int = setting(64, "Tokens in a block of sparse attention.", least=1, most=512)
    random_blocks: int = setting(3, "Random blocks that a block attends to.", least=0, most=64)
    attention_bias: bool = setting(False, "Biases in the attention layers.")
    scale_attention: bool = setting(False, "Multiply queries by head_size^-0.5.")
    scale_embeddings: bool = setting(False, "Multiply embeddings by hidden_size^0.5.")
    scale_logits: bool = setting(True, "Multiply the decoder's output by hidden_size^-0.5.")
    tie_embeddings: bool = setting(True, "Compute logits with the embedding table.")
    logits_bias: bool = setting(False, "Add a bias to the decoder's logits.")
    share_embeddings: bool = setting(True, "Encoder and decoder use one embedding table.")
    decoder_start: str = setting(
        "pad",
        "The first decoder input: id 0's embedding, zeros, id 2's (bos) or id 1's (eos).",
        choices=("pad", "zeros", "bos", "eos"),
    )
    target_space: int | None = setting(
        None, "tensor2tensor: the row of a table that is added to every input.", least=0, below=32
    )
    dropout: float = setting(0.1, "Dropout rate.", least=0, below=1)
    attention_dropout: float | None = setting(
        None, "The rate on attention weights. Default: dropout.", least=0, below=1
    )
    activation_dropout: float | None = setting(
        None,
        "The rate inside the feed-forward layer. Default: dropout, or 0 in the bert style.",
        least=0,
        below=1,
    )
    classifier_dropout: float | None = setting(
        None, "The rate on the pooled vector of a text. Default: dropout.", least=0, below=1
    )
    dropout_style: str = setting(
        "t5",
        "Only t5 applies dropout to a stack's output. bert has none inside the feed-forward layer. "
        "pegasus shares each mask over time, or in attention over batch and heads.",
        choices=("t5", "pegasus", "tensor2tensor", "bert"),
    )
    model_type: str | None = setting(
        None,
        "The type that an export to transformers gets, where one network has several, such as mt5 "
        "or xlm-roberta. It changes no output.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.head_size is None and self.hidden_size % self.num_heads:
            raise InputError(
                f"model.num_heads ({self.num_heads}) does not divide model.hidden_size "
                f"({self.hidden_size}). Change one, or set model.head_size."
            )
        if self.attention == "block_sparse" and self.positions == "relative":
            raise InputError("Block-sparse attention has no relative bias: set model.positions.")
        if self.positions.startswith("sinusoidal") and self.hidden_size % 2:
            raise InputError("Sinusoidal positions need an even model.hidden_size.")
        if self.relative_max_distance <= self.relative_buckets // 2:
            raise InputError("model.relative_max_distance must exceed half of relative_buckets.")

    def require_positions(self, key: str, length: int | None) -> None:
        """Raises if `length`, the value of the setting `key`, exceeds the learned positions."""
        if self.positions == "learned" and (length or 0) > self.max_positions:
            raise InputError(
                f"{key} is {length}, but the model has learned {self.max_positions} positions. "
                f"Lower it, or run `seqsmith checkpoint extend --max_positions {length}`."
            )

    def without_dropout(self) -> "ModelConfig":
        return dataclasses.replace(
            self,
            dropout=0.0,
            attention_dropout=None,
            activation_dropout=None,
            classifier_dropout=None,
        )

    def layer_scopes(self, stack: str) -> list[str]:
        depth = self.num_encoder_layers if stack == "encoder" else self.num_decoder_layers
        return [f"{stack}/layer_{number}" for number in range(depth)]

    def is_sparse_at(self, max_input_len: int) -> bool:
        """Returns whether the encoder uses block-sparse attention for inputs of this length."""
        return is_sparse(self.attention, max_input_len)

    @property
    def has_unit_embeddings(self) -> bool:
        """Returns whether embeddings start at variance 1. That needs scaled or untied logits."""
        return not self.scale_embeddings and (self.scale_logits or not self.tie_embeddings)

    @property
    def head_width(self) -> int:
        return self.head_size or self.hidden_size // self.num_heads

    @property
    def attention_dropout_rate(self) -> float:
        return self.dropout if self.attention_dropout is None else self.attention_dropout

    @property
    def activation_dropout_rate(self) -> float:
        if self.activation_dropout is not None:
            return self.activation_dropout
        return 0.0 if self.dropout_style == "bert" else self.dropout

    @property
    def classifier_dropout_rate(self) -> float:
        return self.dropout if self.classifier_dropout is None else self.classifier_dropout


T5_V1_1 = {"activation": "gelu", "gated": True, "tie_embeddings": False, "scale_logits": False}
# The choices of the original Transformer, where they differ from T5's.
_ORIGINAL = {
    "norm": "layer",
    "ffn_bias": True,
    "scale_attention": True,
    "scale_embeddings": True,
    "scale_logits": False,
}
PEGASUS = _ORIGINAL | {
    "norm_epsilon": 1e-12,
    "positions": "sinusoidal",
    "decoder_start": "zeros",
    "dropout_style": "pegasus",
}
BIGBIRD_PEGASUS = PEGASUS | {
    "positions": "learned",
    "attention": "block_sparse",
    "decoder_start": "bos",
    "dropout_style": "bert",
}
BIGBIRD_ROBERTA = BIGBIRD_PEGASUS | {
    "norm_place": "post",
    "activation": "gelu",
    "attention_bias": True,
    "scale_embeddings": False,
}
BERT = BIGBIRD_ROBERTA | {
    "attention": "full",
    "block_size": 16,
    "max_positions": 512,
    "token_types": 2,
}
# Pre-norm lets a model that is trained from scratch use a high learning rate.
_PROTEIN = BERT | {"norm_place": "pre", "max_positions": 2048, "token_types": 0, "dropout": 0.0}
_STREAM = _ORIGINAL | {"dropout": 0.2, "dropout_style": "bert"}
TARGET_SPACES = 32


def _preset(
    family: dict[str, Any], vocab: dict[str, str], *sizes: int, **overrides: Any
) -> dict[str, dict[str, Any]]:
    hidden, ffn, heads, layers = sizes
    model = {"hidden_size": hidden, "filter_size": ffn, "num_heads": heads}
    model |= {"num_encoder_layers": layers, "num_decoder_layers": layers}
    return {"model": family | model | overrides, "vocab": vocab}


_t5 = functools.partial(_preset, {}, {})
_t5_v1_1 = functools.partial(_preset, T5_V1_1, {})
_pegasus = functools.partial(_preset, PEGASUS, {"layout": "pegasus"})
_bigbird = functools.partial(_preset, BIGBIRD_PEGASUS, {"layout": "bigbird"})
_bert = functools.partial(_preset, BERT, {"layout": "plain"})
_protein = functools.partial(_preset, _PROTEIN, {"layout": "plain", "unit": "amino_acids"})
_stream = functools.partial(_preset, _STREAM, {"layout": "plain", "unit": "words"})

PRESETS = {
    "tiny": _t5(64, 256, 4, 2),
    "t5-small": _t5(512, 2048, 8, 6),
    "t5-base": _t5(768, 3072, 12, 12),
    "t5-large": _t5(1024, 4096, 16, 24),
    "t5-v1_1-small": _t5_v1_1(512, 1024, 6, 8, head_size=64),
    "t5-v1_1-base": _t5_v1_1(768, 2048, 12, 12),
    "t5-v1_1-large": _t5_v1_1(1024, 2816, 16, 24),
    "pegasus-tiny": _pegasus(64, 256, 4, 2),
    "pegasus-base": _pegasus(768, 3072, 12, 12),
    "pegasus-large": _pegasus(1024, 4096, 16, 16),
    "bigbird-tiny": _bigbird(64, 256, 4, 2),
    "bigbird-base": _bigbird(768, 3072, 12, 12, **BIGBIRD_ROBERTA),
    "bigbird-large": _bigbird(1024, 4096, 16, 16),
    "bert-tiny": _bert(128, 512, 2, 2),
    "bert-base": _bert(768, 3072, 12, 12),
    "bert-large": _bert(1024, 4096, 16, 24),
    "protein-tiny": _protein(64, 256, 4, 2),
    "protein-small": _protein(256, 1024, 4, 6),
    "lm-small": _stream(256, 512, 4, 2),
    "lstm-small": _stream(256, 512, 4, 1) | {"lm": {"network": "lstm"}},
}
NOT_SEQ2SEQ = [name for name in PRESETS if name.startswith(("bert", "protein", "lm", "lstm"))]


def is_sparse(attention: str, max_input_len: int) -> bool:
    """Returns whether this `model.attention` is block-sparse for inputs of this length."""
    return attention == "block_sparse" and max_input_len > _MAX_FULL_ATTENTION_LEN
