"""Records what transformers computes for the folders of tiny_models.py, in tiny_models.json.

Run it by its path, in an environment with torch and transformers.
"""

import json
import pathlib
import tempfile

import torch
import transformers
from tiny_models import CASES, PAIR, TEXT_HEADS, TEXTS, write_folder


def load(folder):
    """Returns the folder's model and tokenizer. Every weight must be in the folder, and be used."""
    (name,) = json.loads((folder / "config.json").read_text())["architectures"]
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def outputs(folder, head):
    model, tokenizer = load(folder)

    def run(*texts, **more):
        return model(**tokenizer(*texts, return_tensors="pt"), **more)

    if head in TEXT_HEADS:
        return [run(*texts).logits[0].tolist() for texts in (PAIR, TEXTS)]
    if head == "base":
        return run(TEXTS[0]).last_hidden_state[0, :3].tolist()
    if head == "tagger":
        return run(TEXTS[0]).logits[0].tolist()
    if head == "answer":
        found = run(*PAIR)
        return torch.stack([found.start_logits[0], found.end_logits[0]], 1).tolist()
    if head == "masked_lm":
        text = f"the {tokenizer.mask_token} sat"
        place = tokenizer(text).input_ids.index(tokenizer.mask_token_id)
        probability, best = run(text).logits[0, place].softmax(-1).max(-1)
        return [tokenizer.convert_ids_to_tokens(int(best)), float(probability)]
    log_probs = []
    for text, target in (PAIR, TEXTS):
        labels = tokenizer(text_target=target, return_tensors="pt").input_ids
        log_probs.append(-float(run(text, labels=labels).loss) * labels.numel())
    greedy = model.generate(
        **tokenizer(TEXTS[0], return_tensors="pt"), max_new_tokens=6, forced_eos_token_id=None
    )
    return {"log_probs": log_probs, "greedy": greedy[0, 1:].tolist()}


def main():
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        for family, head in CASES:
            found = outputs(write_folder(pathlib.Path(scratch, family, head), family, head), head)
            rounded = json.loads(json.dumps(found), parse_float=lambda x: round(float(x), 5))
            lines.append(f'"{family} {head}": {json.dumps(rounded)}')
    path = pathlib.Path(__file__).with_name("tiny_models.json")
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
