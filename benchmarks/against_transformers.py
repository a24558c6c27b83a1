"""Checks the Hugging Face formats, in and out, against transformers itself.

Run it with a Python that has torch, transformers, sentencepiece and protobuf:

    python benchmarks/against_transformers.py .venv/bin/seqsmith ../shared/reference
"""

import json
import math
import pathlib
import shutil
import subprocess
import sys
import tempfile

import torch
import transformers

SEQSMITH, REFERENCE = sys.argv[1], pathlib.Path(sys.argv[2])
PEGASUS = REFERENCE / "upstream/pegasus"
DECODING = ("--max_decode_len=20", "--beam_size=1")


def seqsmith(*words: object) -> list[dict]:
    printed = subprocess.run([SEQSMITH, *map(str, words)], check=True, stdout=subprocess.PIPE)
    return [json.loads(line) for line in printed.stdout.splitlines()]


def compare(label: str, ours: object, theirs: pathlib.Path, data: pathlib.Path) -> None:
    """transformers' own tokenizer and model on the folder `theirs`, against Seqsmith on `ours`."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(theirs).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(theirs)
    flags = ("--checkpoint", ours, "--data", data, "--set=vocab.newline=false", *DECODING)
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    same, gap = 0, 0.0
    for row, decoded, scored in zip(
        rows, seqsmith("predict", *flags), seqsmith("score", *flags), strict=True
    ):
        batch = tokenizer(row["inputs"], text_target=row["targets"], return_tensors="pt")
        with torch.no_grad():
            log_prob = -model(**batch).loss.item() * batch.pop("labels").numel()
        ids = model.generate(**batch, max_new_tokens=20, num_beams=1)[0]
        same += tokenizer.decode(ids, skip_special_tokens=True) == decoded["prediction"]
        gap = max(gap, abs(log_prob - scored["log_prob"]))
    print(f"| {label} | {same} of {len(rows)} | {gap:.1e} |", flush=True)


def compare_bert(scratch: pathlib.Path, data: pathlib.Path) -> None:
    """The hub's masked model as it is read, and a classifier from it as it is written."""
    name = "google/bert_uncased_L-2_H-128_A-2"
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    rows = [
        {"inputs": f"{x['inputs'][:200]} [MASK].", "targets": n % 3} for n, x in enumerate(rows)
    ]
    (data := scratch / "bert.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForMaskedLM.from_pretrained(name).eval()
    same, gap = 0, 0.0
    for row, ours in zip(
        rows, seqsmith("predict", f"--checkpoint=hf:{name}", "--data", data), strict=True
    ):
        share, token = (
            model(**tokenizer(row["inputs"], return_tensors="pt")).logits[0, -3].softmax(0).max(0)
        )
        same += [tokenizer.decode(token)] == ours["prediction"]
        gap = max(gap, abs(share.log().item() - math.log(ours["probabilities"][0])))
    print(f"| BERT's masked model | {same} of {len(rows)} | {gap:.1e} |", flush=True)

    data.write_text(data.read_text().replace(" [MASK]", ""))
    flags = ("--task=classification", f"--init_checkpoint=hf:{name}", "--learning_rate=1e-3")
    seqsmith("train", *flags, "--model_dir", run := scratch / "classifier", "--train_data", data)
    classify = transformers.pipeline("text-classification", str(exported(run, scratch / "out")))
    theirs = classify([row["inputs"].replace(" [MASK]", "") for row in rows])
    pairs = list(zip(seqsmith("predict", "--checkpoint", run, "--data", data), theirs, strict=True))
    same = sum(a["prediction"] == b["label"] for a, b in pairs)
    gap = max(abs(math.log(a["probabilities"][b["label"]] / b["score"])) for a, b in pairs)
    print(f"| A BERT classifier, exported | {same} of {len(rows)} | {gap:.1e} |", flush=True)


def exported(source: object, folder: pathlib.Path) -> pathlib.Path:
    seqsmith("export", "--checkpoint", source, "--format=huggingface", "--output", folder)
    return folder


def rewritten(source: pathlib.Path, folder: pathlib.Path) -> pathlib.Path:
    """Saved by transformers, with its own positions, and noise in the biases of attention."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(source)
    fresh = transformers.AutoModelForSeq2SeqLM.from_config(model.config)
    kept = {name: x for name, x in model.state_dict().items() if "embed_positions" not in name}
    torch.manual_seed(0)
    kept |= {name: 0.05 * torch.randn_like(x) for name, x in kept.items() if "proj.bias" in name}
    fresh.load_state_dict(kept, strict=False)
    fresh.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


if __name__ == "__main__":
    scratch = pathlib.Path(tempfile.mkdtemp())
    print("| Model | Same greedy text | Largest difference in `log_prob` |\n|-|-|-|")
    for name in ("google-t5/t5-small", "google/flan-t5-small"):
        short = name.partition("/")[2]
        folder = exported(f"hf:{name}", scratch / short)
        compare(f"{short}, exported", f"hf:{name}", folder, REFERENCE / f"hub/{short}.jsonl")
    folder, examples = exported(PEGASUS, scratch / "out"), PEGASUS / "examples.jsonl"
    compare("The original PEGASUS's checkpoint, exported", PEGASUS, folder, examples)
    folder = rewritten(folder, scratch / "in")
    compare("A PEGASUS that transformers saved", folder, folder, examples)
    compare_bert(scratch, REFERENCE / "hub/t5-small.jsonl")
    shutil.rmtree(scratch)
