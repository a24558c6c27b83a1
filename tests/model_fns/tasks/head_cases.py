"""Tiny BERT classifiers as transformers saves them, and what transformers computes with them.

To record that again, run this file with a Python that has torch and transformers.
"""

import json
import pathlib
import tempfile

import numpy as np
import safetensors.numpy

RECORDED = pathlib.Path(__file__).with_name("heads_recorded.json")
TEXTS = ["a fine film", "a dull film", "late and rude", "late but fine and not dull"]
HEADS = {
    "named": {"labels": ["NEGATIVE", "POSITIVE"], "targets": [1, 0, 0, 1]},
    "one logit": {"labels": ["LABEL_0"], "targets": [[1.0], [0.0], [0.0], [1.0]]},
    "multi": {
        "labels": ["late", "rude", "happy"],
        "targets": [[0.0, 0.0, 1.0], [0.0, 0.0, 0.0], [1.0, 1.0, 0.0], [1.0, 0.0, 1.0]],
    },
}
_WORDS = sorted(set(" ".join(TEXTS).split()))
_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
_WIDTH, _POSITIONS = 8, 16


def write_classifier(folder, labels, problem_type=None):
    """Writes a one-layer BERT with a head for `labels`, and returns the folder as text."""
    random, layer = np.random.RandomState(0), "bert.encoder.layer.0"
    tables = {"word": len(_TOKENS), "position": _POSITIONS, "token_type": 2}
    shapes = {f"bert.embeddings.{k}_embeddings.weight": (n, _WIDTH) for k, n in tables.items()}
    for norm in ("bert.embeddings", f"{layer}.attention.output", f"{layer}.output"):
        shapes |= {f"{norm}.LayerNorm.{part}": (_WIDTH,) for part in ("weight", "bias")}
    dense = [f"{layer}.attention.self.{part}" for part in ("query", "key", "value")]
    dense += [f"{layer}.{part}.dense" for part in ("attention.output", "intermediate", "output")]
    widths = dict.fromkeys([*dense, "bert.pooler.dense"], _WIDTH) | {"classifier": len(labels)}
    for name, outputs in widths.items():
        shapes |= {f"{name}.weight": (outputs, _WIDTH), f"{name}.bias": (outputs,)}
    tensors = {name: random.normal(0, 0.5, shape).astype("f") for name, shape in shapes.items()}
    for name in tensors:
        tensors[name] += name.endswith("LayerNorm.weight")

    config = {"model_type": "bert", "architectures": ["BertForSequenceClassification"]}
    config |= {"hidden_size": _WIDTH, "intermediate_size": _WIDTH, "num_attention_heads": 2}
    config |= {"num_hidden_layers": 1, "max_position_embeddings": _POSITIONS}
    config |= {"vocab_size": len(_TOKENS), "id2label": dict(enumerate(labels))}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | {"problem_type": problem_type}))
    (folder / "vocab.txt").write_text("\n".join(_TOKENS) + "\n")
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return str(folder)


def recorded(head):
    """The `probabilities` of `TEXTS` and the `loss` of the head's targets, from transformers."""
    return json.loads(RECORDED.read_text())[head]


def _record(head):
    import torch
    import transformers

    with tempfile.TemporaryDirectory() as scratch:
        folder = write_classifier(pathlib.Path(scratch), HEADS[head]["labels"])
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    if head != "named":
        model.config.problem_type = "multi_label_classification"
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    output = model(**batch, labels=torch.tensor(HEADS[head]["targets"]))
    probabilities = output.logits.softmax(-1) if head == "named" else output.logits.sigmoid()
    return {"probabilities": probabilities.tolist(), "loss": output.loss.item()}


if __name__ == "__main__":
    RECORDED.write_text(json.dumps({head: _record(head) for head in HEADS}) + "\n")
