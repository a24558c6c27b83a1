"""Records what transformers' `generate` writes for a toy model under many generation settings.

Run it with torch and transformers: python record_transformers.py OUTPUT.jsonl [CASES]
"""

import json
import random
import sys

import numpy as np

ROWS, TIME, SIZE = 3, 12, 12
SPECIAL_IDS = {
    "t5": {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0},
    "bart": {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2},
}
CHOICES = {
    "num_beams": [1, 2, 3, 4],
    "no_repeat_ngram_size": [None, 1, 2, 2, 3],
    "repetition_penalty": [None, None, 0.7, 1.3, 2.5],
    "min_length": [None, None, 2, 5, 30],
    "min_new_tokens": [None, None, None, 3],
    "max_length": [3, 7, 10, 10],
    "max_new_tokens": [None, None, None, 6],
    "forced_bos_token_id": [None, None, 0, 5],
    "forced_eos_token_id": [None, None, "end", "end", 7],
}
OF_BEAMS = {
    "length_penalty": [None, -0.5, 0.0, 0.6, 2.0, 2.0],
    "early_stopping": [None, True, False, "never"],
    "num_return_sequences": [None, 2],
}


def toy_logits(seed, end_id):
    """Returns [row, time, previous id, next id]. It tends to repeat itself, and to end."""
    generator = np.random.RandomState(seed)
    logits = generator.randn(ROWS, TIME, SIZE, SIZE) + 1.5 * generator.randn(ROWS, 1, SIZE, SIZE)
    logits[..., end_id] += 1
    return logits.astype(np.float32)


def draw_settings(seed):
    draw = random.Random(seed).choice
    family = draw(sorted(SPECIAL_IDS))
    values = SPECIAL_IDS[family] | {key: draw(options) for key, options in CHOICES.items()}
    if values["num_beams"] > 1:
        values |= {key: draw(options) for key, options in OF_BEAMS.items()}
    if values["forced_eos_token_id"] == "end":
        values["forced_eos_token_id"] = values["eos_token_id"]
    return family, {key: value for key, value in values.items() if value is not None}


def record(seed):
    import torch
    import transformers

    family, values = draw_settings(seed)
    table = torch.tensor(toy_logits(seed, values["eos_token_id"]))

    def replace_logits(model, args, kwargs, output):
        ids = kwargs["decoder_input_ids"]
        rows = torch.arange(len(ids)) // values["num_beams"]
        output.logits = table[rows, ids.shape[1] - 1, ids[:, -1]][:, None]
        return output

    sizes = {"d_model": 2, "d_kv": 2, "d_ff": 2, "num_layers": 1, "num_heads": 1}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=SIZE, **sizes))
    model.register_forward_hook(replace_logits, with_kwargs=True)
    model.generation_config = transformers.GenerationConfig(**values)
    output = model.eval().generate(
        torch.full([ROWS, 1], 3), use_cache=False, return_dict_in_generate=True, output_scores=True
    )
    end = values["eos_token_id"]
    texts = [x[: x.index(end) + 1] if end in x else x for x in output.sequences[:, 1:].tolist()]
    scores = [round(float(x), 4) for x in output.get("sequences_scores", [])]
    return {"seed": seed, "family": family, "settings": values, "ids": texts, "scores": scores}


if __name__ == "__main__":
    with open(sys.argv[1], "w") as file:
        for number in range(int(sys.argv[2]) if sys.argv[2:] else 100):
            print(json.dumps(record(number), separators=(",", ":")), file=file)
