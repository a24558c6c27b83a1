"""Writes transformers' float32 outputs for one hub model as JSON: peer.py DATA MODEL KIND FILE."""

import json
import pathlib
import sys

import torch
import transformers
from texts import masked, real_texts, target_of

_BATCH_SIZE = 8


def generated(name: str, tokenizer: object, texts: list[str]) -> dict[str, list]:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    outputs: dict[str, list] = {"log_prob": [], "greedy": [], "defaults": []}
    for text in texts:
        batch = tokenizer(text, text_target=target_of(text), return_tensors="pt")
        log_probs = model(**batch).logits[0].log_softmax(-1)
        outputs["log_prob"].append(log_probs.gather(1, batch["labels"].T).sum().item())
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = tokenizer(texts[start : start + _BATCH_SIZE], padding=True, return_tensors="pt")
        for case, options in (("greedy", {"num_beams": 1}), ("defaults", {})):
            ids = model.generate(**batch, **options)
            outputs[case] += tokenizer.batch_decode(ids, skip_special_tokens=True)
    return outputs


def filled(name: str, tokenizer: object, texts: list[str]) -> dict[str, list]:
    model = transformers.AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32)
    outputs: dict[str, list] = {"token": [], "probability": []}
    for text in texts:
        batch = tokenizer(masked(text), return_tensors="pt")
        logits = model(**batch).logits[batch["input_ids"] == tokenizer.mask_token_id][0]
        probability, token = logits.softmax(-1).max(-1)
        outputs["token"].append(tokenizer.decode([token.item()]))
        outputs["probability"].append(probability.item())
    return outputs


def classified(name: str, tokenizer: object, texts: list[str]) -> dict[str, list]:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    logits = [model(**tokenizer(text, return_tensors="pt")).logits[0] for text in texts]
    return {"probabilities": [row.softmax(-1).tolist() for row in logits]}


def embedded(name: str, tokenizer: object, texts: list[str]) -> dict[str, list]:
    from sentence_transformers import SentenceTransformer

    return {"embedding": SentenceTransformer(name).encode(texts).tolist()}


def tagged(name: str, tokenizer: object, texts: list[str]) -> dict[str, list]:
    model = transformers.AutoModelForTokenClassification.from_pretrained(name)
    logits = [model(**tokenizer(text, return_tensors="pt")).logits[0] for text in texts]
    return {"probabilities": [row.softmax(-1).tolist() for row in logits]}


def answered(name: str, tokenizer: object, texts: list[str]) -> dict[str, list]:
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(name)
    outputs = [model(**tokenizer(target_of(x), x, return_tensors="pt")) for x in texts]
    logits = [torch.stack([x.start_logits[0], x.end_logits[0]], -1) for x in outputs]
    return {"probabilities": [row.softmax(0).tolist() for row in logits]}


if __name__ == "__main__":
    data, name, kind, output = sys.argv[1:]
    texts = real_texts(pathlib.Path(data))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with torch.no_grad():
        outputs = globals()[kind](name, tokenizer, texts)
    outputs["ids"] = tokenizer(texts)["input_ids"]
    pathlib.Path(output).write_text(json.dumps(outputs))
