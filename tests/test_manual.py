"""The manual's commands, run in its order in one folder, with tiny models for one step."""

import csv
import json
import re
import shlex
import shutil

import pytest

from tests.pipeline.checkpoints.tiny_models import write_folder
from tests.support import PAIRS, ROOT, results, shared, write_jsonl
from tests.test_docs import blocks

pytestmark = pytest.mark.newest_tensorflow

PAGES = [
    *("README", "fine-tuning", "encoders", "language-models", "pretraining", "rewards", "data"),
    *("data-check", "report", "checkpoints", "distillation", "export", "int8", "moving"),
    *("labels", "multi-label", "tagging", "question-answering", "embeddings", "decoding"),
    *("vocabularies", "families"),
]
# Other tests have these commands' inputs.
NOT_AT_HAND = re.compile(r"glue_data|tfrecord:|checkpoint average|runs/aeslc|runs/a\b|^run ")
HUB_MODELS = {
    "hf:FacebookAI/roberta-base": ("roberta", "masked_lm"),
    "hf:dslim/bert-base-NER": ("bert", "tagger"),
    "hf:distilbert/distilbert-base-cased-distilled-squad": ("distilbert", "answer"),
    "hf:sentence-transformers/all-MiniLM-L6-v2": ("bert", "base"),
}
DOES_NOT_DECODE = re.compile(
    "classification|masked_lm|multi_label|tagging|question|NER|runs/(pairs|named|topics)"
)
QUICK = {"runtime.name": "distribute", "runtime.eager": True, "decode.max_decode_len": 2}


def write_the_readers_files(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    for name in ("train.jsonl", "dev.jsonl"):
        write_jsonl(folder / name, PAIRS)
    for name in ("train", "dev", "test", "reviews"):
        with open(folder / f"{name}.csv", "w", newline="") as file:
            header = ["question", "answer", "label", "text", "topic", "stars"]
            rows = ([*row.values(), n % 2, row["inputs"], n % 3, n] for n, row in enumerate(PAIRS))
            csv.writer(file).writerows([header, *rows])
    for name in ("train", "held_out", "variants"):
        (folder / f"{name}.fasta").write_text(">a\nMKV\n>b\nMAGL\n")
    for name in ("corpus", "held_out", "prompts", "text", "notes"):
        (folder / f"{name}.txt").write_text("the cat sleeps\n")
    for name in ("train", "dev"):
        (folder / f"{name}.conll").write_text("cat B-PET\nsleeps O\n\ndog B-PET\n")
        asked = {"id": "1", "question": "who", "answers": [{"text": "cat", "answer_start": 4}]}
        squad = {"data": [{"paragraphs": [{"context": "the cat sleeps", "qas": [asked]}]}]}
        (folder / f"{name}-v2.0.json").write_text(json.dumps(squad))
    write_jsonl(folder / "questions.jsonl", [{"question": "who", "context": "the cat sleeps"}])
    (folder / "labels.txt").write_text("O ANIMAL O\n")


def test_the_commands_run_one_after_another(tmp_path, monkeypatch, trained):
    write_the_readers_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    stand_ins = {
        "hf:google-t5/t5-small": trained,
        "hf:google/bert_uncased_L-2_H-128_A-2": shared("reference/upstream/bert"),
        "uncased_L-12_H-768_A-12/bert_model.ckpt": shared("reference/upstream/bert"),
    }
    stand_ins["hf:google-bert/bert-base-cased"] = shared("reference/upstream/bert")
    for name, (family, head) in HUB_MODELS.items():
        stand_ins[name] = write_folder(tmp_path / f"{family}-{head}", family, head)
    paths = [ROOT / ("README.md" if page == "README" else f"docs/{page}.md") for page in PAGES]
    text = "".join(block for path in paths for block in blocks(path, "sh")).replace("\\\n", "")
    lines = [x for x in re.findall("^seqsmith (.*)", text, re.M) if not NOT_AT_HAND.search(x)]
    assert len(lines) > 20
    printed = {}
    for line in lines:
        words = [stand_ins.get(word, word) for word in shlex.split(line, comments=True)]
        settings = QUICK.copy() if words[0] in ("train", "evaluate", "predict", "score") else {}
        if words[0] == "train":
            settings |= {"train.steps": 1, "train.batch_size": 2}
            settings |= {"eval.rows": 2, "eval.batch_size": 2}
        if "runs/from-bert" in line or "--max_input_len 384" in line:
            settings["data.max_input_len"] = 16  # The stand-in has fewer positions.
        if DOES_NOT_DECODE.search(line):
            settings.pop("decode.max_decode_len", None)
        printed[line] = results(*words, settings=settings)
        assert printed[line], line
    named = printed["predict --checkpoint runs/named --data test.csv"]
    assert list(named[0]["probabilities"]) == ["no", "yes"]
    names = {}
    for block in blocks(ROOT / "docs/export.md", "python"):
        exec(block.replace("21603, 10, 8774", "5, 6"), names)  # The stand-in has fewer ids.
    assert names["outputs"].keys() == {"ids", "scores"}
    assert len(names["predictor"].predict(["red", "cat"])) == 2
    from_text = list(names["result"]["probabilities"].values())
    assert names["classified"]["probabilities"][0].numpy() == pytest.approx(from_text, abs=1e-5)
