"""Tiny random T5 and mT5 folders. Run this file with transformers to print their scores."""

import json
import pathlib
import shutil
import sys
import tempfile

import numpy as np
import safetensors.numpy

VOCABULARY = pathlib.Path(__file__).parents[2] / "format_1/model/vocab.model"
ROW = {"inputs": "red cat runs here", "targets": "blue dog"}
SIZES = {"vocab_size": 128, "d_model": 12, "d_kv": 4, "d_ff": 10, "num_heads": 2, "num_layers": 1}
_OUTPUT = ("lm_head",)
_SEPARATE = ("encoder.embed_tokens", "decoder.embed_tokens", "lm_head")
# Each case is the keys of a config, whether it is gated, and its tables besides `shared`.
CASES = {
    "t5": ({}, False, ()),
    "mt5": ({"model_type": "mt5", "tie_word_embeddings": True}, True, _OUTPUT),
    "tied mt5": ({"model_type": "mt5", "transformers_version": "5.0.0"}, True, ()),
    "dense_act_fn": ({"feed_forward_proj": "gated-gelu", "dense_act_fn": "silu"}, True, ()),
    "is_gated_act": ({"feed_forward_proj": "gelu", "is_gated_act": True}, True, ()),
    "aliases": ({"num_heads": 1, "d_kv": 8, "num_attention_heads": 2, "head_dim": 4}, False, ()),
    "separate tables": ({"tie_word_embeddings": False}, False, _SEPARATE),
}


def tensors(gated=False, tables=()):
    shapes = dict.fromkeys(("shared", *tables), (128, 12))
    for stack, kinds in (("encoder", ["Self"]), ("decoder", ["Self", "EncDec"])):
        block = f"{stack}.block.0.layer"
        for number, kind in enumerate(kinds):
            shapes |= {f"{block}.{number}.{kind}Attention.{part}": (8, 12) for part in "qkv"}
            shapes[f"{block}.{number}.{kind}Attention.o"] = (12, 8)
        ffn = f"{block}.{len(kinds)}.DenseReluDense"
        shapes |= {f"{ffn}.{name}": (10, 12) for name in (("wi_0", "wi_1") if gated else ("wi",))}
        shapes |= {f"{ffn}.wo": (12, 10), f"{stack}.final_layer_norm": (12,)}
        shapes |= {f"{block}.{number}.layer_norm": (12,) for number in range(len(kinds) + 1)}
        shapes[f"{block}.0.SelfAttention.relative_attention_bias"] = (32, 2)
    random = np.random.RandomState(0)
    return {
        f"{name}.weight": random.normal(len(shape) == 1, 0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write(folder, case="t5", extra_tensors=None, **keys):
    config, gated, tables = CASES[case]
    folder.mkdir(parents=True, exist_ok=True)
    config = {"model_type": "t5", "decoder_start_token_id": 0} | SIZES | config | keys
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text('{"extra_ids": 0}')
    shutil.copy(VOCABULARY, folder / "spiece.model")
    stored = tensors(gated, tables) | (extra_tensors or {})
    safetensors.numpy.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return folder


def score_in_transformers(folder):
    import sentencepiece
    import torch
    import transformers

    pieces = sentencepiece.SentencePieceProcessor(str(VOCABULARY))
    inputs, labels = (torch.tensor([[*pieces.encode(text), 1]]) for text in ROW.values())
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval()
    return round(-model(inputs, labels=labels).loss.item() * labels.numel(), 4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folders = sys.argv[1:] or [write(pathlib.Path(scratch, case), case) for case in CASES]
        print({pathlib.Path(folder).name: score_in_transformers(folder) for folder in folders})
