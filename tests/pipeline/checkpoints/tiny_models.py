"""Tiny random transformers folders, made from a seed, so that no weights are committed.

The names of the tensors are spelled out here, and not taken from the code under test.
record_tiny_models.py has transformers load each folder, and stores what it computes.
"""

import json
import string
import zlib

import numpy as np
import safetensors.numpy

HIDDEN, FILTER, POSITIONS = 8, 12, 40
TEXTS = ["the cat sat", "a dog, in the rain!"]
PAIR = ("the cat", "it sat here")
LABELS = ["O", "B-X", "I-X"]
CLASS_PREFIXES = {
    "bert": "Bert",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "distilbert": "DistilBert",
    "bart": "Bart",
}
ARCHITECTURES = {
    "base": "Model",
    "masked_lm": "ForMaskedLM",
    "classifier": "ForSequenceClassification",
    "regressor": "ForSequenceClassification",
    "multi_label": "ForSequenceClassification",
    "tagger": "ForTokenClassification",
    "answer": "ForQuestionAnswering",
    "generator": "ForConditionalGeneration",
    "untied": "ForConditionalGeneration",
}
ENCODERS = ["bert", "roberta", "xlm-roberta", "distilbert"]
TEXT_HEADS = ["classifier", "regressor", "multi_label"]
CASES = [
    *(
        (x, head)
        for x in ENCODERS
        for head in ("base", "masked_lm", *TEXT_HEADS, "tagger", "answer")
    ),
    *(("bart", head) for head in ("generator", "untied", *TEXT_HEADS)),
]
_OUTPUTS = {"classifier": 3, "regressor": 1, "multi_label": 3, "tagger": 3, "answer": 2}
_SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


