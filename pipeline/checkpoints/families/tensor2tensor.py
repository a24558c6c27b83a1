"""Checkpoints of tensor2tensor's `transformer` model."""

import contextlib
import dataclasses
import logging
import re

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.model_fns.networks.config import PEGASUS, TARGET_SPACES
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Naming, Store, translated
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.checkpoints.tensors import DamagedCheckpoint
from seqsmith.pipeline.config.parsing import typed

log = logging.getLogger(__name__)

_BODY = "transformer/body"
_FIRST_FFN = f"{_BODY}/encoder/layer_0/ffn/conv1/kernel"
_TARGET_SPACE = f"{_BODY}/target_space_embedding/kernel"
_TABLE = re.compile(r"(.*symbol_modality_\d+_\d+/(shared|input_emb|target_emb|softmax)/weights)_0")
_BOOKKEEPING = ("training/", "losses_avg/", "train_stats/")
_PARAMETERS = {
    "num_heads": "model.num_heads",
    "norm_epsilon": "model.norm_epsilon",
    "layer_prepostprocess_dropout": "model.dropout",
    "label_smoothing": "loss.label_smoothing",
}
_ONLY = {
    "layer_preprocess_sequence": "n",
    "layer_postprocess_sequence": "da",
    "norm_type": "layer",
    "pos": "timing",
    "self_attention_type": "dot_product",
    "ffn_layer": "dense_relu_dense",
    "multiply_embedding_mode": "sqrt_depth",
    "proximity_bias": False,
    "prepend_mode": "none",
    "unidirectional_encoder": False,
}
_RULES = (
    ("^encoder/target_space", _TARGET_SPACE),
    ("^(encoder|decoder)/", rf"{_BODY}/\1/"),
    ("LayerNorm/gamma", "layer_prepostprocess/layer_norm/layer_norm_scale"),
    ("LayerNorm/beta", "layer_prepostprocess/layer_norm/layer_norm_bias"),
    ("memory_attention", "encdec_attention"),
    ("output_proj", "multihead_attention/output_transform"),
    ("([qkv])_proj", r"multihead_attention/\1"),
    ("dense_1/", "conv2/"),
    ("dense/", "conv1/"),
)


def recognises(shapes: Shapes) -> bool:
    return _FIRST_FFN in shapes


def open_checkpoint(store: Store, model_config: str | None) -> Source:
    beside = Companions.find(store.location, model_config, "hparams.json", "config.json")
    for key, value in _ONLY.items():
        beside.choose(key, {value: value})
    shapes = {n: shape for n, shape in store.shapes.items() if not n.startswith(_BOOKKEEPING)}
    store = dataclasses.replace(store, shapes=shapes)
    tables = {match[2]: match[1] for match in map(_TABLE.fullmatch, shapes) if match}
    inputs, targets, logits = (
        tables.get(kind, tables.get("shared")) for kind in ("input_emb", "target_emb", "softmax")
    )
    rows = {sum(shapes[part][0] for part in store.parts(name)) for name in tables.values()}
    if not (inputs and targets and logits) or len(rows) != 1:
        raise InputError(
            f"{store.location} is not a text-to-text model with one vocabulary for both sides, "
            "which is the only kind of tensor2tensor model that is read."
        )
    hidden_size, filter_size = store.shape(_FIRST_FFN)
    model = PEGASUS | {
        "vocab_size": rows.pop(),
        "hidden_size": hidden_size,
        "filter_size": filter_size,
        "num_encoder_layers": store.count(r"encoder/layer_(\d+)/"),
        "num_decoder_layers": store.count(r"decoder/layer_(\d+)/"),
        "norm_epsilon": 1e-6,
        "dropout_style": "tensor2tensor",
        "share_embeddings": inputs == targets,
        "tie_embeddings": targets == logits,
        "target_space": _target_space(store) if _TARGET_SPACE in shapes else None,
    }
    settings = typed({"model": model, "vocab.sentinels": 0, "loss.smoothing_over": "others"})
    settings |= {"model.num_heads": None} | beside.settings(_PARAMETERS)
    settings["vocab.file"], _ = beside.vocabulary(None, "vocab.*", "*.subwords")
    rules = (
        ("^embeddings/weights$", inputs),
        ("^decoder/embeddings/weights$", targets),
        ("^logits/weights$", logits),
        *_RULES,
    )
    return translated("tensor2tensor", store, Naming(rules), settings, owns_vocabulary=False)


def _target_space(store: Store) -> int:
    """The problem's row is not recorded, but no other row has ever had a gradient."""
    for slot in ("Adam_1", "Adafactor"):
        with contextlib.suppress(DamagedCheckpoint):
            moments = store.read(f"training/{_TARGET_SPACE}/{slot}")
            return int(np.abs(moments).reshape(TARGET_SPACES, -1).sum(1).argmax())
    log.warning(
        "%s has no slots that show its problem's target_space_id, so 0 is taken. "
        "For another, --set model.target_space=N.",
        store.location,
    )
    return 0
