"""Records what transformers' `generate` writes for tiny BART folders, in bart_generation.json.

Run it from the repository's root, with torch and transformers:
python -m tests.pipeline.checkpoints.record_bart_generation
"""

import json
import pathlib
import tempfile

from tests.pipeline.checkpoints.tiny_models import TEXTS, write_folder

RECORDED = pathlib.Path(__file__).with_name("bart_generation.json")
_SUMMARISER = {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, "min_length": 6}
_SUMMARISER |= {"no_repeat_ngram_size": 2, "forced_bos_token_id": 0, "forced_eos_token_id": 2}
# The keys go into config.json, where BART's first releases have them.
CASES = {
    "summariser": _SUMMARISER | {"max_length": 12, "num_return_sequences": 3},
    "penalised beams": {"num_beams": 3, "repetition_penalty": 1.7, "max_length": 8},
    "greedy": {"repetition_penalty": 1.5, "force_bos_token_to_be_generated": True, "max_length": 9},
}


def record(folder):
    import transformers

    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(TEXTS, return_tensors="pt", padding=True)
    output = model.generate(**inputs, return_dict_in_generate=True, output_scores=True)
    return {
        "texts": tokenizer.batch_decode(output.sequences, skip_special_tokens=True),
        "scores": [round(float(score), 5) for score in output.get("sequences_scores", [])],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = {
            name: record(write_folder(pathlib.Path(scratch, name), "bart", "untied", **keys))
            for name, keys in CASES.items()
        }
    RECORDED.write_text(json.dumps(found, indent=1) + "\n")
