"""Writes recorded.json. Run `python -m tests.pipeline.tokenizers.record` with transformers 5."""

import json
import pathlib
import tempfile

import huggingface_hub
import transformers

from tests.pipeline.tokenizers import folders


def answers(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer(folders.TEXTS, add_special_tokens=False, return_offsets_mapping=True)
    pairs = [tokenizer(a, b, truncation=True, max_length=n) for a, b, n in folders.PAIRS]
    return {
        "size": len(tokenizer),
        "ids": encoded["input_ids"],
        "offsets": encoded["offset_mapping"][1:4],
        "decoded": tokenizer.batch_decode(encoded["input_ids"], skip_special_tokens=True),
        "pairs": [pair["input_ids"] for pair in pairs],
        "types": [pair.get("token_type_ids") for pair in pairs],
    }


def main():
    t5 = pathlib.Path(huggingface_hub.hf_hub_download("google-t5/t5-small", "spiece.model")).parent
    huggingface_hub.hf_hub_download("google-t5/t5-small", "tokenizer.json")
    lines = [f'"transformers": "{transformers.__version__}"']
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in folders.cases(t5).items():
            found = answers(folders.write(pathlib.Path(scratch, name), *case))
            lines.append(f'"{name}": {json.dumps(found, separators=(",", ":"))}')
    pathlib.Path(__file__).with_name("recorded.json").write_text(
        "{\n" + ",\n".join(lines) + "\n}\n"
    )


if __name__ == "__main__":
    main()