def write_folder(folder, family, head, **config):
    """Writes the folder and returns it. `config` overrides keys of config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    size = _write_tokenizer(folder, family)
    values = {"model_type": family, "vocab_size": size, **_config(family)}
    values["architectures"] = [CLASS_PREFIXES[family] + ARCHITECTURES[head]]
    if head in (*TEXT_HEADS, "tagger"):
        values["id2label"] = dict(enumerate(LABELS[: _OUTPUTS[head]]))
    if head == "multi_label":
        values["problem_type"] = "multi_label_classification"
    if head == "untied":
        values["tie_word_embeddings"] = False
    (folder / "config.json").write_text(json.dumps(values | config))
    shapes = {"bart": _bart, "distilbert": _distilbert}.get(family, _bert)(family, head, size)
    if head == "base":
        shapes = {name.partition(".")[2]: shape for name, shape in shapes.items()}
    save_tensors(folder, {name: _random(name, shape) for name, shape in shapes.items()})
    return folder


def load_tensors(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def save_tensors(folder, tensors):
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def _random(name, shape):
    """Returns values that float16 holds exactly, so that a copy in float16 is the same model."""
    values = np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.4, shape)
    is_scale = "norm" in name.lower() and name.endswith(".weight")
    return (values + is_scale).astype(np.float16).astype(np.float32)


def _config(family):
    if family == "bart":
        values = {"d_model": HIDDEN, "encoder_layers": 2, "decoder_layers": 1}
        for stack in ("encoder", "decoder"):
            values |= {f"{stack}_ffn_dim": FILTER, f"{stack}_attention_heads": 2}
        values |= {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
        return values | {"decoder_start_token_id": 2, "max_position_embeddings": POSITIONS}
    if family == "distilbert":
        values = {"dim": HIDDEN, "hidden_dim": FILTER, "n_layers": 2, "n_heads": 2}
        return values | {"max_position_embeddings": POSITIONS}
    values = {"hidden_size": HIDDEN, "intermediate_size": FILTER, "num_hidden_layers": 2}
    values |= {"num_attention_heads": 2, "layer_norm_eps": 1e-2}
    return values | {"max_position_embeddings": POSITIONS + (0 if family == "bert" else 2)}


def _linear(name, outputs=HIDDEN, inputs=HIDDEN):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def _norm(name):
    return {f"{name}.weight": (HIDDEN,), f"{name}.bias": (HIDDEN,)}


def _embeddings(prefix, size, positions):
    return _norm(f"{prefix}.embeddings.LayerNorm") | {
        f"{prefix}.embeddings.word_embeddings.weight": (size, HIDDEN),
        f"{prefix}.embeddings.position_embeddings.weight": (positions, HIDDEN),
    }


def _bert(family, head, size):
    prefix = "bert" if family == "bert" else "roberta"
    shapes = _embeddings(prefix, size, _config(family)["max_position_embeddings"])
    shapes[f"{prefix}.embeddings.token_type_embeddings.weight"] = (2, HIDDEN)
    for layer in (f"{prefix}.encoder.layer.{number}" for number in range(2)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            shapes |= _linear(f"{layer}.attention.{name}")
        shapes |= _norm(f"{layer}.attention.output.LayerNorm") | _norm(f"{layer}.output.LayerNorm")
        shapes |= _linear(f"{layer}.intermediate.dense", FILTER)
        shapes |= _linear(f"{layer}.output.dense", HIDDEN, FILTER)
    if head == "masked_lm" and family == "bert":
        shapes |= _linear("cls.predictions.transform.dense") | {"cls.predictions.bias": (size,)}
        return shapes | _norm("cls.predictions.transform.LayerNorm")
    if head == "masked_lm":
        shapes |= _linear("lm_head.dense") | _norm("lm_head.layer_norm")
        return shapes | {"lm_head.bias": (size,)}
    if head in TEXT_HEADS and family != "bert":
        return shapes | _linear("classifier.dense") | _linear("classifier.out_proj", _OUTPUTS[head])
    if head in ("base", *TEXT_HEADS):
        shapes |= _linear(f"{prefix}.pooler.dense")
    return shapes | _last_layer(head)


def _last_layer(head):
    if head == "base":
        return {}
    return _linear("qa_outputs" if head == "answer" else "classifier", _OUTPUTS[head])


def _distilbert(family, head, size):
    shapes = _embeddings(family, size, POSITIONS)
    for layer in (f"distilbert.transformer.layer.{number}" for number in range(2)):
        for name in ("q", "k", "v", "out"):
            shapes |= _linear(f"{layer}.attention.{name}_lin")
        shapes |= _norm(f"{layer}.sa_layer_norm") | _norm(f"{layer}.output_layer_norm")
        shapes |= _linear(f"{layer}.ffn.lin1", FILTER)
        shapes |= _linear(f"{layer}.ffn.lin2", HIDDEN, FILTER)
    if head == "masked_lm":
        shapes |= _linear("vocab_transform") | _norm("vocab_layer_norm")
        return shapes | {"vocab_projector.bias": (size,)}
    return shapes | _last_layer(head) | (_linear("pre_classifier") if head in TEXT_HEADS else {})


def _bart(family, head, size):
    shapes = {"model.shared.weight": (size, HIDDEN)}
    for stack, depth in (("encoder", 2), ("decoder", 1)):
        shapes[f"model.{stack}.embed_positions.weight"] = (POSITIONS + 2, HIDDEN)
        shapes |= _norm(f"model.{stack}.layernorm_embedding")
        attentions = ["self_attn", "encoder_attn"] if stack == "decoder" else ["self_attn"]
        for layer in (f"model.{stack}.layers.{number}" for number in range(depth)):
            for attention in attentions:
                shapes |= _norm(f"{layer}.{attention}_layer_norm")
                for name in ("q", "k", "v", "out"):
                    shapes |= _linear(f"{layer}.{attention}.{name}_proj")
            shapes |= _linear(f"{layer}.fc1", FILTER) | _linear(f"{layer}.fc2", HIDDEN, FILTER)
            shapes |= _norm(f"{layer}.final_layer_norm")
    if head in TEXT_HEADS:
        shapes |= _linear("classification_head.dense")
        return shapes | _linear("classification_head.out_proj", _OUTPUTS[head])
    if head == "untied":
        for name in ("model.encoder.embed_tokens", "model.decoder.embed_tokens", "lm_head"):
            shapes[f"{name}.weight"] = (size, HIDDEN)
    return shapes | {"final_logits_bias": (1, size)}


def _write_tokenizer(folder, family):
    """Writes the family's kind of tokenizer, and returns its number of tokens."""
    letters = [*string.ascii_lowercase, ",", "!"]
    if family in ("bert", "distilbert"):
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", *letters]
        tokens += [f"##{letter}" for letter in letters]
        (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens))
        return len(tokens)
    if family == "xlm-roberta":
        pieces = [*_SPECIAL, "▁", "▁the", "at", *letters]
        model = {"type": "Unigram", "unk_id": 3, "vocab": [[piece, -1.0] for piece in pieces]}
        words = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    else:
        merges = ["t h", "th e", "a t", "Ġ the"]
        pieces = [*_SPECIAL, "Ġ", *letters, *(merge.replace(" ", "") for merge in merges)]
        ids = {piece: number for number, piece in enumerate(pieces)}
        model = {"type": "BPE", "vocab": ids, "merges": merges}
        words = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = {"single_word": False, "rstrip": False, "normalized": False, "special": True}
    added = [
        {"id": number, "content": token, "lstrip": token == "<mask>", **flags}
        for number, token in [*enumerate(_SPECIAL), (len(pieces), "<mask>")]
    ]
    ends = {"type": "RobertaProcessing", "sep": ["</s>", 2], "cls": ["<s>", 0]}
    ends |= {"trim_offsets": True, "add_prefix_space": False}
    tokenizer = {"version": "1.0", "added_tokens": added, "normalizer": None, "model": model}
    tokenizer |= {"pre_tokenizer": words, "post_processor": ends, "decoder": words}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return len(pieces) + 1
