"""Exchanges adapters of tiny models with PEFT itself, which the tests cannot import.

python -m tests.pipeline.checkpoints.compare_with_peft PYTHON_WITH_PEFT

It prints the largest difference between the two sides' outputs for each adapter, and fails if one
is above 1e-4.
"""

import json
import pathlib
import subprocess
import sys
import tempfile

import numpy as np

ROW = {"inputs": "red cat runs here", "targets": "blue dog"}
LABELLED = [{"inputs": text, "targets": text[:3]} for text in ("the cat sat", "a dog")]
# Each case is the head of the base model, and the task.
CASES = {
    "t5": (None, "seq2seq"),
    "bart": ("generator", "seq2seq"),
    "bert": ("base", "classification"),
    "roberta": ("masked_lm", "classification"),
    "distilbert": ("masked_lm", "classification"),
}


def run_in_peft(root):
    """Saves a random adapter for each base, and prints PEFT's outputs with that and with ours."""
    import peft
    import torch
    import transformers

    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    found = {}
    for family, (_, task) in CASES.items():
        folder = root / family
        batch = {k: torch.tensor([x]) for k, x in json.loads((folder / "ids").read_text()).items()}
        kind, auto = {
            "seq2seq": ("SEQ_2_SEQ_LM", "ModelForSeq2SeqLM"),
            "classification": ("SEQ_CLS", "ModelForSequenceClassification"),
        }[task]
        config = peft.LoraConfig(
            task_type=kind,
            r=2,
            lora_alpha=3,
            use_rslora=True,
            target_modules="all-linear",
            init_lora_weights=False,
            rank_pattern={"v|v_proj|value|v_lin": 3},
            alpha_pattern={"q|q_proj|query|q_lin": 5},
        )
        base = getattr(transformers, f"Auto{auto}").from_pretrained(folder / "base")
        theirs = peft.get_peft_model(base, config)
        theirs.save_pretrained(folder / "theirs")
        ours = getattr(peft, f"AutoPeft{auto}").from_pretrained(folder / "ours")
        for name, model in {"ours": ours, "theirs": theirs}.items():
            output = model.eval()(**batch)
            if task == "seq2seq":
                found[f"{family}/{name}"] = -output.loss.item() * batch["labels"].numel()
            else:
                found[f"{family}/{name}"] = output.logits.softmax(-1)[0].tolist()
    print(json.dumps(found))


def train_adapter(folder, family, head, task):
    """Writes a base, a run from it, the run's adapter, and the file's ids of ROW."""
    from seqsmith import pipeline
    from seqsmith.data.row import Row
    from seqsmith.pipeline.export import for_peft
    from seqsmith.pipeline.jobs.loading import open_model
    from tests.pipeline.checkpoints import tiny_models, tiny_t5

    base = folder / "base"
    if family == "t5":
        tiny_t5.write(base)
    else:
        tiny_models.write_folder(base, family, head)
    settings = {"lora.rank": 2, "lora.alpha": 5, "lora.targets": ["."], "train.steps": 3}
    settings |= {"optimizer.learning_rate": 0.03, "runtime.name": "distribute"}
    rows = [ROW] if task == "seq2seq" else LABELLED
    pipeline.train(folder / "run", rows, init_checkpoint=base, task=task, settings=settings)
    model = open_model(folder / "run", None, {})
    for_peft.write(model, str(folder / "ours"))
    encoded = model.job.task.encode(Row(ROW, family), targets=task == "seq2seq")
    file_ids = model.job.vocabulary.file_ids
    names = {"inputs": "input_ids", "input_ids": "input_ids", "targets": "labels"}
    ids = {names[key]: [int(x) for x in encoded[key]] for key in names if key in encoded}
    if file_ids is not None:
        ids = {name: [int(file_ids[x]) for x in values] for name, values in ids.items()}
    (folder / "ids").write_text(json.dumps(ids))


def our_output(checkpoint, task):
    from seqsmith import pipeline

    if task == "seq2seq":
        return next(iter(pipeline.score(checkpoint, [ROW])))["log_prob"]
    return list(next(iter(pipeline.predict(checkpoint, [ROW])))["probabilities"].values())


def compare(peers, root):
    for family, (head, task) in CASES.items():
        train_adapter(root / family, family, head, task)
    printed = subprocess.check_output([peers, __file__, "--in_peft", root], text=True)
    differences = {}
    for name, expected in json.loads(printed.splitlines()[-1]).items():
        found = our_output(root / name.replace("ours", "run"), CASES[name.partition("/")[0]][1])
        differences[name] = float(np.abs(np.subtract(found, expected)).max())
    print(json.dumps(differences, indent=1))
    return max(differences.values()) > 1e-4


if __name__ == "__main__":
    if sys.argv[1] == "--in_peft":
        run_in_peft(pathlib.Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(compare(sys.argv[1], pathlib.Path(scratch)))
